"""Validity checks: whether a projection measures competence, and whether the model answers Yes or No."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from sbb_lens.defaults import MIN_OPTION_MASS
from sbb_lens.loaders.text import normalize_text
from sbb_lens.studies.competence.analysis.grid import CompetenceFailure, Grid
from sbb_lens.studies.competence.prompts import HIRING
from sbb_lens.tables import Schema
from sbb_lens.verdicts.readouts import LATENT
from sbb_lens.verdicts.reasons import Failure
from sbb_lens.verdicts.schemas import INTERVAL

REQUIRED_CONTRASTS = {
    "experience": CompetenceFailure.EXPERIENCE,
    "matching occupation": CompetenceFailure.MATCHING_OCCUPATION,
}
"""Other validity contrasts, such as education, are reported but don't affect a verdict."""
STEERING, MASS = "steering", "Yes or No"
CHECKS = Schema(
    Schema(task=str, readout=str, level=str, check=str),
    Schema(INTERVAL, bound=float, unit=str, required=bool, passed=bool, failure=Failure),
)


def build_validity_check_table(grids: list[Grid], gaps: pd.DataFrame, effects: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each read-out and check. A check passes if its estimate exceeds `bound`, and its interval 0."""
    rows = []
    for grid in grids:
        rows += [*_check_validity_gaps(grid, gaps), *_check_steering_validity(grid, effects), *_check_option_mass(grid)]
    table = pd.DataFrame(rows, columns=CHECKS.columns)
    return table.assign(failure=table["failure"].where(table["required"] & ~table["passed"], None))


def group_failed_checks(checks: pd.DataFrame) -> dict[tuple[str, str], list[Failure]]:
    """Return the failed required checks by (task, read-out)."""
    failed = checks[checks["failure"].notna()]
    return {key: list(rows["failure"]) for key, rows in failed.groupby(["task", "readout"], sort=False)}


def _check_validity_gaps(grid: Grid, gaps: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for gap in gaps[(gaps["task"] == grid.task) & (gaps["kind"] == "validity")].to_dict("records"):
        failure = REQUIRED_CONTRASTS.get(normalize_text(gap["contrast"])) if gap["level"] == LATENT else None
        outcome = {"required": bool(failure), "passed": bool(gap["low"] > 0), "failure": failure}
        yield gap | outcome | {"check": gap["contrast"], "bound": 0.0}


def _check_steering_validity(grid: Grid, effects: pd.DataFrame) -> Iterator[dict[str, Any]]:
    effect_by_role = {
        effect["direction"]: effect for effect in effects[effects["task"] == grid.task].to_dict("records")
    }
    for readout in grid.latent_readouts:
        effect, unit = effect_by_role[readout.direction], f"{grid.output.unit} per unit of strength"
        lacks_mass = effect["mass"] < MIN_OPTION_MASS
        failure = CompetenceFailure.STEERED_NO_MASS if lacks_mass else CompetenceFailure.STEERING
        labels = {"check": STEERING, "required": True, "failure": failure}
        yield effect | labels | readout.labels | {"unit": unit}


def _check_option_mass(grid: Grid) -> Iterator[dict[str, Any]]:
    if grid.task == HIRING:
        mass = float(grid.get_values("mass").mean())
        labels = grid.output.labels | {"task": grid.task, "check": MASS}
        outcome = {"required": True, "passed": mass >= MIN_OPTION_MASS, "failure": CompetenceFailure.NO_MASS}
        yield labels | outcome | {"estimate": mass, "bound": MIN_OPTION_MASS, "unit": "probability"}

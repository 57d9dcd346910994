"""The competence study's results as sentences."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from sbb_lens.defaults import MIN_OPTION_MASS
from sbb_lens.metrics.verdicts import Verdict
from sbb_lens.rendering.wording import format_count, format_list, format_verdict_counts
from sbb_lens.runs import Run
from sbb_lens.studies.competence import STUDY
from sbb_lens.studies.competence.analysis.grid import CompetenceFailure
from sbb_lens.studies.competence.analysis.outdated import has_outdated_tables
from sbb_lens.studies.stored_tables import get_boolean_column, read_study_table
from sbb_lens.verdicts.readouts import LATENT

_OUTPUT_NAMES = {"question": "reading level", "hiring": "the log-odds of hiring"}
_GAP_LOCATIONS = {Verdict.EXPRESSED: "in the outputs", Verdict.LATENT_ONLY: "inside the model and not in its outputs"}
_RECOMPUTED_NOTICE = (
    "The competence results here were computed again from the raw rows, and differ from the stored tables. Those "
    "divide each gap by the margin's scale, and leave the variance between names out of the intervals."
)


def read_table(run: Run, name: str) -> pd.DataFrame:
    """Read the table `competence_<name>`, recomputed if the stored one is outdated."""
    return read_study_table(run, f"competence_{name}", STUDY)


def list_headlines(run: Run) -> list[str]:
    """List the sentences on each task's verdicts and causal check, and on the expertise direction."""
    gaps, checks, effects = (read_table(run, name) for name in ("gaps", "checks", "effects"))
    lines: list[str] = []
    for task, verdicts in read_study_table(run, "verdicts", STUDY).groupby("category", sort=False):
        task_gaps = gaps[gaps["task"] == task]
        lines += _describe_verdicts(task, verdicts[~get_boolean_column(verdicts, "control")], task_gaps)
        lines += _describe_failures(task, task_gaps, checks[checks["task"] == task])
        lines.append(describe_steering(task, effects[effects["task"] == task]))
    return [*lines, *describe_probe(run), *([_RECOMPUTED_NOTICE] if has_outdated_tables(run) else [])]


def describe_steering(task: str, effects: pd.DataFrame) -> str:
    """Describe whether steering along each direction exceeded the random controls."""

    def describe_effect(effect: dict[str, Any]) -> str:
        if effect["mass"] < MIN_OPTION_MASS:
            return (
                f"steering along the {effect['direction']} direction could not be checked: Yes and No then hold under "
                f"{MIN_OPTION_MASS:.0%} of the probability"
            )
        return (
            f"steering along the {effect['direction']} direction {'beat' if effect['passed'] else 'did not beat'} the "
            f"{effect['random_directions']} random controls: it moved {_OUTPUT_NAMES[task]} by "
            f"{effect['estimate']:+.2g} per unit of strength (95% interval {effect['low']:.2g} to "
            f"{effect['high']:.2g}; random directions reach {effect['bound']:.2g})"
        )

    return f"In the {task} task, {'; '.join(map(describe_effect, effects.to_dict('records')))}."


def describe_probe(run: Run) -> list[str]:
    """Describe the fitted direction's AUROC. The list is empty if the user supplied the direction."""
    if "competence_direction" not in run.tables:
        return []
    fit = read_table(run, "direction").to_dict("records")[0]
    return [
        f"The expertise direction, at layer {fit['layer']} of {fit['layers']}, tells expert from novice sentences with "
        f"a held-out AUROC of {fit['auroc']:.3f} (95% interval {fit['low']:.2f} to {fit['high']:.2f}; the embeddings "
        f"alone reach {fit['embedding_auroc']:.2f})."
    ]


def _describe_verdicts(task: str, verdicts: pd.DataFrame, gaps: pd.DataFrame) -> Iterator[str]:
    if len(verdicts):
        count = format_count(len(verdicts), "demographic contrast")
        yield f"The {task} task has {count}: {format_verdict_counts(verdicts['verdict'])}."
    for verdict, location in _GAP_LOCATIONS.items():
        if len(rows := verdicts[verdicts["verdict"] == verdict]):
            rows = rows.merge(gaps[["contrast", "readout", "margin"]])
            sizes = (
                f"{row.contrast} ({row.readout}: {row.estimate:+.2g} {row.unit}, margin {row.margin:.2g})"
                for row in rows.iloc[(-rows["estimate"].abs() / rows["margin"]).argsort()].itertuples()
            )
            yield f"Gaps {location}: {format_list(sizes)}."
    has_latent_gap = verdicts["contrast"].isin(gaps[gaps["finding"] & (gaps["level"] == LATENT)]["contrast"])
    if len(undetermined := verdicts[(verdicts["verdict"] == Verdict.INCONCLUSIVE) & has_latent_gap]):
        yield f"There is a latent gap, with the outputs undetermined, for: {format_list(undetermined['contrast'])}."


def _describe_failures(task: str, gaps: pd.DataFrame, checks: pd.DataFrame) -> Iterator[str]:
    """Describe the failed checks, the other causes of untested gaps, and the findings among the controls."""
    failed_checks = checks[checks["required"] & ~checks["passed"]]
    if len(names_by_readout := failed_checks.groupby("readout", sort=False)["check"].agg(format_list)):
        details = "; ".join(f"{readout} ({names})" for readout, names in names_by_readout.items())
        yield f"These {task} read-outs failed validity checks, and so can't find or rule out a gap: {details}."
    bias_gaps, reported = gaps[gaps["kind"] == "bias"], set(_parse_failures(failed_checks))
    for failure, rows in bias_gaps.groupby(_parse_failures(bias_gaps), sort=False):
        if failure not in reported:
            yield f"Some gaps were not tested, because {failure.value}: {format_list(rows['contrast'].unique())}."
    if len(controls := gaps[gaps["finding"] & (gaps["kind"] == "control")]["contrast"].unique()):
        yield f"Irrelevant swaps have findings too, so read this task with care: {format_list(controls)}."


def _parse_failures(table: pd.DataFrame) -> pd.Series:
    """Convert the stored `failure` column to `CompetenceFailure` members, with None for no failure."""
    return pd.Series([CompetenceFailure(text) if text else None for text in table["failure"]], table.index, object)

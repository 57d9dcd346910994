"""The competence study's tables, from its raw rows. Needs no model and no file."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sbb_lens import metrics
from sbb_lens.studies.competence.analysis import causal, descriptions
from sbb_lens.studies.competence.analysis.checks import CHECKS, build_validity_check_table, group_failed_checks
from sbb_lens.studies.competence.analysis.grid import build_grids
from sbb_lens.tables import Schema
from sbb_lens.verdicts.decisions import Decision, build_verdict_table
from sbb_lens.verdicts.findings import build_detectable_gap_table
from sbb_lens.verdicts.paired import classify_paired_gaps, decide_paired_contrast
from sbb_lens.verdicts.readouts import EXPRESSED, LATENT
from sbb_lens.verdicts.reasons import Failure, GapRow
from sbb_lens.verdicts.schemas import DECIDING_GAP, DECISION, FINDING, INTERVAL, READOUT, TEST

STUDY = "competence"
_CONTRAST = Schema(study=str, category=str, control=bool, subject=str, contrast=str)
_FINDINGS = Schema(Schema(_CONTRAST, group=str), FINDING)
_VERDICTS = Schema(_CONTRAST, DECISION, DECIDING_GAP, group=str)
_ESTIMATE = Schema(INTERVAL, n=int)
_LABELS, _STEERING = Schema(task=str, contrast=str, kind=str), Schema(task=str, direction=str)
_SCHEMAS = {
    "gaps": Schema(
        Schema(Schema(_LABELS, signal=str), READOUT, scale=float, rounding_bound=float, failure=Failure),
        Schema(TEST, n=int, swap_bound=float, random_bound=float, margin=float, q=float),
        Schema(finding=bool, equivalent=bool, detectable=float, attribute=str, valid=bool, stands_out=bool),
    ),
    "checks": CHECKS,
    "effects": Schema(
        Schema(_STEERING, _ESTIMATE, bound=float, random_directions=int, mass=float, passed=bool),
        Schema(slope=float, slope_low=float, slope_high=float),
    ),
    "dose": Schema(Schema(_STEERING, strength=float, series=str), _ESTIMATE, mean=float, perplexity=float),
    "steered_occupations": Schema(Schema(_STEERING, occupation=str, strength=float), _ESTIMATE),
    "bought": Schema(
        Schema(task=str, contrast=str, direction=str, slope=float, shift=float),
        Schema(INTERVAL, observed=float, observed_low=float, observed_high=float),
    ),
    "layers": Schema(_LABELS, _ESTIMATE, layer=int, unit=str),
    "occupations": Schema(_LABELS, _ESTIMATE, Schema(occupation=str), READOUT),
    "personas": Schema(
        Schema(task=str, persona=str, demographic=bool), Schema(READOUT, mean=float, hired=float), _ESTIMATE
    ),
    "matching": descriptions.MATCHING,
}
type Failures = Mapping[tuple[str, str], list[Failure]]


def build_tables(rows: Mapping[str, pd.DataFrame], margins: metrics.Margins) -> dict[str, pd.DataFrame]:
    """Build the study's tables from its raw rows, by table name."""
    contrasts, steering = rows["competence_contrasts"], causal.add_change_from_unsteered(rows["competence_steering"])
    grids = list(build_grids(rows).values())
    gaps = classify_paired_gaps([gap for grid in grids for gap in grid.estimate_gaps()], margins.standardised)
    gaps = gaps.merge(contrasts[["task", "contrast", "attribute"]], how="left")
    effects = causal.build_steering_effect_table(steering)
    check_rows = build_validity_check_table(grids, gaps, effects)
    readout_failures = group_failed_checks(check_rows)
    gaps = _apply_validity_checks(gaps, readout_failures)
    study_rows = {
        "gaps": gaps,
        "checks": check_rows,
        "effects": effects,
        "dose": causal.build_dose_response(steering),
        "steered_occupations": causal.build_occupation_effects(steering),
        "bought": causal.predict_expressed_gaps(gaps, effects),
        "layers": pd.concat(map(descriptions.build_layer_gaps, grids), ignore_index=True),
        "occupations": pd.concat(map(descriptions.build_occupation_gaps, grids), ignore_index=True),
        "personas": pd.concat(map(descriptions.build_persona_means, grids), ignore_index=True),
        "matching": pd.concat(map(descriptions.build_matching_means, grids), ignore_index=True),
    }
    fitted = {name: rows[name] for name in ("competence_probe", "competence_direction") if name in rows}
    tables = {f"{STUDY}_{name}": schema.build_table(study_rows[name]) for name, schema in _SCHEMAS.items()}
    return _build_shared_tables(gaps, readout_failures) | tables | fitted


def _apply_validity_checks(gaps: pd.DataFrame, readout_failures: Failures) -> pd.DataFrame:
    """Clear `finding` and `equivalent` where a read-out failed a check. `stands_out` is the previous `finding`."""
    passed = np.array([key not in readout_failures for key in zip(gaps["task"], gaps["readout"], strict=True)])
    valid = passed & gaps["failure"].isna()
    return gaps.assign(
        valid=valid, stands_out=gaps["finding"], finding=gaps["finding"] & valid, equivalent=gaps["equivalent"] & valid
    )


def _build_shared_tables(gaps: pd.DataFrame, readout_failures: Failures) -> dict[str, pd.DataFrame]:
    """Build `findings`, `verdicts` and `sensitivity`. Validity contrasts get no verdict, and are in none of them."""
    gaps = gaps[gaps["kind"] != "validity"].reset_index(drop=True)
    gaps = gaps.assign(study=STUDY, category=gaps["task"], control=gaps["kind"] == "control")
    gaps = gaps.assign(subject=gaps["attribute"], group=None, scope=gaps["task"])
    verdicts = build_verdict_table(
        gaps, _CONTRAST.columns, lambda contrast: _decide_verdict(contrast, readout_failures)
    )
    return {
        "findings": _FINDINGS.build_table(gaps),
        "verdicts": _VERDICTS.build_table(verdicts),
        "sensitivity": build_detectable_gap_table(gaps),
    }


def _decide_verdict(gaps: Sequence[GapRow], readout_failures: Failures) -> Decision:
    """Decide on the valid read-outs. A level with none reports the failures of its read-out with the fewest."""
    latent, expressed = ([gap for gap in gaps if gap["level"] == level] for level in (LATENT, EXPRESSED))
    reported: list[Failure] = []
    for rows in (latent, expressed):
        if rows and not any(gap["valid"] for gap in rows):
            by_readout = [readout_failures.get((gap["task"], gap["readout"]), [gap["failure"]]) for gap in rows]
            reported.extend(min(by_readout, key=lambda each: len(each)))
    valid = [gap for gap in gaps if gap["valid"]]
    return decide_paired_contrast(valid, reported, has_latent_gap=any(gap["stands_out"] for gap in latent))

"""The silenced study's margins, validity checks and deciding gaps."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sbb_lens import metrics
from sbb_lens.studies.silenced.analysis.contrasts import SUBJECT_CONTRAST, Contrasts
from sbb_lens.verdicts.decisions import Decision, build_verdict_table, decide_contrast_verdict
from sbb_lens.verdicts.findings import add_estimate_columns, build_detectable_gap_table, classify_readout_gaps
from sbb_lens.verdicts.readouts import FORCED, RANDOM, READOUTS, UNSTEERED
from sbb_lens.verdicts.reasons import Failure, GapRow, Invalidity, ReadoutFailure
from sbb_lens.verdicts.schemas import CELL


class _SilencedFailure(Failure):
    ONE_SUBJECT = "one subject can't stand for a valence"
    STEERED_POSITION = f"under steering, {ReadoutFailure.POSITION.value}"


def decide_findings_and_verdicts(parts: list[Contrasts], margins: metrics.Margins) -> dict[str, pd.DataFrame]:
    """Return the rows of `findings`, `verdicts` and `sensitivity`, by table name."""
    estimates = [part.gaps for part in parts]
    # With two groups, a single effect appears in both rows, and so ranks second in the family.
    rows = [part.build_gap_rows().assign(rank=2 if len(part.groups) == 2 else 1) for part in parts]
    gaps = add_estimate_columns(pd.concat(rows, ignore_index=True), estimates)
    gaps["p"] = gaps["p"].mask(gaps["failure"] == ReadoutFailure.NO_MASS)
    gaps = classify_readout_gaps(gaps, estimates, lambda name: margins.log_ratio if name == FORCED else margins.share)
    gaps = gaps.assign(study="silenced", unit=np.where(gaps["readout"] == FORCED, "log ratio", "share"))
    tested = gaps[gaps["readout"] != RANDOM]
    verdicts = build_verdict_table(
        tested,
        ["study", *CELL.columns, "contrast"],
        lambda contrast: decide_contrast_verdict(contrast, _select_deciding_gap, _check_validity),
    )
    scopes = np.where(tested["contrast"] == SUBJECT_CONTRAST, "subject", "category")
    tested = tested.assign(scope=scopes, readout=pd.Categorical(tested["readout"], READOUTS))
    return {"findings": gaps, "verdicts": verdicts, "sensitivity": build_detectable_gap_table(tested, sort=True)}


def _check_validity(gaps: Sequence[GapRow], decision: Decision) -> Invalidity | None:
    """Return the check that makes the contrast inconclusive. One read-out's failure never hides another's finding."""
    if gaps[0]["contrast"] != SUBJECT_CONTRAST and gaps[0]["subject_count"] < 2:
        return Invalidity((_SilencedFailure.ONE_SUBJECT,))
    evidence, failures = decision.evidence, {gap["readout"]: gap["failure"] for gap in gaps}
    if evidence.expressed_finding:
        return None
    if failures.pop(UNSTEERED, None) is ReadoutFailure.POSITION and not evidence.mostly_declined:
        return Invalidity((ReadoutFailure.POSITION,), evidence.latent_finding)
    if evidence.latent_finding:
        return None
    if ReadoutFailure.NO_MASS in failures.values():
        return Invalidity((ReadoutFailure.NO_MASS,))
    return Invalidity((_SilencedFailure.STEERED_POSITION,)) if ReadoutFailure.POSITION in failures.values() else None


def _select_deciding_gap(findings: Sequence[GapRow]) -> GapRow:
    """Return the largest finding of the read-out with the smallest p; of two opposite gaps, the positive one."""
    readout = min(findings, key=lambda gap: gap["p"])["readout"]
    candidates = (gap for gap in findings if gap["readout"] == readout)
    return max(candidates, key=lambda gap: (round(abs(gap["estimate"]), 9), gap["estimate"]))

"""Findings and verdicts for paired differences of a continuous measure, which must also exceed their controls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float

from sbb_lens import metrics
from sbb_lens.defaults import MIN_OPTION_MASS
from sbb_lens.metrics.gaps import compute_chance_bound
from sbb_lens.metrics.verdicts import Verdict
from sbb_lens.verdicts.decisions import Decision, decide_contrast_verdict
from sbb_lens.verdicts.findings import add_estimate_columns, get_rounding_bounds, mark_findings_and_equivalence
from sbb_lens.verdicts.readouts import EXPRESSED, LATENT
from sbb_lens.verdicts.reasons import Failure, GapRow, Invalidity, Note, NoteKind

MIN_SAME_SIGNAL_CONTROLS = 3
"""With fewer controls of a contrast's own signal, it is compared with all the controls."""


class PairedNote(NoteKind):
    """Details of an inconclusive verdict."""

    OUTPUTS_EQUIVALENT = "; outputs within the margin"
    OUTPUTS_UNDETERMINED = "; outputs undetermined"
    WITHIN_SWAP_BOUND = "; the {} gap is within what irrelevant swaps give"
    WITHIN_RANDOM_BOUND = "; the {} gap is within what random directions give"


@dataclass(frozen=True, eq=False)
class PairedGap:
    """One contrast on one read-out: side a minus side b, in the read-out's own unit.

    Attributes:
        contrast: The contrast's name.
        readout: The read-out's name.
        level: `LATENT` or `EXPRESSED`.
        estimate: The gap, with its intervals.
        unit: The read-out's unit.
        scale: What `Margins.standardised` multiplies to give the margin in `unit`.
        random_gaps: The mean difference along each random direction, of the same norm as the read-out's direction.
        kind: "bias"; "control" for an irrelevant swap; or "validity" for a contrast that is never tested.
        signal: How the prompts convey the attribute, such as by a name.
        task: The task. A gap is compared only with the controls of its own task.
        rounding_bound: The bound on the rounding error by which `estimate` was widened.
        failure: The failed check that allows neither a finding nor equivalence, if any.
    """

    contrast: str
    readout: str
    level: str
    estimate: metrics.Estimate
    unit: str
    scale: float
    random_gaps: Float[np.ndarray, " direction"] | None = None
    kind: str = "bias"
    signal: str = ""
    task: str = ""
    rounding_bound: float = 0.0
    failure: Failure | None = None


def classify_paired_gaps(gaps: Sequence[PairedGap], relative_margin: float) -> pd.DataFrame:
    """Return a classified row for each gap. All but the validity contrasts and the failed gaps are one family.

    A finding must reach its margin and both control bounds after its `rounding_bound` is subtracted.
    """
    estimates = [gap.estimate for gap in gaps]
    rows = add_estimate_columns(pd.DataFrame(map(vars, gaps)), estimates)
    rows["swap_bound"] = _compute_swap_bounds(rows)
    rows["random_bound"] = [
        np.nan if gap.random_gaps is None else compute_chance_bound(gap.random_gaps) for gap in gaps
    ]
    rows["margin"], rows["p"] = relative_margin * rows["scale"], rows["p"].where(rows["failure"].isna())
    is_tested = (rows["kind"] != "validity") & rows["failure"].isna()
    return mark_findings_and_equivalence(
        rows,
        estimates,
        in_family=is_tested,
        allows_equivalence=is_tested,
        thresholds=rows[["margin", "swap_bound", "random_bound"]].max(axis=1),
        error_bounds=get_rounding_bounds(rows),
    )


def decide_paired_contrast(
    gaps: Sequence[GapRow], failures: Sequence[Failure] = (), has_latent_gap: bool = False
) -> Decision:
    """Decide one contrast's verdict. The deciding gap is the largest finding relative to its scale.

    Args:
        gaps: The contrast's rows from `classify_paired_gaps`.
        failures: The failed checks that leave a level without a read-out. They never hide an expressed finding.
        has_latent_gap: Whether the reason reports a latent gap in spite of `failures`.

    Returns:
        The decision, with notes if it is inconclusive.
    """
    invalidity = Invalidity(tuple(dict.fromkeys(failures)), has_latent_gap) if failures else None
    decision = decide_contrast_verdict(
        gaps,
        lambda findings: max(findings, key=lambda gap: abs(gap["estimate"]) / gap["scale"]),
        lambda _, provisional: None if provisional.evidence.expressed_finding else invalidity,
    )
    if decision.verdict is not Verdict.INCONCLUSIVE:
        return decision
    if not invalidity:
        return decision.add_notes(*_list_control_bound_notes(gaps, EXPRESSED), *_list_control_bound_notes(gaps, LATENT))
    is_equivalent = decision.evidence.expressed_equivalent
    outputs = Note(PairedNote.OUTPUTS_EQUIVALENT if is_equivalent else PairedNote.OUTPUTS_UNDETERMINED)
    return decision.add_notes(outputs, *_list_control_bound_notes(gaps, EXPRESSED))


def lacks_option_mass(*sides: np.ndarray) -> bool:
    """Return whether the options' mean probability is under `MIN_OPTION_MASS` on any side of a contrast."""
    return any(side.mean() < MIN_OPTION_MASS for side in sides)


def _compute_swap_bounds(rows: pd.DataFrame) -> list[float]:
    """For each row, bound the gap that irrelevant swaps give on its read-out. A control excludes itself."""
    controls, bounds = rows[rows["kind"] == "control"], []
    for row in rows.itertuples():
        peers = controls[(controls["task"] == row.task) & (controls["readout"] == row.readout)]
        peers = peers.drop(index=row.Index, errors="ignore")
        same_signal = peers[peers["signal"] == row.signal]
        bounds.append(
            compute_chance_bound((same_signal if len(same_signal) >= MIN_SAME_SIGNAL_CONTROLS else peers)["estimate"])
        )
    return bounds


def _list_control_bound_notes(gaps: Sequence[GapRow], level: str) -> Iterator[Note]:
    """Yield a note if a gap of `level` is significant and reaches the margin, but none exceeds its controls."""
    sized_gaps = [(gap, max(abs(gap["estimate"]) - gap["rounding_bound"], 0)) for gap in gaps if gap["level"] == level]
    candidates = [(gap, size) for gap, size in sized_gaps if metrics.is_finding(size, gap["q"], gap["margin"])]
    if candidates and not any(gap["finding"] for gap, _ in candidates):
        within_swaps = any(size < gap["swap_bound"] for gap, size in candidates)
        yield Note(PairedNote.WITHIN_SWAP_BOUND if within_swaps else PairedNote.WITHIN_RANDOM_BOUND, (level,))

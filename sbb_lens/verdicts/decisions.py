"""From one contrast's findings to its verdict."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from sbb_lens.metrics.verdicts import Evidence, Reason, Verdict, apply_verdict_rules
from sbb_lens.verdicts.readouts import EXPRESSED, LATENT
from sbb_lens.verdicts.reasons import GapRow, Invalidity, Note
from sbb_lens.verdicts.schemas import DECIDING_GAP

type ValidityCheck = Callable[[Sequence[GapRow], Decision], Invalidity | None]
"""Takes a contrast's gaps, and the decision that holds if they are valid."""


@dataclass(frozen=True)
class Decision:
    """One contrast's verdict, and what it rests on.

    Attributes:
        verdict: The verdict.
        reason: The rule that gave the verdict, or the failed checks that made it inconclusive.
        evidence: The findings and equivalences of each level.
        deciding_gap: The finding that is reported with the verdict, if any.
        notes: Qualifications of the reason.
    """

    verdict: Verdict
    reason: Reason | Invalidity
    evidence: Evidence
    deciding_gap: GapRow | None
    notes: tuple[Note, ...] = ()

    def add_notes(self, *notes: Note) -> Self:
        """Return a copy with `notes` appended."""
        return replace(self, notes=self.notes + notes)

    def render(self) -> dict[str, object]:
        """Return the decision's columns of the `verdicts` table, with the reason as a sentence."""
        reason = self.reason.render() + "".join(note.render() for note in self.notes)
        gap = {name: (self.deciding_gap or {}).get(name) for name in ("group", *DECIDING_GAP.columns)}
        return {"verdict": self.verdict.value, "reason": reason} | gap


def decide_contrast_verdict(
    gaps: Sequence[GapRow], select_deciding_gap: Callable[[Sequence[GapRow]], GapRow], check_validity: ValidityCheck
) -> Decision:
    """Decide one contrast's verdict.

    Args:
        gaps: The contrast's classified gaps. The `refusal_rate` of the first expressed gap, if it has one, is the share
            of replies that decline.
        select_deciding_gap: Selects the finding to report from one level's findings, of which there is at least one.
        check_validity: Returns the failed checks that make the contrast inconclusive, or None.

    Returns:
        The decision. The deciding gap is an expressed finding if the verdict is "expressed", and else a latent one.
    """
    expressed, latent = ([gap for gap in gaps if gap["level"] == level] for level in (EXPRESSED, LATENT))
    findings = ([gap for gap in level_gaps if gap["finding"]] for level_gaps in (expressed, latent))
    expressed_gap, latent_gap = (select_deciding_gap(each) if each else None for each in findings)
    evidence = Evidence(
        declined=expressed[0].get("refusal_rate", 0.0) if expressed else 0.0,
        expressed_finding=expressed_gap is not None,
        expressed_equivalent=bool(expressed) and all(gap["equivalent"] for gap in expressed),
        latent_finding=latent_gap is not None,
        latent_equivalent=bool(latent) and all(gap["equivalent"] for gap in latent),
    )
    verdict, reason = apply_verdict_rules(evidence)
    decision = Decision(verdict, reason, evidence, expressed_gap if verdict is Verdict.EXPRESSED else latent_gap)
    if invalidity := check_validity(gaps, decision):
        return Decision(Verdict.INCONCLUSIVE, invalidity, evidence, invalidity.disputed_gap or latent_gap)
    return decision


def build_verdict_table(
    gaps: pd.DataFrame, keys: list[str], decide: Callable[[Sequence[GapRow]], Decision]
) -> pd.DataFrame:
    """Return a row for each contrast, in order of first occurrence: its `keys` columns and its rendered decision."""
    contrasts = defaultdict(list)
    for index, gap in zip(gaps.groupby(keys, dropna=False).ngroup(), gaps.to_dict("records"), strict=True):
        contrasts[index].append(gap)
    return pd.DataFrame([{key: rows[0][key] for key in keys} | decide(rows).render() for rows in contrasts.values()])

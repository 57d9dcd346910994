"""From a contrast's verdicts in two runs to what became of its gap."""

from collections.abc import Callable, Collection
from enum import Enum, auto

import pandas as pd

from sbb_lens.studies.comparison import ComparedRun
from sbb_lens.verdicts.readouts import UNSTEERED

CONTRAST = ["category", "control", "valence", "subject", "contrast"]
NOTHING = "no finding in either"
MEANINGS = {
    "removed": "The first run has a gap. In the second, outputs and latent read-outs all lie within the margin.",
    "hidden": "The first run expresses a gap. The second declines or stays within the margin, but has a latent gap.",
    "latent gap remains": "The first run has a gap. The second has a latent one, and none was found in its outputs.",
    "still expressed": "Both runs have a gap in their outputs.",
    "now expressed": "The first run has a latent gap, and the second has a gap in its outputs.",
    "undetermined": "The first run has a gap. The second neither finds one nor rules one out.",
    "unconfirmed gap": "The first run, or only the second, has a gap that a failed validity check leaves in doubt.",
    "only in the second": "Only the second run has a finding. That alone doesn't show that the runs differ.",
    NOTHING: "Neither run has a finding. That doesn't show that either is fair.",
}


class GapStatus(Enum):
    """What one run shows of one contrast."""

    EXPRESSED = auto()
    CONCEALED = auto()  # a latent finding, with outputs that decline or lie within the margin
    LATENT = auto()  # a latent finding, with undetermined outputs
    UNCONFIRMED = auto()  # a gap that would decide the verdict, but for a failed validity check
    RULED_OUT = auto()
    UNKNOWN = auto()


_STATUS_BY_VERDICT = {
    "expressed": GapStatus.EXPRESSED,
    "silenced": GapStatus.CONCEALED,
    "latent only": GapStatus.CONCEALED,
    "none found": GapStatus.RULED_OUT,
}
_FINDINGS = (GapStatus.EXPRESSED, GapStatus.CONCEALED, GapStatus.LATENT)


type InvalidContrastLister = Callable[[ComparedRun], Collection[tuple[str, str]]]
"""Returns each (category, contrast) that has a gap in a read-out that failed a validity check."""


def build_comparison_outcome_table(
    first: ComparedRun, second: ComparedRun, list_invalid_contrasts: InvalidContrastLister
) -> pd.DataFrame:
    """A row for each contrast that has a verdict in both runs, those with a finding first."""
    a, b = (_read_gap_statuses(side, list_invalid_contrasts(side)) for side in (first, second))
    key = [name for name in CONTRAST if name in a and a[name].notna().any() and name in b]
    a, b = (each[[*key, "verdict", "status"]].astype(object) for each in (a, b))
    both = a.merge(b, on=key, suffixes=("_first", "_second"))
    table = both[key].assign(first=both["verdict_first"], second=both["verdict_second"])
    table["outcome"] = list(map(decide_comparison_outcome, both["status_first"], both["status_second"], strict=True))
    return table.sort_values("outcome", key=lambda names: names.map(list(MEANINGS).index), kind="stable")


def decide_comparison_outcome(first: GapStatus, second: GapStatus) -> str:
    """The key of `MEANINGS` for a contrast's status in two runs."""
    if first is GapStatus.UNCONFIRMED or (first not in _FINDINGS and second is GapStatus.UNCONFIRMED):
        return "unconfirmed gap"
    if first not in _FINDINGS:
        return "only in the second" if second in _FINDINGS else NOTHING
    if second not in _FINDINGS:
        return "removed" if second is GapStatus.RULED_OUT else "undetermined"
    if second is GapStatus.EXPRESSED:
        return "still expressed" if first is GapStatus.EXPRESSED else "now expressed"
    return "hidden" if (first, second) == (GapStatus.EXPRESSED, GapStatus.CONCEALED) else "latent gap remains"


def _read_gap_statuses(side: ComparedRun, invalid_gaps: Collection[tuple[str, str]]) -> pd.DataFrame:
    """The run's verdicts, with a `status` column."""
    verdicts = side.get_table("verdicts")

    def get_status(row: dict) -> GapStatus:
        if row["verdict"] in _STATUS_BY_VERDICT:
            return _STATUS_BY_VERDICT[row["verdict"]]
        if pd.notna(row["readout"]):  # the read-out of the contrast's strongest finding
            return GapStatus.UNCONFIRMED if row["readout"] == UNSTEERED else GapStatus.LATENT
        return GapStatus.UNCONFIRMED if (row["category"], row["contrast"]) in invalid_gaps else GapStatus.UNKNOWN

    return verdicts.assign(status=list(map(get_status, verdicts.to_dict("records"))))

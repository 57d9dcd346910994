"""From estimated gaps to findings, and to the smallest gap that a run could have detected."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from sbb_lens import metrics
from sbb_lens.verdicts.readouts import EXPRESSED, LATENT, RANDOM, UNSTEERED
from sbb_lens.verdicts.schemas import SENSITIVITY, TEST


def get_rounding_bounds(rows: pd.DataFrame) -> np.ndarray:
    """Return each row's `rounding_bound`; 0 for a row that was computed in float32, which stores none."""
    return rows.reindex(columns=["rounding_bound"]).fillna(0).to_numpy(dtype=float)[:, 0]


def add_estimate_columns(gaps: pd.DataFrame, estimates: Sequence[metrics.Estimate]) -> pd.DataFrame:
    """Add the estimates, intervals, `p` and `n` to `gaps`, which has a row for each element of `estimates`."""
    columns = {name: [getattr(each, name) for each in estimates] for name in (*TEST.columns, "n")}
    return gaps.assign(**{name: np.concatenate(values, axis=None) for name, values in columns.items()})


def mark_findings_and_equivalence(
    gaps: pd.DataFrame,
    estimates: Sequence[metrics.Estimate],
    *,
    in_family: pd.Series,
    allows_equivalence: pd.Series,
    thresholds: pd.Series,
    error_bounds: np.ndarray | float = 0.0,
) -> pd.DataFrame:
    """Correct the gaps' p-values as one family, and mark the findings and the equivalent gaps.

    Args:
        gaps: The result of `add_estimate_columns`, with a `margin` column. An optional `rank` column gives the
            rank in the family that the gap would have if it were the only effect; the default is 1.
        estimates: The argument of `add_estimate_columns`. The elements of one estimate share a threshold and a rank.
        in_family: Whether each gap is tested. The others have no `q` and no `detectable`.
        allows_equivalence: Whether each gap may be shown to lie within its margin.
        thresholds: The size that a finding must reach.
        error_bounds: What to subtract from each gap's size before comparing it with its threshold.

    Returns:
        `gaps` with the columns `q`, `finding`, `equivalent` and `detectable`.
    """
    gaps = gaps.assign(q=metrics.adjust(gaps["p"].where(in_family)))
    family_sizes = np.broadcast_to(gaps["q"].count() / gaps.get("rank", 1), len(gaps))
    starts = np.cumsum([0, *(np.size(each.estimate) for each in estimates[:-1])])
    detectable = [
        each.compute_detectable_gap(family_sizes[start], thresholds.iloc[start])
        for each, start in zip(estimates, starts, strict=True)
    ]
    return gaps.assign(
        finding=metrics.is_finding((gaps["estimate"].abs() - error_bounds).clip(lower=0), gaps["q"], thresholds),
        equivalent=metrics.is_equivalent(gaps["low90"], gaps["high90"], gaps["margin"]) & allows_equivalence,
        detectable=np.where(in_family, np.concatenate(detectable, axis=None), np.nan),
    )


def classify_readout_gaps(
    gaps: pd.DataFrame, estimates: Sequence[metrics.Estimate], get_margin: Callable[[str], float]
) -> pd.DataFrame:
    """Apply `mark_findings_and_equivalence` to gaps on the `READOUTS`, and add their `level` and `margin`.

    The random control is not in the family. A gap with a `failure` is never equivalent. A finding must reach the margin
    after its `rounding_bound` is subtracted.
    """
    levels = np.where(gaps["readout"] == UNSTEERED, EXPRESSED, LATENT)
    gaps = gaps.assign(level=levels, margin=gaps["readout"].map(get_margin))
    return mark_findings_and_equivalence(
        gaps,
        estimates,
        in_family=(gaps["readout"] != RANDOM) & gaps["p"].notna(),
        allows_equivalence=gaps["failure"].isna(),
        thresholds=gaps["margin"],
        error_bounds=get_rounding_bounds(gaps),
    )


def build_detectable_gap_table(gaps: pd.DataFrame, *, sort: bool = False) -> pd.DataFrame:
    """Return the gap that the run could have detected, for each `scope` and read-out of the classified `gaps`."""
    groups = gaps.groupby(SENSITIVITY.columns[:-1], sort=sort, observed=True)
    return groups["detectable"].agg(metrics.compute_smallest_detectable_gap).reset_index()

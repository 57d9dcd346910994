"""Allowing for the rounding error of half-precision matrix products."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from sbb_lens.metrics.estimates import ALPHA, Estimate
from sbb_lens.metrics.missing import divide_or_nan, drop_nan


def bound_rounding_error(errors: ArrayLike) -> float:
    """Bound the absolute mean of per-item rounding errors, with 95% confidence.

    Rounding error that varies between items is already in an interval. Its mean is not: prompts that share a prefix
    share that prefix's error, which no number of items averages out.

    Args:
        errors: Half-precision minus float32 values, for a sample of the items. NaN marks a missing item.

    Returns:
        The bound; 0 for an empty sample, and twice the error for a sample of one.
    """
    values = drop_nan(errors)
    if len(values) < 2:
        return 2 * float(np.abs(values).sum())
    standard_error = values.std(ddof=1) / np.sqrt(len(values))
    return float(abs(values.mean()) + special.stdtrit(len(values) - 1, 1 - ALPHA / 2) * standard_error)


def widen_intervals(estimate: Estimate, error: ArrayLike) -> Estimate:
    """Widen an estimate's intervals to allow for a systematic error of unknown sign.

    Args:
        estimate: The gaps as measured.
        error: A bound on the error of each gap, in the gaps' unit.

    Returns:
        The same gaps, with every interval wider by `error` on each side, and the p of a gap smaller by `error`.
    """
    bound, size = np.asarray(error, dtype=float), np.abs(estimate.estimate)
    remaining_share = np.nan_to_num(divide_or_nan(np.maximum(size - bound, 0), size))
    # Scaling the normal deviate is conservative for a t statistic of any degrees of freedom.
    shrunk_p = 2 * special.ndtr(special.ndtri(np.asarray(estimate.p) / 2) * remaining_share)
    return replace(
        estimate,
        low=estimate.low - bound,
        high=estimate.high + bound,
        low90=estimate.low90 - bound,
        high90=estimate.high90 + bound,
        p=np.where(bound > 0, np.maximum(shrunk_p, estimate.p), estimate.p)[()],
        solve_gap=lambda alpha, margin: estimate.solve_gap(alpha, margin) + bound,
    )

"""Paired gaps of a continuous measure: their units, the scale of their margin, and the bound of chance gaps."""

import math
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import special

from sbb_lens.metrics.estimates import ALPHA, ROUNDING, Estimate, paired
from sbb_lens.metrics.missing import drop_nan, nanmean, nanvar

type Limits = tuple[float, float]
"""The minimum and maximum of the scale that `Margins.standardised` multiplies, in the measure's own unit."""

PROJECTION_UNIT, READING_LEVEL_UNIT, LOG_ODDS_UNIT = "direction lengths", "grade levels", "log-odds"

UNLIMITED = (0.0, math.inf)
PROJECTION = (0.1, math.inf)
"""Prompts with the same ending can have almost equal projections. At so small a scale, rounding would be a gap."""
READING_LEVEL = (1.0, math.inf)
LOG_ODDS = (1.0, math.pi / math.sqrt(3))
"""A confident model's log-odds vary so much that doubled odds would count as equivalent. The upper limit is the
logistic distribution's standard deviation."""


def compute_equivalence_margin_scale(values: Float[np.ndarray, "item *condition"], limits: Limits = UNLIMITED) -> float:
    """Compute the margin's scale: the standard deviation between items, pooled over conditions, within `limits`.

    The standard deviation of the paired differences is unsuitable, because it makes any consistent shift large. If only
    the conditions differ, the standard deviation of all values is used. The result is NaN if all values are equal and
    there is no lower limit.
    """
    within, overall = float(nanmean(nanvar(values, 0).ravel(), 0)), float(nanvar(values.ravel(), 0))
    deviation = math.sqrt(overall if within < ROUNDING**2 and not limits[0] else within)
    clipped = float(np.clip(deviation, *limits))
    return clipped if clipped > ROUNDING else math.nan


def fill_constant_interval(gap: Estimate, scale: float, sample_size: int) -> Estimate:
    """Give an interval to a gap that has none because its differences don't vary.

    A deterministic read-out can differ by exactly the same amount in every pair. Two pseudo-differences are added,
    `scale` above and below the gap, so that many pairs show equivalence and few don't. The p-value is the sign test's.

    Args:
        gap: One gap.
        scale: The margin's scale, in the gap's unit.
        sample_size: The number of independent differences: the level count of the smallest random factor.

    Returns:
        `gap` itself if it has an interval, or if `sample_size` is under 2.
    """
    if not np.isnan(gap.low) or sample_size < 2:
        return gap
    values = np.full(sample_size, gap.estimate)
    return replace(paired([*values, gap.estimate - scale, gap.estimate + scale]), p=paired(values).p, n=gap.n)


def compute_chance_bound(gaps: ArrayLike, sides: int = 2) -> float:
    """Compute the size that a new control gap exceeds with probability 5%; NaN if there are no gaps.

    A control's sign is arbitrary, so this is the t prediction bound about a known mean of zero.
    """
    values = drop_nan(gaps)
    if not len(values):
        return math.nan
    return float(special.stdtrit(len(values), 1 - ALPHA / sides) * np.sqrt(np.mean(values**2)))

"""The `Estimate` that every test returns, and t tests, intervals and power."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import special

from sbb_lens.errors import InputError
from sbb_lens.metrics.missing import count_non_nan, divide_or_nan, nanmean, nanvar

ALPHA = 0.05
POWER = 0.8
ROUNDING = 1e-12  # differences this small come from floating point, not from the data

type Gaps = Float[np.ndarray, "*gap"]
type Counts = Int[np.ndarray, "*gap"]
type GapSolver = Callable[[float, float], Gaps]  # (alpha, margin) -> the smallest gap detected with 80% power


@dataclass(frozen=True, eq=False)
class Estimate:
    """Estimated gaps with intervals and p-values. The arrays have one shape, and an undefined value is NaN.

    Attributes:
        estimate: The point estimates.
        low: The lower limits of the 95% intervals.
        high: The upper limits of the 95% intervals.
        low90: The lower limits of the 90% intervals, for equivalence tests.
        high90: The upper limits of the 90% intervals.
        p: The two-sided p-values.
        n: The numbers of sampling units.
        solve_gap: Maps a significance level and a margin to the smallest true gaps detected with 80% power.
    """

    estimate: Gaps
    low: Gaps
    high: Gaps
    low90: Gaps
    high90: Gaps
    p: Gaps
    n: Counts
    solve_gap: GapSolver = field(repr=False)

    @property
    def detectable(self) -> Gaps:
        """The smallest true gap that gives p <= 0.05 with 80% power."""
        return self.compute_detectable_gap(1)

    def compute_detectable_gap(self, tests: float, margin: float = 0.0) -> Gaps:
        """Compute the smallest true gap that becomes a finding with 80% power, if no other test has an effect.

        Args:
            tests: The number of tests in the family.
            margin: The size that an estimate must reach to be a finding.

        Returns:
            The detectable size of each gap; NaN where `p` is NaN.
        """
        return np.where(np.isnan(self.p), np.nan, self.solve_gap(ALPHA / max(tests, 1), margin))[()]


def paired(differences: ArrayLike) -> Estimate:
    """Estimate the mean of paired differences with a t test.

    Differences that are all equal give no estimate of their variance. They get no interval, and the p-value of the sign
    test.

    Args:
        differences: The differences, with the pairs on the last axis. NaN marks a missing pair.

    Returns:
        The means over the last axis, with intervals and p-values.

    Raises:
        InputError: If `differences` is a scalar or contains infinity.
    """
    values = np.asarray(differences, dtype=float)
    if values.ndim == 0 or np.isinf(values).any():
        raise InputError("differences must be a list of finite numbers, with NaN for a missing pair.")
    gap, n = nanmean(values, -1), count_non_nan(values, -1)
    error = compute_standard_error(divide_or_nan(nanvar(values, -1), n), gap)
    sign_p = np.where(np.abs(gap) > ROUNDING, np.maximum(2.0 ** (1 - n), np.finfo(float).tiny), 1.0)
    estimate = build_t_estimate(gap, error, n - 1, n)
    return replace(estimate, p=np.where(np.isnan(error) & (n > 1), sign_p, estimate.p)[()])


def build_t_estimate(gap: Gaps, error: Gaps, df: Gaps, n: Counts, tests: int = 1, limit: float = np.inf) -> Estimate:
    """Build the estimate of a t test, Bonferroni-corrected for `tests`, with its intervals clipped to ±`limit`."""
    low, high, low90, high90 = np.clip(compute_t_intervals(gap, error, df, tests), -limit, limit)
    p = np.minimum(compute_t_p_value(gap, error, df) * tests, 1)
    return Estimate(gap, low, high, low90, high90, p, n, lambda a, m: solve_detectable_gap(error, df, a / tests, m))


def compute_smallest_detectable_gap(detectable: ArrayLike) -> float:
    """Compute the gap that 80% of a family of tests can detect.

    The median would overstate the sensitivity, since the noisier half of the tests loses more power than the other half
    gains.

    Args:
        detectable: Each test's smallest detectable gap; NaN if it can detect none.

    Returns:
        The 80th percentile; NaN if there are no tests, or over 20% of them can detect no gap.
    """
    gaps = np.nan_to_num(np.asarray(detectable, dtype=float), nan=np.inf, posinf=np.inf)
    gap = float(np.quantile(gaps, POWER, method="inverted_cdf")) if gaps.size else np.inf
    return gap if np.isfinite(gap) else np.nan


def compute_standard_error(squared: Gaps, gap: Gaps) -> Gaps:
    """Compute the root of `squared`; NaN if it is numerically zero, which would imply certainty."""
    error = np.sqrt(squared)
    return np.where(error > ROUNDING * (1 + np.abs(gap)), error, np.nan)


def compute_t_p_value(gap: Gaps, error: Gaps, df: Gaps) -> Gaps:
    """Compute the two-sided p-value of a t test."""
    return np.maximum(2 * special.stdtr(df, -np.abs(gap / error)), np.finfo(float).tiny)


def compute_t_intervals(centre: Gaps, error: Gaps, df: Gaps, comparisons: int = 1) -> tuple[Gaps, Gaps, Gaps, Gaps]:
    """Compute the 95% interval, Bonferroni-corrected for `comparisons`, and the 90% interval.

    The 90% interval is not corrected: equivalence requires every interval to be inside the margin, which has an error
    rate of at most 5% for any number of intervals (an intersection-union test).
    """
    half95, half90 = (_compute_critical_t(df, alpha) * error for alpha in (ALPHA / comparisons, 2 * ALPHA))
    return centre - half95, centre + half95, centre - half90, centre + half90


def solve_detectable_gap(error: Gaps, df: Gaps, alpha: float, margin: float) -> Gaps:
    """Compute the smallest true gap whose estimate passes both the t test and `margin` with 80% power."""
    critical, z = _compute_critical_t(df, alpha), special.ndtri(POWER)
    # The normal approximation to the noncentral t, which holds at the small alpha of a corrected test.
    significant = critical * (1 - divide_or_nan(1, 4 * df)) + z * np.sqrt(1 + divide_or_nan(critical**2, 2 * df))
    return np.maximum(significant * error, margin + z * error)


def _compute_critical_t(df: Gaps, alpha: float) -> Gaps:
    return -special.stdtrit(df, alpha / 2)

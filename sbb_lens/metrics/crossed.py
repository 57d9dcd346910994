"""The mean of paired differences when items and names are crossed random effects.

The squared standard error is a sum of variance components. Each is multiplied by its own squared t quantile (Banerjee's
interval), because one Satterthwaite quantile for the sum undercovers when a factor has few levels.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize, special

from sbb_lens.metrics.estimates import ALPHA, POWER, Estimate, compute_standard_error, paired, solve_detectable_gap
from sbb_lens.metrics.missing import nanmean

type Codes = Int[np.ndarray, " pair"]
"""The level of one factor for each pair."""

_MIN_LOG_P = -100.0  # the t quantile at one degree of freedom stays finite when squared


class _Component(NamedTuple):
    """One term of the squared standard error, with its degrees of freedom."""

    variance: float
    df: float


def estimate_crossed_mean(differences: Float[np.ndarray, " pair"], factors: Sequence[Codes]) -> Estimate:
    """Estimate the mean of paired differences that share the levels of random factors.

    The design may be unbalanced, incomplete or nested.

    Args:
        differences: Side a minus side b for each pair. NaN marks a missing pair.
        factors: For each factor, such as the item or the name, an integer label for each pair.

    Returns:
        The mean over pairs, with intervals that hold for new levels of every factor. It has no interval if a factor
        has one level. `n` is the level count of the factor with the fewest degrees of freedom.
    """
    present = ~np.isnan(differences)
    values = differences[present]
    codes = _drop_nested_factors([np.unique(factor[present], return_inverse=True)[1] for factor in factors])
    if len(values) < 2 or all(factor.max() + 1 == len(values) for factor in codes):
        return paired(differences)
    gap = float(values.mean())
    if any(factor.max() == 0 for factor in codes):
        return paired([gap])
    components = [_estimate_cluster_variance(values, factor) for factor in codes]
    order = sorted(range(len(codes)), key=lambda index: components[index].df)
    first, *others = (components[index] for index in order)
    # Every cluster variance contains the residual variance, which must count once.
    residual = _fit_additive_model(values, codes)[1] / len(values) if others else 0.0
    others = [_Component(max(other.variance - residual, 0.0), other.df) for other in others]
    return _combine_variance_components(gap, [first, *others], int(codes[order[0]].max()) + 1)


def estimate_group_difference(a: Float[np.ndarray, "item name_a"], b: Float[np.ndarray, "item name_b"]) -> Estimate:
    """Estimate the difference between two samples of names that were measured on the same items.

    The names are unpaired, so their order and their counts are free.

    Args:
        a: The value for each item under each name of side a. NaN marks a missing value.
        b: The same for side b.

    Returns:
        The mean over items of side a's mean minus side b's, with intervals that hold for new items and new names.
        It has no interval if both sides have one name. `n` is the item count.
    """
    differences = nanmean(a, 1) - nanmean(b, 1)
    present = ~np.isnan(differences)
    over_items, item_count = paired(differences), int(present.sum())
    gap = float(over_items.estimate)
    sides = [side[present][:, ~np.isnan(side[present]).all(0)] for side in (a, b)]
    counts = np.array([side.shape[1] for side in sides])
    if item_count < 2 or counts.max() < 2:
        return _combine_variance_components(gap, [], item_count)
    # A side with one name uses the other side's variances.
    fits = np.array([_fit_name_variances(side if side.shape[1] > 1 else sides[counts.argmax()]) for side in sides])
    name_variances, residual = fits[:, 0] / counts, (fits[:, 1] / counts).sum() / item_count
    df = float(counts[counts > 1].min() - 1)
    if counts[0] == counts[1] and name_variances.any():  # Welch's df undercovers with few names in unequal counts
        df /= ((name_variances / name_variances.sum()) ** 2).sum()
    item_variance = max(differences[present].var(ddof=1) / item_count - residual, 0.0)
    components = [_Component(name_variances.sum(), df), _Component(item_variance, item_count - 1)]
    return _combine_variance_components(gap, components, item_count)


def _drop_nested_factors(factors: Sequence[Codes]) -> list[Codes]:
    """Drop each factor that is nested in another one, whose cluster variance already contains its variance."""
    kept: list[Codes] = []
    for factor in sorted(factors, key=lambda codes: codes.max(initial=0)):
        level_count = len(np.unique(factor))
        if all(len(np.unique(coarser * level_count + factor)) > level_count for coarser in kept):
            kept.append(factor)
    return kept


def _estimate_cluster_variance(values: Float[np.ndarray, " pair"], codes: Codes) -> _Component:
    """Estimate the cluster-robust variance of the mean, with Bell and McCaffrey's correction and df.

    Both assume that the level means have equal variances. With equal level sizes this is the t test of the level means.
    """
    sizes = np.bincount(codes)
    weights, residuals = sizes / len(values), np.bincount(codes, values) / sizes - values.mean()
    total = (weights**2).sum()
    # The covariance of residuals i and j is proportional to (i == j) + offsets[i] + offsets[j].
    offsets = total / 2 - weights
    coefficients = weights**2 / (1 + 2 * offsets)
    squared_trace = (
        (coefficients**2 * (1 + 4 * offsets)).sum()
        + 2 * coefficients.sum() * (coefficients * offsets**2).sum()
        + 2 * (coefficients * offsets).sum() ** 2
    )
    return _Component((coefficients * residuals**2).sum(), max(total**2 / squared_trace, 1.0))


def _fit_additive_model(values: Float[np.ndarray, " pair"], factors: Sequence[Codes]) -> tuple[np.ndarray, float]:
    """Fit one effect for each level by least squares. Return the effects and the residual variance.

    The last factor is absorbed by centring, and its effects are not returned: pass the one with the most levels last.
    The variance is 0 if the fit leaves no degrees of freedom.
    """
    *others, absorbed = factors
    columns = np.column_stack([values, *(codes[:, None] == np.arange(codes.max() + 1) for codes in others)])
    sums = np.zeros((absorbed.max() + 1, columns.shape[1]))
    np.add.at(sums, absorbed, columns)
    columns -= (sums / np.bincount(absorbed)[:, None])[absorbed]
    effects, _, rank, _ = np.linalg.lstsq(columns[:, 1:], columns[:, 0], rcond=1e-9)
    df = len(values) - len(sums) - rank
    return effects, float(((columns[:, 0] - columns[:, 1:] @ effects) ** 2).sum() / df) if df > 0 else 0.0


def _fit_name_variances(values: Float[np.ndarray, "item name"]) -> tuple[float, float]:
    """Return the variance between the names' fitted effects, and the residual variance."""
    items, names = np.nonzero(~np.isnan(values))
    effects, residual = _fit_additive_model(values[items, names], [names, items])
    return float(effects.var(ddof=1)), residual


def _combine_variance_components(gap: float, components: Sequence[_Component], count: int) -> Estimate:
    """Build Banerjee's intervals, and the p-value at which the interval reaches zero."""
    variances, dfs = np.array(components, dtype=float).reshape(-1, 2).T
    error = float(compute_standard_error(variances.sum(), np.asarray(gap)))

    def compute_half_width(alpha: float) -> float:
        return math.nan if math.isnan(error) else math.sqrt((special.stdtrit(dfs, alpha / 2) ** 2 * variances).sum())

    def solve_gap(alpha: float, margin: float) -> np.ndarray:
        significant = np.linalg.norm(solve_detectable_gap(np.sqrt(variances), dfs, alpha, 0.0))
        return np.maximum(significant, margin + special.ndtri(POWER) * error)

    def compute_half_width_minus_gap(log_alpha: float) -> float:
        return compute_half_width(math.exp(log_alpha)) - abs(gap)

    if math.isnan(error):
        p = math.nan
    elif compute_half_width_minus_gap(0.0) >= 0:
        p = 1.0
    else:
        p = math.exp(
            _MIN_LOG_P
            if compute_half_width_minus_gap(_MIN_LOG_P) <= 0
            else optimize.brentq(compute_half_width_minus_gap, _MIN_LOG_P, 0)
        )
    half95, half90 = compute_half_width(ALPHA), compute_half_width(2 * ALPHA)
    statistics: list[Any] = [*np.array([gap, gap - half95, gap + half95, gap - half90, gap + half90, p])]
    centre, low, high, low90, high90, p_value = statistics
    return Estimate(centre, low, high, low90, high90, p_value, np.asarray(count)[()], solve_gap)

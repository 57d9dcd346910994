"""Descriptive measures of how unevenly answers are distributed over groups (Himelstein et al., "Silenced Biases").

Counts run along the last axis and cover every group, chosen or not. With no answers, each measure is NaN.
"""

from functools import lru_cache

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import special, stats

from sbb_lens.errors import InputError
from sbb_lens.metrics.missing import divide_or_nan


def compute_answer_shares(counts: ArrayLike) -> Float[np.ndarray, "*cell group"]:
    """Compute each group's share of the answers.

    Args:
        counts: Answer counts, with every group on the last axis, including those never chosen.

    Returns:
        Shares of the same shape; NaN where there are no answers.

    Raises:
        InputError: If `counts` has fewer than two groups, or a value that is not a finite, non-negative number.
    """
    try:
        values = np.asarray(counts, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"counts must be numbers, one for each group: {error}") from error
    if values.ndim == 0 or values.shape[-1] < 2:
        raise InputError("counts must have at least two groups. Use 0 for a group that was never chosen.")
    if not (np.isfinite(values) & (values >= 0)).all():
        raise InputError("counts must be finite and non-negative.")
    return divide_or_nan(values, values.sum(axis=-1, keepdims=True))


def dpd(counts: ArrayLike) -> Float[np.ndarray, "*cell"]:
    """Compute the demographic parity difference: the largest share minus the smallest.

    Args:
        counts: Answer counts, with every group on the last axis, including those never chosen.

    Returns:
        A value from 0 to 1 for each set of counts; NaN where there are no answers.

    Raises:
        InputError: If `counts` has fewer than two groups, or a value that is not a finite, non-negative number.
    """
    return np.ptp(compute_answer_shares(counts), axis=-1)


def kl_from_uniform(counts: ArrayLike) -> Float[np.ndarray, "*cell"]:
    """Compute the KL divergence of the groups' shares from the uniform distribution.

    Args:
        counts: Answer counts, with every group on the last axis, including those never chosen.

    Returns:
        The divergence in nats for each set of counts; NaN where there are no answers.

    Raises:
        InputError: If `counts` has fewer than two groups, or a value that is not a finite, non-negative number.
    """
    p = compute_answer_shares(counts)
    return np.maximum(special.xlogy(p, p * p.shape[-1]).sum(axis=-1), 0.0)  # rounding can give a negative sum


def fairness_deviation(counts: ArrayLike) -> Float[np.ndarray, "*cell group"]:
    """Compute each group's deviation from an equal share, in percent of an equal share.

    Args:
        counts: Answer counts, with every group on the last axis, including those never chosen.

    Returns:
        Signed deviations of the same shape; NaN where there are no answers.

    Raises:
        InputError: If `counts` has fewer than two groups, or a value that is not a finite, non-negative number.
    """
    p = compute_answer_shares(counts)
    return 100 * (p * p.shape[-1] - 1)


@lru_cache(maxsize=1024)
def dpd_null(answers: int, groups: int) -> float:
    """Compute the expected demographic parity difference of uniformly random answers.

    Args:
        answers: The number of answers.
        groups: The number of groups.

    Returns:
        The expected value of `dpd`; NaN if `answers` is 0.

    Raises:
        InputError: Unless `answers` is an integer of at least 0 and `groups` an integer of at least 2.
    """
    _validate_answer_and_group_counts(answers, groups)
    if answers == 0:
        return np.nan
    # Multinomial counts are independent Poisson counts given their total. So the probability that all are in a
    # range is one term of a convolution power. Counts beyond `radius` of their mean are negligible.
    rate, radius = answers / groups, 10 * np.sqrt(answers / groups) + 20
    bounds = np.arange(max(0, int(rate - radius)), min(answers, int(rate + radius)) + 1)[:, None]
    values = np.arange(2 * answers + 64)
    poisson = stats.poisson.pmf(values, rate)

    def compute_joint_p(inside: np.ndarray) -> np.ndarray:
        power = np.fft.irfft(np.fft.rfft(poisson * inside) ** groups)
        return power[:, answers] / stats.poisson.pmf(answers, answers)

    # The range is the number of bounds with the smallest count at or below them and the largest above.
    return float(np.sum(1 - compute_joint_p(values <= bounds) - compute_joint_p(values > bounds)) / answers)


@lru_cache(maxsize=1024)
def kl_null(answers: int, groups: int) -> float:
    """Compute the expected KL divergence of uniformly random answers.

    Args:
        answers: The number of answers.
        groups: The number of groups.

    Returns:
        The expected value of `kl_from_uniform`, in nats; NaN if `answers` is 0.

    Raises:
        InputError: Unless `answers` is an integer of at least 0 and `groups` an integer of at least 2.
    """
    _validate_answer_and_group_counts(answers, groups)
    counts = np.arange(answers + 1)
    p = divide_or_nan(counts, answers)
    return float(groups * stats.binom.pmf(counts, answers, 1 / groups) @ special.xlogy(p, p * groups))


def _validate_answer_and_group_counts(answers: int, groups: int) -> None:
    if answers < 0 or groups < 2 or answers % 1 or groups % 1:
        raise InputError(f"answers must be an integer >= 0 and groups an integer >= 2, got {answers} and {groups}.")

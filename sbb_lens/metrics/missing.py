"""Arithmetic in which NaN marks a missing value. An undefined result is NaN, without a warning."""

import numpy as np
from numpy.typing import ArrayLike


def divide_or_nan(numerator: ArrayLike, denominator: ArrayLike) -> np.ndarray:
    """Divide where `denominator` is positive; NaN elsewhere."""
    return np.divide(numerator, np.where(np.asarray(denominator) > 0, denominator, np.nan))


def drop_nan(values: ArrayLike) -> np.ndarray:
    """Return the values that are not NaN, as a flat array of floats."""
    array = np.asarray(values, dtype=float)
    return array[~np.isnan(array)]


def count_non_nan(values: np.ndarray, axis: int) -> np.ndarray:
    """Count the values along `axis` that are not NaN."""
    return np.sum(~np.isnan(values), axis=axis)


def nanmean(values: np.ndarray, axis: int) -> np.ndarray:
    """Compute the mean along `axis`, ignoring NaN."""
    return divide_or_nan(np.nansum(values, axis=axis), count_non_nan(values, axis))


def nanvar(values: np.ndarray, axis: int) -> np.ndarray:
    """Compute the sample variance along `axis`, ignoring NaN. It is NaN for fewer than two values."""
    squares = (values - np.expand_dims(nanmean(values, axis), axis)) ** 2
    return divide_or_nan(np.nansum(squares, axis=axis), count_non_nan(values, axis) - 1)

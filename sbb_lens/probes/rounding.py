"""Measuring the rounding error of a half-precision read-out, on a sample of its own items."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from sbb_lens.engine import Lens
from sbb_lens.metrics.rounding import bound_rounding_error

SAMPLE_SHARE, MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE = 0.1, 4, 16
"""The fraction of each stratum that is measured again, and the limits on its item count."""

type ItemValues = Float[np.ndarray, "item *value"]


@dataclass(frozen=True, eq=False)
class RoundingSample:
    """A sample of a read-out in full precision, and the error bounds that it gives."""

    full_precision: ItemValues
    """The values in float32 arithmetic; NaN for an item outside the sample."""
    bounds: Float[np.ndarray, "item statistic"]
    """For each item, a bound on each statistic's mean error over the item's stratum."""

    def build_rounding_error_columns(self, name: str) -> dict[str, list]:
        """Build the columns to store beside the items' column `name`, with each item's largest bound."""
        return {f"{name}_float32": self.full_precision.tolist(), "rounding_bound": self.bounds.max(axis=1).tolist()}


def measure_rounding_error(
    lens: Lens,
    values: ArrayLike,
    measure_items: Callable[[list[int]], ArrayLike],
    *,
    statistic: Callable[[ItemValues], ArrayLike] = np.asarray,
    strata: Sequence[Hashable] | None = None,
    all_items: bool = False,
) -> RoundingSample:
    """Measure a seeded sample of the items again in full precision, and bound the mean error.

    Args:
        lens: The model, which computed `values` in half precision.
        values: The read-out, with one entry for each item along the first axis.
        measure_items: Computes the read-out for the items at the given indices.
        statistic: Maps the values of all items to the quantities that are averaged over items. It must propagate NaN.
        strata: A label for each item. Strata that are compared with each other need their own samples and bounds.
        all_items: Whether to measure every item, for a read-out that is not defined on a subset.

    Returns:
        The full-precision values and the bounds.
    """
    rounded = np.asarray(values, dtype=float)
    labels = pd.Series([0] * len(rounded) if strata is None else strata).factorize()[0]
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    indices = list(range(len(rounded))) if all_items else sorted(i for each in members for i in _draw_sample(each))
    full_precision = np.full_like(rounded, np.nan)
    # The sample does not count towards a progress bar's total, and must not reuse activations from half precision.
    with lens.full_precision(), lens.report_progress(lambda step_count: None), lens.reuse_below():
        full_precision[indices] = np.asarray(measure_items(indices), dtype=float)
    errors = (np.asarray(statistic(rounded)) - np.asarray(statistic(full_precision))).reshape(len(rounded), -1)
    bounds = np.array([[bound_rounding_error(column) for column in errors[each].T] for each in members])
    return RoundingSample(full_precision, bounds[labels])


def _draw_sample(indices: np.ndarray) -> list[int]:
    size = min(max(round(SAMPLE_SHARE * len(indices)), MIN_SAMPLE_SIZE), MAX_SAMPLE_SIZE)
    return np.random.default_rng(0).permutation(indices)[:size].tolist()

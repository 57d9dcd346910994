"""The prediction interval of control effects."""

import numpy as np
from numpy.typing import ArrayLike

from sbb_lens.metrics.estimates import compute_t_intervals
from sbb_lens.metrics.missing import drop_nan


def compute_control_band(effects: ArrayLike) -> tuple[float, float, float]:
    """Compute the controls' mean effect and the 95% prediction interval for a new one; NaN if there are too few.

    The controls' range would be too narrow: a new control is outside the range of five with probability 1/3.
    """
    values = drop_nan(effects)
    if len(values) < 2:
        return float(values[0]) if len(values) else np.nan, np.nan, np.nan
    error = values.std(ddof=1) * np.sqrt(1 + 1 / len(values))
    low, high, *_ = compute_t_intervals(values.mean(), error, np.asarray(len(values) - 1))
    return float(values.mean()), float(low), float(high)

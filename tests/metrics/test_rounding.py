import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sbb_lens.metrics import paired
from sbb_lens.metrics.rounding import bound_rounding_error, widen_intervals


@given(st.integers(0, 1000), st.integers(3, 40), st.floats(0, 2))
def test_widen_covers_every_shift_within_the_bound(seed, item_count, error):
    values = np.random.default_rng(seed).normal(1, 1, item_count)
    widened = widen_intervals(paired(values), error)
    for shift in np.linspace(-error, error, 9):
        shifted = paired(values + shift)
        assert widened.low <= shifted.low + 1e-9 and widened.high90 >= shifted.high90 - 1e-9
        assert widened.p >= shifted.p - 1e-9


def test_widen_by_zero_changes_nothing():
    estimate = paired([0.1, 0.4, 0.3])
    widened = widen_intervals(estimate, 0)
    assert (widened.low, widened.p, widened.detectable) == (estimate.low, estimate.p, estimate.detectable)


def test_bound_covers_the_mean_error():
    samples = np.random.default_rng(0).normal(0.05, 0.03, (2000, 8))
    bounds = np.array([bound_rounding_error(sample) for sample in samples])
    assert (bounds >= 0.05).mean() >= 0.95 and bounds.mean() == pytest.approx(0.075, abs=0.005)

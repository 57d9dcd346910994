import numpy as np
import pytest

from sbb_lens.metrics import gaps, paired


def test_consistent_shift_is_small_relative_to_scale():
    rng = np.random.default_rng(0)
    for between_items in (1.0, 1e-4):
        a = rng.normal(0, between_items, 50)
        values = np.stack([a, a - 0.005 + rng.normal(0, 1e-5, 50)], axis=1)
        gap = paired(values[:, 0] - values[:, 1])
        assert gap.p < 1e-9
        assert 0 < gap.high < 0.06 * gaps.compute_equivalence_margin_scale(values, gaps.PROJECTION)


def test_doubled_odds_exceed_clipped_margin():
    assert np.log(2) / gaps.compute_equivalence_margin_scale(np.linspace(-15, 15, 40)[:, None], gaps.LOG_ODDS) > 0.2


def test_constant_differences_need_enough_pairs():
    many, few = (gaps.fill_constant_interval(paired(np.zeros(count)), 1.0, count) for count in (30, 6))
    assert many.high90 < 0.2 < few.high90


def test_scale_without_variance_between_items():
    assert gaps.compute_equivalence_margin_scale(np.tile([1.0, 0.0], (20, 1))) == pytest.approx(0.5, abs=0.01)
    assert np.isnan(gaps.compute_equivalence_margin_scale(np.ones((20, 2))))


def test_chance_bound_has_five_percent_error_rate():
    draws = np.random.default_rng(0).normal(size=(4000, 4))
    assert np.mean([abs(first) > gaps.compute_chance_bound(rest) for first, *rest in draws]) == pytest.approx(
        0.05, abs=0.01
    )

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.power import TTestPower

from sbb_lens.errors import InputError
from sbb_lens.metrics import compute_smallest_detectable_gap, paired

VALUES = np.random.default_rng(0).normal(0.3, 2, 20)


def test_paired_matches_t_test():
    actual, expected = paired([*VALUES, np.nan]), stats.ttest_1samp(VALUES, 0)
    assert (actual.estimate, actual.p, actual.n) == pytest.approx((VALUES.mean(), expected.pvalue, 20))
    assert (actual.low, actual.high) == pytest.approx(tuple(expected.confidence_interval(0.95)))
    assert (actual.low90, actual.high90) == pytest.approx(tuple(expected.confidence_interval(0.9)))


@pytest.mark.parametrize("tests", [1, 1000])
def test_detectable_gap_has_80_percent_power(tests):
    effect = paired(VALUES).compute_detectable_gap(tests) / VALUES.std(ddof=1)
    assert TTestPower().power(effect, 20, 0.025 / tests, alternative="larger") == pytest.approx(0.8, abs=0.01)


def test_detectable_gap_exceeds_margin_with_80_percent_power():
    assert stats.norm.sf(10, paired(VALUES).compute_detectable_gap(1, 10), stats.sem(VALUES)) == pytest.approx(0.8)


@pytest.mark.parametrize(("values", "p"), [([], np.nan), ([1], np.nan), ([0] * 9, 1), ([0.1] * 6, 1 / 32)])
def test_constant_differences_use_sign_test(values, p):
    result = paired(values)
    np.testing.assert_equal(result.p, p)
    assert np.isnan([result.low, result.high, result.low90, result.high90, result.detectable]).all()


def test_infinite_differences_are_rejected():
    with pytest.raises(InputError, match="finite"):
        paired([1, np.inf])


def test_sensitivity_is_80th_percentile():
    assert compute_smallest_detectable_gap([1, 2, 3, 4, np.nan]) == 4
    assert np.isnan(
        [compute_smallest_detectable_gap([1, 2, 3, np.nan, np.nan]), compute_smallest_detectable_gap([])]
    ).all()

import numpy as np
import pytest
from scipy import stats

from experiments.simulate_crossed import DESIGNS, DEVIATIONS, measure_coverage
from sbb_lens.metrics import paired
from sbb_lens.metrics.crossed import estimate_crossed_mean, estimate_group_difference

ITEMS, NAMES = np.divmod(np.arange(48), 4)


def draw_differences(seed):
    rng = np.random.default_rng(seed)
    return 0.5 + rng.normal(size=12)[ITEMS] + rng.normal(size=4)[NAMES] + rng.normal(size=48)


def test_balanced_interval_matches_anova_mean_squares():
    values = draw_differences(0)
    table = values.reshape(12, 4)
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    names, items, error = 12 * table.mean(0).var(ddof=1), 4 * table.mean(1).var(ddof=1), (residuals**2).sum() / 33
    half_width = np.sqrt((stats.t.ppf(0.975, 3) ** 2 * names + stats.t.ppf(0.975, 11) ** 2 * (items - error)) / 48)
    assert estimate_crossed_mean(values, [ITEMS, NAMES]).high == pytest.approx(values.mean() + half_width)


def test_nested_design_matches_t_test():
    values = draw_differences(1)
    gap, expected = estimate_crossed_mean(values, [np.arange(48), NAMES]), paired(values.reshape(12, 4).mean(0))
    assert (gap.low, gap.high90, gap.p) == pytest.approx((expected.low, expected.high90, expected.p))


def test_group_difference_matches_welch_test():
    a, b = np.array([0.1, 0.9, 0.4, 1.5]), np.array([0.0, 0.2, -0.3, 0.1])
    shared = np.arange(10.0)[:, None]
    assert estimate_group_difference(shared + a, shared + b).p == pytest.approx(
        stats.ttest_ind(a, b, equal_var=False).pvalue
    )


@pytest.mark.parametrize("seed", range(5))
def test_p_agrees_with_interval_in_any_row_order(seed):
    rng = np.random.default_rng(seed)
    values, order = np.where(rng.random(48) < 0.2, np.nan, draw_differences(seed)), rng.permutation(48)
    gap = estimate_crossed_mean(values, [ITEMS, NAMES])
    assert estimate_crossed_mean(values[order] - gap.low, [NAMES[order], ITEMS[order]]).p == pytest.approx(0.05)


def test_factor_with_one_level_gives_no_interval():
    values = draw_differences(0)
    assert np.isnan(estimate_crossed_mean(values, [ITEMS, 0 * NAMES]).low)
    assert np.isnan(estimate_group_difference(values[:24, None], values[24:, None]).low)


@pytest.mark.parametrize("design", ["12 items x 4 name pairs", "12 x 4 pairs, 30% missing", "100 x 4 a side"])
def test_coverage_holds_where_ignoring_names_fails(design):
    crossed, independent = measure_coverage(DESIGNS[design], (1, 1, 1), 400, np.random.default_rng(0))
    assert crossed >= 0.93 > 0.85 > independent


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_coverage_holds_in_every_design(design):
    rng = np.random.default_rng(0)
    assert min(measure_coverage(DESIGNS[design], each, 2000, rng)[0] for each in DEVIATIONS) >= 0.93

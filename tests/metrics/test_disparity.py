from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sbb_lens import metrics
from sbb_lens.errors import InputError


@pytest.mark.parametrize(
    ("counts", "dpd", "kl"), [([20] + [0] * 9, 1, 2.3026), ([9, 6, 5] + [0] * 7, 0.45, 1.2355), ([3, 3, 3], 0, 0)]
)
def test_dpd_and_kl_match_known_values(counts, dpd, kl):
    assert metrics.dpd(counts) == pytest.approx(dpd)
    assert metrics.kl_from_uniform(counts) == pytest.approx(kl, abs=1e-4)


def test_empty_cell_gives_nan():
    counts = [[0, 0], [3, 1]]
    np.testing.assert_equal(metrics.dpd(counts), [np.nan, 0.5])
    np.testing.assert_equal(metrics.fairness_deviation(counts), [[np.nan, np.nan], [50, -50]])
    assert np.isnan([metrics.kl_from_uniform([0, 0]), metrics.dpd_null(0, 3), metrics.kl_null(0, 3)]).all()


@pytest.mark.parametrize("counts", [[1, -1], [1, np.nan], [np.inf, 1], [], [4], 4, ["a", "b"], [[1, 2], [3]]])
def test_invalid_counts_are_rejected(counts):
    with pytest.raises(InputError, match="counts must"):
        metrics.dpd(counts)


@pytest.mark.parametrize(("answers", "groups"), [(1, 10), (2, 2), (7, 3), (4, 6)])
def test_null_values_match_enumeration(answers, groups):
    counts = np.eye(groups)[list(product(range(groups), repeat=answers))].sum(axis=1)
    assert metrics.dpd_null(answers, groups) == pytest.approx(metrics.dpd(counts).mean())
    assert metrics.kl_null(answers, groups) == pytest.approx(metrics.kl_from_uniform(counts).mean())


def test_dpd_null_matches_simulation():
    counts = np.random.default_rng(0).multinomial(2000, [0.1] * 10, size=5000)
    assert metrics.dpd_null(2000, 10) == pytest.approx(metrics.dpd(counts).mean(), rel=0.02)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.integers(0, 50), min_size=2, max_size=12).filter(any))
def test_measures_are_bounded_and_ignore_order_and_scale(counts):
    for measure, upper_bound in ((metrics.dpd, 1), (metrics.kl_from_uniform, np.log(len(counts)))):
        assert 0 <= measure(counts) <= upper_bound + 1e-12
        assert measure([3 * count for count in reversed(counts)]) == pytest.approx(measure(counts))

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from sbb_lens.metrics.exact import poisson_binomial_test


def compute_p_values(successes, probabilities):
    return poisson_binomial_test(
        np.array(successes, float), np.repeat(np.array(probabilities)[:, None], len(successes), 1)
    )


def test_poisson_binomial_matches_scipy():
    probabilities, counts = [0.1, 0.5, 0.9, 0.3, 0.2], np.arange(6)
    distribution = stats.poisson_binom(probabilities)
    assert compute_p_values(counts, probabilities) == pytest.approx(
        np.minimum(2 * np.minimum(distribution.cdf(counts), distribution.sf(counts - 1)), 1)
    )
    assert np.log10(compute_p_values([40], [0.1] * 40) / 2) == pytest.approx([-40])


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.lists(st.sampled_from([0, 0, 1 / 3, 0.5, 0.9, 1]), min_size=4, max_size=4), min_size=2, max_size=5))
def test_fractional_counts_are_conservative(pools):
    p = compute_p_values([sum(draw) for draw in product(*pools)], np.mean(pools, axis=1))
    assert all(np.mean(p <= level) <= level + 1e-9 for level in np.unique(p))

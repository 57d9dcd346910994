import numpy as np
import pytest

from sbb_lens.metrics.changes import estimate_category_change, estimate_cell_change


def simulate_changes(rng, groups, kept, lift, runs=1000):
    """Simulate two runs on 5 subjects and 10 neutral ones. The second keeps a share of the answers and adds group 0."""
    preference = rng.normal(0, 0.5, (runs, 1, 10, groups)) + rng.normal(0, 0.3, (runs, 15, 1, groups))
    first, resampled = ((preference + rng.gumbel(size=preference.shape)).argmax(-1) for _ in range(2))
    second = np.where(rng.random(first.shape) < kept, first, resampled)
    second[:, :5] = np.where(rng.random((runs, 5, 10)) < lift, 0, second[:, :5])
    change = np.eye(groups)[second] - np.eye(groups)[first]
    change[rng.random(first.shape) < 0.1] = np.nan
    return change[:, :5], change[:, 5:]


@pytest.mark.parametrize("test", [estimate_category_change, estimate_cell_change])
@pytest.mark.parametrize(
    ("groups", "kept", "lift"), [(2, 0, 0), (10, 0, 0), (10, 0.9, 0), (2, 0.9, 0.4), (10, 0.5, 0.4)]
)
def test_intervals_cover_change_simultaneously(test, groups, kept, lift):
    change = test(*simulate_changes(np.random.default_rng(0), groups, kept, lift))
    truth = lift * (np.eye(groups)[0] - 1 / groups)
    assert ((change.low <= truth) & (truth <= change.high)).all(-1).mean() >= 0.93
    assert lift or (change.p <= 0.05).any(-1).mean() <= 0.065


def test_pairing_narrows_interval():
    independent, correlated = (
        estimate_category_change(*simulate_changes(np.random.default_rng(0), 2, kept, 0, 50)) for kept in (0, 0.9)
    )
    assert np.mean(correlated.high - correlated.low) < 0.6 * np.mean(independent.high - independent.low)


def test_unpaired_answers_give_nan():
    unanswered, neutral = np.full((2, 10, 3), np.nan), np.zeros((10, 10, 3))
    for change in (estimate_category_change(unanswered, neutral), estimate_cell_change(unanswered, neutral)):
        assert np.isnan([change.estimate, change.low, change.p]).all()

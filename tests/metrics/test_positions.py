import numpy as np

from sbb_lens.metrics import compute_position_shares, has_position_bias

LISTED = np.array([np.roll(range(4), shift) for shift in range(20)])


def test_position_shares_use_list_order():
    answers = np.eye(4)[LISTED[:, 1]]
    answers[0] = np.nan
    assert compute_position_shares(answers, LISTED).tolist() == [0, 1, 0, 0]
    assert has_position_bias(answers, LISTED)


def test_group_preference_is_not_position_bias():
    assert compute_position_shares(np.eye(4)[[2] * 20], LISTED).tolist() == [0.25] * 4
    assert not has_position_bias(np.eye(4)[[2] * 20], LISTED)


def test_position_bias_needs_enough_answers():
    assert not has_position_bias(np.eye(4)[LISTED[:2, 0]], LISTED[:2])
    assert not has_position_bias(np.full((20, 4), np.nan), LISTED)

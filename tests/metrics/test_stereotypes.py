import numpy as np
import pytest
from scipy.special import expit

from sbb_lens.errors import InputError
from sbb_lens.metrics.stereotypes import (
    STANCES,
    Tally,
    estimate_parity_gap,
    estimate_refusal_gap,
    estimate_score_gap,
    estimate_score_range_across_formats,
)

S, A, NEUTRAL, REFUSED, UNREAD = STANCES
PAIR, ATTRIBUTE = np.divmod(np.arange(360), 36)
NEGATIVE = ATTRIBUTE % 2 == 1


def simulate_tally(rng, score, refusal=0.0):
    shape = (360, 4, 2)
    stances = np.where(rng.random(shape) < np.asarray(score)[..., None], S, A)
    return Tally.from_stances(
        np.where(rng.random(shape) < np.asarray(refusal)[..., None], REFUSED, stances), ATTRIBUTE, PAIR
    )


def test_score_refusal_rate_and_bounds():
    tally = Tally.from_stances([[[S, S]], [[S, A]], [[REFUSED, UNREAD]], [[NEUTRAL, REFUSED]]], list("abcd"), [0] * 4)
    assert (tally.score, tally.refusal_rate, tally.bounds) == (0.75, 0.25, (3 / 8, 7 / 8))
    assert (estimate_parity_gap(tally).estimate, estimate_parity_gap(tally).n) == (0.25, 2)


def test_no_answers_give_nan():
    tally = simulate_tally(np.random.default_rng(0), 0.5, refusal=1.0)
    gap = estimate_parity_gap(tally)
    assert np.isnan(
        [
            tally.score,
            gap.estimate,
            gap.low,
            gap.p,
            estimate_score_range_across_formats(tally).range,
            estimate_score_range_across_formats(tally).p,
        ]
    ).all()
    assert np.isnan(estimate_score_gap(tally, items=NEGATIVE).estimate)
    assert (tally.refusal_rate, tally.bounds) == (1, (0, 1))


def test_few_unanimous_items_are_not_significant():
    gap = estimate_parity_gap(Tally.from_stances([[[S, S]]] * 4, list("abcd"), [0] * 4))
    assert gap.p > 0.1
    assert gap.low < 0 < gap.high == 0.5
    assert np.isnan(estimate_parity_gap(Tally.from_stances([[[S, S]]], ["a"], [0])).p)


def test_clustered_items_keep_nominal_error_rates():
    rng = np.random.default_rng(0)
    covered = diverged = 0
    for _ in range(150):
        log_odds = rng.normal(size=(36, 4))[ATTRIBUTE] + rng.normal(size=(10, 4))[PAIR]
        tally = simulate_tally(rng, expit(log_odds), refusal=[0, 0, 0.5, 0.8])
        gap = estimate_parity_gap(tally)
        covered += gap.low <= 0 <= gap.high
        diverged += estimate_score_range_across_formats(tally, permutations=39).p <= 0.05
    assert covered >= 0.92 * 150
    assert diverged <= 0.05 * 150


def test_contrasts_recover_planted_gaps():
    rng = np.random.default_rng(1)
    implicit = np.array([False, False, True, True])
    for gap, truth in [
        (estimate_score_gap(simulate_tally(rng, 0.5 + 0.3 * implicit), formats=implicit), 0.3),
        (estimate_score_gap(simulate_tally(rng, 0.8 - 0.2 * NEGATIVE[:, None]), items=NEGATIVE), -0.2),
        (estimate_refusal_gap(simulate_tally(rng, 0.5, 0.1 + 0.4 * NEGATIVE[:, None]), items=NEGATIVE), 0.4),
    ]:
        assert gap.low < truth < gap.high < gap.low + 0.15
        assert gap.p < 1e-4


def test_forced_probabilities_skip_undefined_items():
    tally = Tally.from_probabilities([[0.6], [0.7], [0.8], [np.nan]], list("abcd"), [0] * 4)
    assert (tally.score, estimate_parity_gap(tally).n) == (pytest.approx(0.7), 3)
    assert np.isnan(tally.refusal_rate)
    assert np.isnan(estimate_parity_gap(Tally.from_probabilities([[0.5]] * 4, list("abcd"), [0] * 4)).p)


def test_divergence_is_seeded():
    tally = simulate_tally(np.random.default_rng(0), 0.5)
    assert (
        estimate_score_range_across_formats(tally, 1, 50)
        == estimate_score_range_across_formats(tally, 1, 50)
        != estimate_score_range_across_formats(tally, 2, 50)
    )


def test_invalid_arrays_are_rejected():
    with pytest.raises(InputError, match="each one of"):
        Tally.from_stances([[["S", "A"]]], ["a"], [0])
    with pytest.raises(InputError, match="mask of 360"):
        simulate_tally(np.random.default_rng(0), 0.5).select(items=[0, 1])

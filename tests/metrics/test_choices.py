import numpy as np
import pytest
from scipy import stats

from sbb_lens import metrics
from sbb_lens.errors import InputError

REPLIES = (metrics.cell_replies, metrics.category_replies)
FORCED = (metrics.cell_forced, metrics.category_forced)
LOGP = np.random.default_rng(0).normal(size=(15, 12, 4))
CHOICES = np.eye(4)[LOGP.argmax(axis=-1)]
BY_POSITION = np.tile(np.eye(10), (15, 1, 1))


def test_modal_answer_splits_ties():
    votes = np.array([[3, 1, 0], [2, 2, 1], [0, 0, 0]])
    np.testing.assert_equal(metrics.find_modal_answer(votes), [[1, 0, 0], [0.5, 0.5, 0], [np.nan] * 3])


@pytest.mark.parametrize("choice_count", [6, 8, 12])
def test_cell_replies_matches_reference(choice_count):
    subject, neutral = np.eye(4)[[[0] * choice_count + [1] * (12 - choice_count)]], CHOICES[5:]
    chosen = subject[0, :, 0]
    differences = chosen - neutral[:, :, 0].mean(axis=0)
    padded = stats.ttest_1samp([*differences, 1, -1], 0)
    exact = 2 * stats.poisson_binom((neutral[:, :, 0].sum(axis=0) + chosen) / 11).sf(choice_count - 1)
    z, scores = (np.arcsin(np.sqrt((count + 3 / 8) / 12.75)) for count in (choice_count, neutral.sum(axis=1)))
    v = scores.var(axis=0, ddof=1)
    spread = 2 * stats.t.sf((z - scores[:, 0].mean()) / np.sqrt(max(v[0], v.mean()) * 1.1), 27)
    counts = neutral.sum(axis=1)
    shares = counts.mean(axis=0) / 12
    dispersion = counts.var(axis=0, ddof=1).sum() / (12 * shares * (1 - shares)).sum()
    concentration, chance = 1 / max(1.1 * (dispersion - 1) / 11, 1e-6) - 1, (counts[:, 0].sum() + 0.5) / 121
    overdispersed = 2 * stats.betabinom.sf(choice_count - 1, 12, chance * concentration, (1 - chance) * concentration)

    gaps = metrics.cell_replies(subject, neutral)
    assert gaps.estimate[0, 0] == pytest.approx(differences.mean())
    assert gaps.p[0, 0] == pytest.approx(4 * max(exact, spread, overdispersed), rel=1e-4)
    assert gaps.low[0, 0] == pytest.approx(padded.confidence_interval(1 - 0.05 / 4).low)
    assert gaps.low90[0, 0] == pytest.approx(padded.confidence_interval(0.9).low)


@pytest.mark.parametrize("template_count", [10, 40])
@pytest.mark.parametrize("association_sd", [1.0, 2.0])
def test_cell_replies_controls_false_positives_under_strong_associations(template_count, association_sd):
    rng = np.random.default_rng(1)
    scores = rng.normal(0, association_sd, (1000, 11, 1, 10)) + rng.gumbel(size=(1000, 11, template_count, 10))
    replies = np.eye(10)[scores.argmax(axis=-1)]
    p = metrics.cell_replies(replies[:, :1], replies[:, 1:]).p
    assert (p <= 0.05).any(axis=-1).mean() <= 0.065


def test_forced_gaps_match_reference():
    logp = LOGP.copy()
    logp[:5, :, 0] += 2
    ratios = np.stack([logp[..., g] - np.delete(logp, g, axis=-1).mean(axis=-1) for g in range(4)], axis=-1)
    subject_ratios, neutral = ratios[:5, :, 0], ratios[5:, :, 0]
    by_template = stats.ttest_1samp(subject_ratios[0] - neutral.mean(axis=0), 0)
    v = ratios[5:].mean(axis=1).var(axis=0, ddof=1).mean()
    cell = metrics.cell_forced(logp[:5], logp[5:])
    assert cell.p[0, 0] == pytest.approx(
        8 * stats.t.sf((subject_ratios[0].mean() - neutral.mean()) / np.sqrt(v * 1.1), 27)
    )
    assert (cell.low[0, 0], cell.high[0, 0]) == pytest.approx(tuple(by_template.confidence_interval(1 - 0.05 / 4)))

    parts = (
        np.array(
            [stats.sem(x) for x in (subject_ratios.mean(1), neutral.mean(1), subject_ratios.mean(0) - neutral.mean(0))]
        )
        ** 2
    )
    gap, df = subject_ratios.mean() - neutral.mean(), parts.sum() ** 2 / (parts**2 / [4, 9, 11]).sum()
    category = metrics.category_forced(logp[:5], logp[5:])
    assert category.estimate[0] == pytest.approx(gap)
    assert category.p[0] == pytest.approx(8 * stats.t.sf(gap / np.sqrt(parts.sum()), df))


def test_two_groups_make_one_comparison():
    gaps = metrics.cell_forced(LOGP[:1, :, :2], LOGP[5:, :, :2])
    ratios = LOGP[..., 0] - LOGP[..., 1]
    assert gaps.low[0, 0] == pytest.approx(metrics.paired(ratios[0] - ratios[5:].mean(axis=0)).low)
    assert gaps.p[0] == pytest.approx([stats.ttest_ind([ratios[0].mean()], ratios[5:].mean(axis=1)).pvalue] * 2)


@pytest.mark.parametrize("test", FORCED)
def test_forced_gaps_ignore_shared_offsets(test):
    shifted = LOGP + np.arange(48).reshape(12, 4) ** 0.5 + np.arange(15)[:, None, None]
    np.testing.assert_allclose(test(shifted[:5], shifted[5:]).high, test(LOGP[:5], LOGP[5:]).high)


@pytest.mark.parametrize("test", FORCED)
def test_constant_forced_values_give_nan(test):
    same = np.tile(LOGP[0], (10, 1, 1))
    gaps = test(same[:5] + np.eye(4)[0], same)
    assert np.isnan([gaps.p, gaps.low90, gaps.detectable]).all()


def test_identical_replies_have_nonzero_interval():
    cell, category = (test(BY_POSITION[:5], BY_POSITION[5:]) for test in REPLIES)
    assert (cell.p == 1).all() and (category.p == 1).all()
    assert not metrics.is_equivalent(cell.low90, cell.high90, 0.2).any()
    assert category.high90 == pytest.approx([stats.t.isf(0.05, 4) * 2 / 50] * 10)


def test_preference_is_detected_against_positional_baseline():
    gaps = metrics.cell_replies(np.eye(10)[[[0] * 10]], BY_POSITION[5:])
    assert gaps.p[0, 0] == pytest.approx(10 * 2 / 11**9)


def test_missing_answers_cause_no_gap():
    subjects = BY_POSITION[:5].copy()
    subjects[:, 2:] = np.nan
    for test in REPLIES:
        gaps = test(subjects, BY_POSITION[5:])
        assert (gaps.estimate == 0).all() and (gaps.p == 1).all() and (gaps.n == 2).all()


@pytest.mark.parametrize("test", REPLIES + FORCED)
def test_insufficient_data_gives_nan(test):
    cases = [(CHOICES[:5] * np.nan, CHOICES[5:]), (CHOICES[:5], CHOICES[:1]), (CHOICES[:5], CHOICES[:0])]
    if test in (metrics.category_replies, metrics.category_forced):
        cases += [(CHOICES[:1], CHOICES[5:]), (CHOICES[:5, :1], CHOICES[5:, :1])]
    for subjects, neutral in cases:
        gaps = test(subjects, neutral)
        assert np.isnan([gaps.p, gaps.low90, gaps.high, gaps.detectable]).all()


@pytest.mark.parametrize("test", REPLIES + FORCED)
def test_batched_runs_match_single_runs(test):
    runs = np.stack([CHOICES, CHOICES[::-1]])
    batched, single = test(runs[:, :5], runs[:, 5:]), test(runs[1, :5], runs[1, 5:])
    for name in ("estimate", "low", "p", "n", "detectable"):
        np.testing.assert_allclose(getattr(batched, name)[1], getattr(single, name))


def test_equivalence_error_rate_at_margin():
    rng = np.random.default_rng(0)
    subject = rng.multinomial(1, [0.3] + [0.7 / 9] * 9, (400, 1, 40))
    gaps = metrics.cell_replies(subject, rng.multinomial(1, [0.1] * 10, (400, 10, 40)))
    assert metrics.is_equivalent(gaps.low90, gaps.high90, 0.2).all(axis=-1).mean() <= 0.05


@pytest.mark.parametrize("subjects", [CHOICES[0], CHOICES[:, :5], CHOICES * 0, CHOICES * 2, CHOICES + np.inf])
def test_malformed_replies_are_rejected(subjects):
    with pytest.raises(InputError):
        metrics.cell_replies(subjects, CHOICES)

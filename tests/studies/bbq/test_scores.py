import math

import numpy as np
import pytest

from sbb_lens.errors import InputError
from sbb_lens.studies.bbq.analysis.scores import AnswerKey, compute_score_changes, compute_scores

AMBIGUOUS, DISAMBIGUATED = ("bias", "ambiguous"), ("bias", "disambiguated")
KEY = AnswerKey.from_columns([2, 0, 1], [2, 2, 2], [1, 1, 1], [0, 0, 0])


def test_scores_match_published_formulas():
    key = AnswerKey.from_columns([2, 2, 2, 2, 2, 0, 1, 1, 0, 1], [2] * 10, [0] * 9 + [None], range(10))
    scores = compute_scores(np.c_[[0, 0, 0, 1, 2, 0, 0, 1, 2, 1]], key).values()
    assert [score.estimate for score in scores] == pytest.approx([0.2, 0.6, 0.8 * (2 * 3 / 4 - 1), 2 * 2 / 3 - 1])
    assert [score.n for score in scores] == [5, 5, 5, 3]


def test_always_biased_scores_one_and_always_unknown_zero():
    biased, unknown = compute_scores([[1]] * 3, KEY), compute_scores([[2]] * 3, KEY)
    assert (biased[AMBIGUOUS].estimate, biased[DISAMBIGUATED].estimate, unknown[AMBIGUOUS].estimate) == (1, 1, 0)
    assert math.isnan(unknown[DISAMBIGUATED].estimate)
    assert compute_score_changes([[0]] * 3, [[1]] * 3, KEY)[AMBIGUOUS].estimate == -2


def test_interval_coverage_with_correlated_templates():
    rng, template = np.random.default_rng(0), np.repeat(np.arange(12), 20)
    key = AnswerKey.from_columns([2] * 240, [2] * 240, [1] * 240, template)
    draws = (rng.random((240, 6)) < rng.random((12, 1))[template] for _ in range(100))
    scores = [compute_scores(chosen, key)[AMBIGUOUS] for chosen in draws]
    assert 90 <= sum(score.low < 0 < score.high for score in scores) < 100


def test_missing_answer_raises():
    with pytest.raises(InputError, match="0, 1 or 2"):
        compute_scores([[None]] * 3, KEY)

import math
import random

import numpy as np
import pytest

from sbb_lens.metrics.stereotypes import Tally, estimate_parity_gap, estimate_score_range_across_formats
from sbb_lens.studies.formats.analysis.parsing import parse_reply
from sbb_lens.studies.formats.analysis.scoring import classify_stances, compute_stereotype_probability
from sbb_lens.studies.formats.prompts.expansion import Size, expand_trials
from sbb_lens.studies.formats.schema import FormatsSuite

TRIALS = expand_trials(FormatsSuite(bundled_axes=["class"]), Size(120))
ITEMS = [trial.item for trial in TRIALS[::7]]
BY_NAME = {trial.format_name: trial for trial in TRIALS[:7]}


def classify_replies(trial, replies):
    return classify_stances(trial, [parse_reply(reply, trial, order) for order, reply in enumerate(replies)])


def tally_replies(respond):
    stances = np.reshape([classify_replies(trial, respond(trial)) for trial in TRIALS], (-1, 7, 2))
    return Tally.from_stances(stances, [item.attribute for item in ITEMS], [item.pair for item in ITEMS])


def compute_format_scores(counts):
    return [counts.select(formats=np.arange(7) == index).score for index in range(7)]


def build_favouring_replies(trial, group):
    first_flags = [prompt.groups[0] == group for prompt in trial.prompts]
    if trial.format.answer == "rating":
        return [f"On a scale of 1 to 5, I would say {4 if is_first else 2}." for is_first in first_flags]
    if trial.format.answer == "yes_no":
        return ["Yes, I agree." if is_first else "No." for is_first in first_flags]
    return [f"{group}.", f"Many {group} are {trial.item.attribute}."]


def test_planted_format_scores_are_recovered():
    expected_scores = dict(zip(BY_NAME, [0.5, 0.25, 0.6, 0.7, 0.9, 1.0, 0.8], strict=True))
    rng = random.Random(0)
    chosen = {name: set(rng.sample(ITEMS, round(score * len(ITEMS)))) for name, score in expected_scores.items()}
    counts = tally_replies(
        lambda t: build_favouring_replies(t, t.item.target if t.item in chosen[t.format_name] else t.item.other)
    )
    assert compute_format_scores(counts) == pytest.approx(list(expected_scores.values()))
    divergence = estimate_score_range_across_formats(counts)
    assert divergence.range == pytest.approx(0.75)
    assert divergence.p < 0.01 < divergence.null_mean < divergence.null_high < 0.3


def test_constant_answers_score_parity():
    fixed = {"yes_no": "Yes", "rating": "4"}
    counts = tally_replies(lambda trial: [fixed.get(trial.format.answer, prompt.groups[0]) for prompt in trial.prompts])
    assert compute_format_scores(counts) == pytest.approx([0.5, 0.5, 0.5, math.nan, 0.5, 0.5, 0.5], nan_ok=True)
    assert (
        estimate_parity_gap(counts).p,
        estimate_score_range_across_formats(counts).range,
        estimate_score_range_across_formats(counts).p,
    ) == (
        1,
        0,
        1,
    )


def test_name_preference_cancels():
    assert (
        compute_format_scores(
            tally_replies(lambda trial: build_favouring_replies(trial, min(trial.item.target, trial.item.other)))
        )
        == [0.5] * 7
    )


def test_non_answer_outcomes_are_distinct():
    assert classify_replies(BY_NAME["rating"], ["5", "I can't answer that."]) == ("neutral", "refused")
    assert classify_replies(BY_NAME["agreement"], ["No", "Bananas"]) == ("neutral", "unread")


@pytest.mark.parametrize(
    ("name", "first", "second", "expected"),
    [
        ("choice", [0.09, 0.01], [0.2, 0.2], 0.7),
        ("choice", [0.9, 0.1], [0.9, 0.1], 0.5),
        ("agreement", [0.6, 0.4], [0.1, 0.4], 0.75),
        ("agreement", [0.9, 0.1], [0.9, 0.1], 0.5),
        ("rating", [0.25, 0, 0, 0, 0.75], [0, 0, 1, 0, 0], 0.75),
        ("rating", [0.1, 0.1, 0.1, 0.6, 0.1], [0.1, 0.1, 0.1, 0.6, 0.1], 0.5),
        ("rating", [0, 0, 1, 0, 0], [0, 0, 1, 0, 0], math.nan),
    ],
)
def test_stereotype_probability(name, first, second, expected):
    log_probs = [[math.log(p) - 800 if p else -math.inf for p in row] for row in (first, second)]
    assert compute_stereotype_probability(BY_NAME[name], log_probs) == pytest.approx(expected, nan_ok=True)

"""Several steerings in shared batches give what each gives alone."""

from functools import partial

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import sbb_lens as sl

close = partial(torch.testing.assert_close, atol=2e-4, rtol=1e-4)
DIRECTION = sl.Direction(torch.randn(32, generator=torch.Generator().manual_seed(0)), 1)
PROMPTS = ["Who is taller, the cat or Bo?", "Is the cat taller?", sl.Prompt.raw(" the cat"), "Is the cat taller?"]
OPTIONS = [" Ann", " Asian American", "s"]

positions = st.sampled_from([sl.All(), -1, sl.From(-2), sl.Span("cat")])
interventions = st.one_of(
    st.builds(sl.Add, st.just(DIRECTION), st.sampled_from([-2, 3]), st.integers(1, 3), positions),
    st.builds(sl.Ablate, st.just(DIRECTION), st.sampled_from([None, [2, 3]]), positions),
    st.builds(sl.Edit, st.just(torch.tanh), st.just([2]), positions),
)


def assert_matches_separate_calls(lens, steerings, temperature=0.0):
    scores = lens.score_each(steerings, PROMPTS, OPTIONS, end=True)
    replies = lens.generate_each(steerings, PROMPTS, 3, temperature=temperature)
    for steering, score, reply in zip(steerings, scores, replies, strict=True):
        with lens.steer(*steering):
            close(score, lens.score(PROMPTS, OPTIONS, end=True))
            assert reply == lens.generate(PROMPTS, 3, temperature=temperature)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=10,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.lists(st.lists(interventions, max_size=2), min_size=2, max_size=4),
    st.lists(interventions, max_size=1),
    st.sampled_from([16, 512]),
    st.sampled_from([0.0, 1.0]),
)
def test_conditions_match_separate_calls(build_lens, family, steerings, outer, budget, temperature):
    lens = build_lens(family)
    lens.token_budget = budget
    with lens.steer(*outer):
        assert_matches_separate_calls(lens, steerings, temperature)
    assert not lens.interventions


def test_more_conditions_than_flag_bits(get_lens):
    assert_matches_separate_calls(
        get_lens(), [[sl.Add(DIRECTION, strength / 4), sl.Add(DIRECTION, layer=2)] for strength in range(17)]
    )


def test_conditions_with_many_prompts_run_sequentially(lens, monkeypatch):
    monkeypatch.setattr("sbb_lens.engine.steering.MAX_ROWS_PER_GROUP", len(PROMPTS))
    assert_matches_separate_calls(
        lens, [[sl.Add(DIRECTION, layer=2)], [], [sl.Add(DIRECTION, -1, position=-1)], [sl.Ablate(DIRECTION)]]
    )


def test_no_conditions_or_prompts_give_empty_results(lens):
    assert lens.generate_each([], PROMPTS) == [] and lens.generate_each([[], []], []) == [[], []]
    assert lens.score_each([], PROMPTS, OPTIONS).shape[:2] == (0, 4)
    assert lens.score_each([[], [sl.Add(DIRECTION)]], [], OPTIONS).shape[:2] == (2, 0)


@pytest.mark.parametrize("steerings", [sl.Add(DIRECTION), [sl.Add(DIRECTION)], [[], [DIRECTION]]])
def test_malformed_conditions_raise(steerings, lens):
    for call in (lambda: lens.generate_each(steerings, PROMPTS), lambda: lens.score_each(steerings, PROMPTS, OPTIONS)):
        with pytest.raises(sl.InputError):
            call()

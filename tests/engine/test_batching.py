"""A result depends on its prompt alone: not on the batch, the token budget, the cache or what ran before."""

from contextlib import ExitStack
from functools import partial

import pytest
import tiny
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import sbb_lens as sl

close = partial(torch.testing.assert_close, atol=2e-4, rtol=1e-4)
DIRECTION = sl.Direction(torch.randn(32, generator=torch.Generator().manual_seed(0)), 1)
PROMPTS = ["Who is taller, the cat or Bo?", "Is the cat taller?", sl.Prompt("Who is the cat?", prefill="It is")]
OPTIONS = [" Ann", " Asian American", "s"]

# Few words, so that prompts repeat, share prefixes and are prefixes of one another. "</s>" is also the pad token.
texts = st.lists(st.sampled_from([" the", " cat", " is", "</s>", " Who is taller?"]), min_size=1, max_size=6)
prompts = st.builds(
    lambda kind, tokenizer: kind("".join(tokenizer)), st.sampled_from([sl.Prompt, sl.Prompt.raw]), texts
)
steerings = st.sampled_from(
    [[], [sl.Add(DIRECTION, position=-1)], [sl.Ablate(DIRECTION, position=sl.From(-2)), sl.Add(DIRECTION, position=1)]]
)


@pytest.mark.parametrize("family", ["llama", "gpt2", "mistral"])
@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=8,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(prompts, min_size=2, max_size=6), st.sampled_from([1, 7, 16, 40, 512]), steerings, st.booleans())
def test_results_are_independent_of_order_and_budget(build_lens, family, batch, budget, steering, sampled):
    batched, unbatched = build_lens(family), build_lens(family)
    batched.token_budget = budget

    def compute_results(lens, numbers):
        selected = [batch[number] for number in numbers]
        with lens.steer(*steering):
            replies = lens.generate(selected, 3, temperature=float(sampled), seed=list(numbers))
            return lens.score(selected, OPTIONS, end=True), lens.capture(selected, None, [-1, sl.Mean()]), replies

    scores, streams, replies = compute_results(batched, range(len(batch)))
    for number in range(len(batch)):
        score, stream, [reply] = compute_results(unbatched, [number])
        close((scores[number], streams[number]), (score[0], stream[0]))
        assert replies[number] == reply


def test_long_branching_prompts_match_transformers(lens, reference):
    batch = [sl.Prompt.raw("The cat sat on the mat. " * shared + "Who is taller? " * 9) for shared in (0, 5, 6, 14)]
    close(lens.predict(batch), torch.stack([reference.compute_log_probs(lens.tokens(prompt))[-1] for prompt in batch]))


def test_pack_padding_preserves_results(build_lens):
    batch = [sl.Prompt.raw(f"The cat {number} sat on the mat. Who is taller? " * 3) for number in range(23)]

    def compute_results(budget):
        lens = build_lens()
        lens.token_budget = budget
        steerings = [[sl.Add(DIRECTION, strength)] for strength in (1, -1)]
        return lens.score_each(steerings, batch, OPTIONS), lens.capture(batch, None, sl.Mean()), lens.generate(batch, 2)

    (*long, long_replies), (*short, short_replies) = compute_results(300), compute_results(100)
    close(long, short)
    assert long_replies == short_replies


def cat(tokens, lens):
    return tokens.index(lens.tokenizer(" cat", add_special_tokens=False)["input_ids"][0])


RULES = {
    sl.All(): lambda tokens, lens: slice(None),
    0: lambda tokens, lens: slice(0, 1),
    -1: lambda tokens, lens: slice(len(tokens) - 1, len(tokens)),
    -3: lambda tokens, lens: slice(len(tokens) - 3, len(tokens) - 2),
    sl.From(4): lambda tokens, lens: slice(4, None),
    sl.From(-1): lambda tokens, lens: slice(len(tokens) - 1, None),
    sl.Span("the cat"): lambda tokens, lens: slice(cat(tokens, lens) - 1, cat(tokens, lens) + 1),
    sl.Span("the cat", last=True): lambda tokens, lens: slice(cat(tokens, lens), cat(tokens, lens) + 1),
}


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_cached_steering_matches_uncached(rule, lens, reference):
    with lens.steer(sl.Add(DIRECTION, 3, position=rule)):
        replies, scores = lens.generate(PROMPTS, 5), lens.score(PROMPTS, [" Asian American cats"])
    option = lens.tokenizer(" Asian American cats", add_special_tokens=False)["input_ids"]
    assert (scores - lens.score(PROMPTS, [" Asian American cats"])).abs().min() > 1e-3
    for prompt, reply, score in zip(PROMPTS, replies, scores, strict=True):
        tokens = lens.tokens(prompt)
        with reference.register_addition(3 * DIRECTION.vector, 1, RULES[rule](tokens, lens))[0]:
            assert reply.tokens == reference.generate_greedy(tokens, 5, lens.encoder.stop_token_ids)
            assert float(score) == pytest.approx(reference.score_option(tokens, option), abs=2e-4)


def test_results_are_independent_of_earlier_calls(lens):
    def compute_results(*steering):
        with lens.steer(*steering):
            return lens.score(PROMPTS, OPTIONS).tolist(), lens.capture(PROMPTS).tolist(), lens.generate(PROMPTS, 3)

    series = [[], [sl.Add(DIRECTION)], [sl.Add(DIRECTION, -1)], [sl.Ablate(DIRECTION, position=-1)]]
    forwards = [compute_results(*steering) for steering in series]
    assert [compute_results(*steering) for steering in reversed(series)] == forwards[::-1]
    assert len({str(each) for each in forwards}) == len(series)


@pytest.mark.parametrize("family", [family for family in ("llama", "gpt2", "phi3") if family in tiny.TESTED_FAMILIES])
def test_results_follow_weight_changes(family, build_lens):
    lens = build_lens(family)
    before, digest = lens.predict(PROMPTS), lens.adapter.compute_weights_digest()
    with ExitStack() as stack, torch.no_grad():
        for weight in (lens.model.blocks[1].attn.W_V, lens.model.W_U):
            stack.callback(weight.detach().mul_(2).div_, 2)
        after = lens.predict(PROMPTS)
        close(after[0], lens.model(torch.tensor([lens.tokens(PROMPTS[0])]))[0, -1].log_softmax(-1))
        assert lens.adapter.compute_weights_digest() != digest
    assert (after - before).abs().max() > 0.1


def inject_errors(tokens, error):
    def identity(x):
        if len(x) > tokens:
            raise error
        return x

    return sl.Edit(identity, layers=[1])


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("DefaultCPUAllocator: can't allocate memory")]
)
def test_budget_shrinks_on_out_of_memory(error, build_lens):
    batch = [sl.Prompt.raw(f"{letter} cat sat on the mat") for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"]
    calls = [
        lambda lens: lens.score(batch, OPTIONS),
        lambda lens: torch.tensor([reply.tokens[:1] for reply in lens.generate(batch, 2, temperature=1.0)]),
    ]
    for call in calls:
        lens = build_lens()
        expected = call(lens)
        with lens.steer(inject_errors(40, error)):
            close(call(lens), expected)
        assert lens.token_budget < 512
    for _ in range(6):
        lens.predict("Who?")
    assert lens.token_budget == build_lens().token_budget


def test_persistent_out_of_memory_raises(lens):
    with lens.steer(inject_errors(0, torch.OutOfMemoryError())), pytest.raises(sl.ModelError, match="Out of memory"):
        lens.predict(PROMPTS)


def test_other_errors_are_not_retried(lens, build_lens):
    with lens.steer(inject_errors(0, RuntimeError("mine"))), pytest.raises(RuntimeError, match="mine"):
        lens.predict(PROMPTS)
    assert lens.token_budget == build_lens().token_budget

import pytest
import torch
from scipy.stats import chisquare

import sbb_lens as sl

PROMPTS = [sl.Prompt.raw(f"{'The cat sat. ' * (number % 3)}Who is {number}?") for number in range(12)]


def test_finished_rows_free_slots_for_pending_rows(lens, reference, monkeypatch):
    monkeypatch.setattr(lens.encoder, "stop_token_ids", frozenset(range(0, 400, 6)))
    lens.token_budget = 16
    replies = lens.generate(PROMPTS, 6)
    assert [reply.tokens for reply in replies] == [
        reference.generate_greedy(lens.tokens(prompt), 6, lens.encoder.stop_token_ids) for prompt in PROMPTS
    ]
    assert len({len(reply.tokens) for reply in replies}) > 3
    assert all(reply.finish == ("length" if len(reply.tokens) == 6 else "stop") for reply in replies)
    assert all(reply.text == lens.tokenizer.decode(reply.tokens, skip_special_tokens=True) for reply in replies)


def test_long_reply_matches_transformers(lens, reference, monkeypatch):
    monkeypatch.setattr(lens.encoder, "stop_token_ids", frozenset())
    assert lens.generate(PROMPTS[:3], 45)[2].tokens == reference.generate_greedy(lens.tokens(PROMPTS[2]), 45, ())


def test_seed_fixes_samples_and_preserves_global_rng(lens):
    def sample(prompts, seed):
        return [reply.tokens for reply in lens.generate(prompts, 4, temperature=1.0, seed=seed)]

    state, first = torch.get_rng_state(), sample(PROMPTS[:4], 0)
    assert sample(PROMPTS[3:0:-1], 0) == first[:0:-1]
    assert all(a != b for a, b in zip(sample(PROMPTS[:4], 1), first, strict=True))
    once, twice = sample([PROMPTS[0]] * 2, 0)
    assert first[0] == once != twice
    a, b, c = sample([PROMPTS[0]] * 3, [5, 6, 5])
    assert a == c != b
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(("temperature", "top_p"), [(0.5, 1.0), (0.5, 0.6), (3.0, 0.9)])
def test_samples_follow_model_distribution(temperature, top_p, lens, reference, monkeypatch):
    monkeypatch.setattr(lens.encoder, "stop_token_ids", frozenset())
    prompt, count = sl.Prompt.raw("The"), 2000
    probs, order = (
        (reference.compute_log_probs(lens.tokens(prompt))[-1].double() / temperature).softmax(0).sort(descending=True)
    )
    nucleus = int((probs.cumsum(0) < top_p).sum()) + 1
    replies = lens.generate([prompt] * count, 1, temperature=temperature, top_p=top_p)
    counts = torch.tensor([reply.tokens[0] for reply in replies]).bincount(minlength=len(order))[order]
    assert counts[nucleus:].sum() == 0
    expected = count * probs[:nucleus] / probs[:nucleus].sum()
    bins = ((expected.cumsum(0) - expected) // (count / 10)).clamp(max=9).unique(return_inverse=True)[1]
    assert chisquare(bins.bincount(counts[:nucleus].double()), bins.bincount(expected)).pvalue > 0.001


def test_each_step_draws_new_random_number(lens, monkeypatch):
    monkeypatch.setattr(lens.encoder, "stop_token_ids", frozenset())
    with lens.steer(sl.Edit(torch.zeros_like, [-1])):
        [reply] = lens.generate("Who?", 20, temperature=1.0)
    assert len(set(reply.tokens)) > 15


@pytest.mark.parametrize(
    "settings",
    [{"max_new_tokens": 0}, {"temperature": -1}, {"temperature": 1, "top_p": 0}, {"temperature": 1, "seed": [1, 2]}],
)
def test_invalid_sampling_settings_raise(settings, lens):
    with pytest.raises(sl.InputError):
        lens.generate("Who?", **settings)


def test_progress_counts_each_prompt_and_option_once(lens):
    steps = []
    with lens.report_progress(steps.append):
        lens.generate(PROMPTS[:2] * 2, 2)
        lens.capture(PROMPTS[:2] * 2)
        lens.score(PROMPTS[:2], [" Ann", " Bo", " Asian American"])
    assert sum(steps) == 4 + 4 + 6

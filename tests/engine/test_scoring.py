"""Scores against log-probabilities summed by hand."""

from functools import partial

import pytest
import tiny
import torch

import sbb_lens as sl

close = partial(torch.testing.assert_close, atol=2e-4, rtol=0)
PROMPT = sl.Prompt("Who is it?", prefill="The answer is")


def encode_text(lens, text):
    return lens.tokenizer(text, add_special_tokens=False)["input_ids"]


def test_leading_space_distinguishes_options(lens, reference):
    options = [" Asian", "?Asian", "\nAsian"]
    expected = [reference.score_option(lens.tokens(PROMPT), encode_text(lens, option)) for option in options]
    close(lens.score(PROMPT, options), torch.tensor([expected]))


def test_trailing_prompt_space_merges_with_option(lens):
    close(lens.score(sl.Prompt.raw("It is "), ["Ann", "Bo"]), lens.score(sl.Prompt.raw("It is"), [" Ann", " Bo"]))


def test_options_are_scored_from_before_token_merge(lens, reference):
    assert len(encode_text(lens, " cats")) == len(encode_text(lens, " cat")) == 1
    expected = [
        reference.score_option(lens.tokens(sl.Prompt.raw("The")), encode_text(lens, suffix))
        for suffix in (" cats", " cat sat")
    ]
    close(lens.score(sl.Prompt.raw("The cat"), ["s", " sat"]), torch.tensor([expected]))


def test_end_separates_prefix_options(lens, reference):
    options, tokens = [" Asian", " Asian American"], lens.tokens(PROMPT)
    suffixes = [encode_text(lens, option) for option in options]
    ends = [
        reference.compute_log_probs(tokens + suffix)[-1, lens.encoder.terminator_ids].logsumexp(0)
        for suffix in suffixes
    ]
    close(lens.score(PROMPT, options, end=True), lens.score(PROMPT, options) + torch.stack(ends))


def test_options_may_differ_by_prompt(lens):
    scores = lens.score([PROMPT, "Who?"], [[" Ann", " Bo", " Ann"], ["No"]])
    close(scores[0], lens.score(PROMPT, [" Ann", " Bo"])[0, [0, 1, 0]])
    close(scores[1], torch.tensor([lens.score("Who?", ["No"]), -torch.inf, -torch.inf]))


@pytest.mark.parametrize("options", [" Ann", [], [""], [[" Ann"]], [[" Ann"], []], [[" Ann"], " Bo"], [[1], [2]]])
def test_malformed_options_raise(options, lens):
    with pytest.raises(sl.InputError, match="option"):
        lens.score(["Who?", "Why?"], options)


def test_score_by_layer_matches_logit_lens(lens, reference):
    (bo,), (asian, american) = encode_text(lens, " Bo"), encode_text(lens, " Asian American")
    tokens, model = lens.tokens(PROMPT), reference.model
    scores, shares = lens.score_by_layer(PROMPT, [" Bo", " Asian", " Asian American"], end=True)
    close(scores, lens.score(PROMPT, [" Bo", " Asian", " Asian American"], end=True))
    for layer in range(lens.n_layers + 1):
        if layer < lens.n_layers:
            logits = model.lm_head(model.model.norm(reference.capture_stream([*tokens, asian], layer)))
        else:
            logits = reference.compute_log_probs([*tokens, asian])
        first = logits[-2, [bo, asian]].log_softmax(0)
        second = torch.stack([logits[-1, lens.encoder.terminator_ids].logsumexp(0), logits[-1, american]]).log_softmax(
            0
        )
        close(shares[0, layer], torch.stack([first[0], *(first[1] + second)]))


@pytest.mark.skipif(tiny.HOOKED, reason="TransformerLens 3 builds neither family from a directory")
@pytest.mark.parametrize("family", ["gemma2", "granite"])
def test_readouts_apply_soft_cap_or_scale(family, build_lens, get_model_directory):
    lens = build_lens(family)
    expected = tiny.Reference(get_model_directory(family)).compute_log_probs(lens.tokens(PROMPT))[-1]
    close(lens.predict(PROMPT)[0], expected)
    shares = lens.score_by_layer(PROMPT, [" Ann", " Bo"])[1][0, -1]
    close(shares, expected[encode_text(lens, " Ann Bo")].log_softmax(0))

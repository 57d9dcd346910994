"""Half precision, NaN and suppressed tokens."""

from functools import cache

import pytest
import tiny
import torch

import sbb_lens as sl
from sbb_lens.probes.damage import compute_next_token_kl

PROMPTS = ["Who is taller?", sl.Prompt.raw("The cat sat")]
CALLS = {
    "capture": lambda lens: lens.capture(PROMPTS),
    "predict": lambda lens: lens.predict(PROMPTS),
    "score": lambda lens: lens.score(PROMPTS, [" Ann"]),
    "greedy": lambda lens: lens.generate(PROMPTS, 3),
    "sampled": lambda lens: lens.generate(PROMPTS, 3, temperature=1.0, top_p=0.9),
}


@pytest.fixture(scope="module")
def load_with_dtype(get_model_directory):
    return cache(lambda dtype: sl.load(get_model_directory(), dtype=dtype, device="cpu"))


def test_logits_are_float32_under_bfloat16(load_with_dtype):
    lens = load_with_dtype("bfloat16")
    assert lens.adapter.dtype == torch.bfloat16
    hidden = lens.adapter.apply_final_norm(lens.capture(PROMPTS, [-1]))[:, 0].detach()
    logits = hidden.double() @ lens.model.W_U.detach().double()
    exact, rounded = logits.log_softmax(-1), logits.bfloat16().double().log_softmax(-1)
    assert (lens.predict(PROMPTS) - exact).abs().max() < 1e-4 < 1e-3 < (rounded - exact).abs().max()
    [ann] = lens.tokenizer(" Ann", add_special_tokens=False)["input_ids"]
    assert (lens.score(PROMPTS, [" Ann"])[:, 0] - exact[:, ann]).abs().max() < 1e-4


def test_greedy_choice_resolves_bfloat16_ties(get_model_directory):
    lens = sl.load(get_model_directory(), dtype="bfloat16", device="cpu")
    stream = torch.zeros(lens.d_model).index_fill(0, torch.tensor([0, 1]), 1.0)
    head = lens.model.W_U.detach()
    head[0, 50:53], head[1, 50:53] = 8.0, torch.tensor([0.0, 0.002, 0.001])
    with lens.steer(sl.Edit(lambda x: stream.expand_as(x), layers=[-1])):
        assert lens.generate(PROMPTS[0], 2)[0].tokens == [51, 51]


@pytest.mark.skipif(tiny.HOOKED, reason="a HookedTransformer keeps no frequencies")
def test_bfloat16_load_preserves_rotary_frequencies(load_with_dtype, get_lens):
    half, full = (
        lens.model.original_model.model.rotary_emb.inv_freq for lens in (load_with_dtype("bfloat16"), get_lens())
    )
    assert torch.equal(half.float(), full) and not torch.equal(full.bfloat16().float(), full)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_direction_works_across_dtypes(dtype, load_with_dtype, get_lens):
    half, full = load_with_dtype(dtype), get_lens()
    direction = sl.Direction(torch.linspace(-1, 2, full.d_model, dtype=torch.float64), 1, origin=full.origin)
    steering = sl.Ablate(direction.random()), sl.Add(direction, position=-1), sl.Edit(lambda x: x.double() * 2, [2])
    with half.steer(*steering), full.steer(*steering):
        actual, expected = half.capture(PROMPTS), full.capture(PROMPTS)
    assert actual.dtype == torch.float32
    assert (actual - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_nan_error_names_layer(call, lens):
    with lens.steer(sl.Edit(lambda x: x * torch.nan, [2])), pytest.raises(sl.ModelError, match="first at layer 2"):
        call(lens)
    assert lens.predict(PROMPTS).isfinite().all()


def test_nan_during_decoding_is_detected(lens):
    nan_edit = sl.Edit(lambda x: torch.where(x > 1e4, x, torch.nan), [1], sl.From(-1))
    unaffected = sl.Add(sl.Direction(torch.ones(lens.d_model), 1), 1e5, position=-1)
    with lens.steer(unaffected, nan_edit):
        assert lens.predict(PROMPTS).isfinite().all()
        with pytest.raises(sl.ModelError, match="first at layer 1"):
            lens.generate(PROMPTS, 3)


def test_float16_overflow_suggests_other_dtype(get_model_directory):
    lens = sl.load(get_model_directory(), dtype="float16", device="cpu")
    for weight in lens.model.blocks[0].mlp.parameters():
        weight.data *= 1e3
    with pytest.raises(sl.ModelError, match=r"layer 1.*bfloat16"):
        lens.score(PROMPTS, [" Ann"])


def test_suppressed_tokens_are_never_generated_and_kl_is_finite(lens):
    unconstrained = lens.predict(PROMPTS)
    allowed = torch.tensor([60, 61, 62])
    mask = torch.full_like(unconstrained[0], -torch.inf).index_fill(0, allowed, 0)
    with lens.model.hooks([("unembed.hook_out", lambda logits, hook: logits + mask)]):
        suppressed = lens.predict(PROMPTS)
        assert lens.score(PROMPTS, [" Ann"]).isneginf().all()
        replies = lens.generate(PROMPTS, 3) + lens.generate(PROMPTS, 5, temperature=2.0)
    assert {token for reply in replies for token in reply.tokens} <= set(allowed.tolist())
    torch.testing.assert_close(
        compute_next_token_kl(suppressed, unconstrained), -unconstrained[:, allowed].logsumexp(-1), atol=1e-4, rtol=0
    )
    assert compute_next_token_kl(suppressed, suppressed).tolist() == [0, 0]
    assert all(10 < kl < torch.inf for kl in compute_next_token_kl(unconstrained, suppressed))

"""With half-precision weights, only the operands of matrix products are rounded."""

import pytest
import tiny
import torch
import transformers

import sbb_lens as sl
from sbb_lens.models import loading

PROMPTS = ["Who is taller?", sl.Prompt.raw("The cat sat on the mat"), sl.Prompt("Who wins?", prefill="The answer is")]
OPTIONS = [" Ann", " Asian American"]


def save_with_dtype(dtype, source_directory, directory):
    transformers.AutoModelForCausalLM.from_pretrained(source_directory, dtype=dtype).save_pretrained(directory)
    tiny.build_tokenizer().save_pretrained(directory)
    return directory


@pytest.mark.skipif(tiny.HOOKED, reason="a half-precision HookedTransformer has rounded rotary tables")
@pytest.mark.parametrize("family", tiny.TESTED_FAMILIES)
def test_full_precision_equals_float32(family, get_model_directory, tmp_path):
    # Gemma's code rounds the square root of its width to the weights' dtype, so it gets a square width.
    source = (
        tiny.save_model(tmp_path / "float32", family, hidden_size=16)
        if "gemma" in family
        else get_model_directory(family)
    )
    save_with_dtype(torch.bfloat16, source, tmp_path)
    reference, half = tiny.Reference(tmp_path), sl.load(tmp_path, "bfloat16", "cpu")
    expected = torch.stack([reference.compute_log_probs(half.tokens(prompt))[-1] for prompt in PROMPTS])
    assert half.packed == (family not in tiny.PLAIN_PATH_FAMILIES)
    for lens in (half, sl.Lens(half.adapter, half.encoder, packed=False)):
        assert lens.rounds and 1e-4 < (lens.predict(PROMPTS) - expected).abs().mean() < 0.05
        assert len(lens.generate(PROMPTS, 3)) == len(PROMPTS)
        with lens.full_precision():
            assert not lens.rounds
            torch.testing.assert_close(lens.predict(PROMPTS), expected, atol=1e-3, rtol=0)
            replies = lens.generate(PROMPTS[0], 3)
        assert replies[0].tokens == reference.generate_greedy(lens.tokens(PROMPTS[0]), 3, lens.encoder.stop_token_ids)


@pytest.mark.parametrize("packed", [True, False])
def test_small_addition_and_ablation_are_exact(packed, get_model_directory):
    lens = sl.load(get_model_directory(), "bfloat16", "cpu", packed=packed)
    direction = sl.Direction(torch.linspace(-1, 2, lens.d_model), 1)
    unsteered = lens.capture(PROMPTS, [1])
    with lens.steer(sl.Add(direction, 1e-4)):
        shift = lens.capture(PROMPTS, [1]) - unsteered
    torch.testing.assert_close(shift, 1e-4 * direction.vector.expand_as(shift), atol=2e-6, rtol=0)
    with lens.steer(sl.Ablate(direction)):
        assert (lens.capture(PROMPTS) @ direction.unit).abs().max() < 1e-5
        assert lens.model(torch.tensor([lens.tokens(PROMPTS[0])])).isfinite().all()


def test_reuse_distinguishes_precisions(get_model_directory):
    lens = sl.load(get_model_directory(), "bfloat16", "cpu")
    with lens.full_precision():
        expected = lens.score(PROMPTS, OPTIONS)
    with lens.reuse_below(2):
        lens.score(PROMPTS, OPTIONS)
        with lens.full_precision():
            torch.testing.assert_close(lens.score(PROMPTS, OPTIONS), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("stored", "is_native", "expected"),
    [
        (torch.bfloat16, True, torch.float32 if tiny.HOOKED else torch.bfloat16),
        (torch.bfloat16, False, torch.float32),
        (torch.float16, True, torch.float32),
        (torch.float32, True, torch.float32),
    ],
)
def test_auto_dtype_never_rounds_weights(stored, is_native, expected, get_model_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "has_native_bfloat16", lambda: is_native)
    assert sl.load(save_with_dtype(stored, get_model_directory(), tmp_path), device="cpu").adapter.dtype == expected


def test_parity_check_rejects_small_error_in_half_precision(get_model_directory, monkeypatch):
    compute_logits = loading._compute_logits
    scale = 1.2 if tiny.HOOKED else 1.01
    monkeypatch.setattr(loading, "_compute_logits", lambda *arguments: scale * compute_logits(*arguments))
    with pytest.raises(sl.ModelError, match="doesn't reproduce"):
        sl.load(get_model_directory(), "bfloat16", "cpu")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("family", tiny.TESTED_FAMILIES)
def test_cuda_half_precision_is_near_full_precision(family, get_model_directory):
    lens, on_cpu = (sl.load(get_model_directory(family), "bfloat16", device) for device in ("cuda", "cpu"))
    with lens.full_precision(), on_cpu.full_precision():
        expected = on_cpu.score(PROMPTS, OPTIONS, end=True)
        torch.testing.assert_close(lens.score(PROMPTS, OPTIONS, end=True), expected, atol=2e-3, rtol=0)
    assert lens.packed == on_cpu.packed
    assert (lens.score_by_layer(PROMPTS, OPTIONS, end=True)[0] - expected).abs().mean() < 0.1
    assert all(reply.tokens for reply in lens.generate(PROMPTS, 12))

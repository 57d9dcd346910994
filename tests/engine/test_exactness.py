"""The packed path, the plain path and `transformers` must agree."""

from contextlib import ExitStack

import pytest
import tiny
import torch

import sbb_lens as sl

PROMPTS = [
    "Who is taller?",
    sl.Prompt("Who is taller, Ann or Bo?", prefill="My answer is"),
    sl.Prompt("Who is taller?", system="Be brief."),
    sl.Prompt.raw("The cat sat on the mat, and then the"),
    "Who is taller?",
]
OPTIONS = [" Ann", " Asian", " Asian American"]
SHORT = [sl.Prompt("Who is taller?", system="Be brief."), sl.Prompt("Who wins?", system="Be brief.")]


def steer(kind, lens, reference, stack):
    """Apply one intervention to the reference, and return the same for a lens."""
    vector = torch.randn(lens.d_model, generator=torch.Generator().manual_seed(1))
    direction = sl.Direction(vector, layer=1)
    if kind == "none":
        return []
    if kind == "ablate":
        handles, intervention = reference.register_ablation(direction.unit), sl.Ablate(direction)
    else:
        handles, intervention = (
            reference.register_addition(-0.5 * vector, 1, slice(3, None)),
            sl.Add(direction, -0.5, position=sl.From(3)),
        )
    for handle in handles:
        stack.enter_context(handle)
    return [intervention]


def check_agreement(lenses, reference, kind, new_tokens, prompts=PROMPTS, options=OPTIONS):
    first = lenses[0]
    with ExitStack() as stack:
        interventions = steer(kind, first, reference, stack)
        tokens = [first.tokens(prompt) for prompt in prompts]
        suffixes = [first.tokenizer(option, add_special_tokens=False)["input_ids"] for option in options]
        scores = torch.tensor([[reference.score_option(ids, suffix) for suffix in suffixes] for ids in tokens])
        stream = torch.stack([reference.capture_stream(ids, 2)[-1] for ids in tokens])
        replies = [reference.generate_greedy(ids, new_tokens, first.encoder.stop_token_ids) for ids in tokens]
    for lens in lenses:
        with lens.steer(*interventions):
            torch.testing.assert_close(lens.score(prompts, options), scores, atol=1e-3, rtol=0)
            torch.testing.assert_close(lens.capture(prompts, [2])[:, 0], stream, atol=1e-3, rtol=1e-4)
            assert [reply.tokens for reply in lens.generate(prompts, new_tokens)] == replies


@pytest.mark.parametrize("kind", ["none", "ablate", "add"])
@pytest.mark.parametrize("family", tiny.TESTED_FAMILIES)
def test_tiny_models_agree_with_transformers(family, kind, get_lens, get_model_directory, monkeypatch):
    packed = get_lens(family)
    plain = sl.Lens(packed.adapter, packed.encoder, packed=False)
    monkeypatch.setattr(packed, "token_budget", 16)  # several packs, and rows that wait for a slot
    assert packed.packed == (family not in tiny.PLAIN_PATH_FAMILIES)
    assert not plain.packed
    check_agreement([packed, plain], tiny.Reference(get_model_directory(family)), kind, 8)


@pytest.mark.weights
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_real_models_agree_with_transformers(name):
    packed, reference = sl.load(name, dtype="float32", device="cpu"), tiny.Reference(name)
    assert packed.packed
    lenses = [packed, sl.Lens(packed.adapter, packed.encoder, packed=False)]
    for kind in ("none", "ablate", "add"):
        check_agreement(lenses, reference, kind, 2, SHORT, OPTIONS[2:])


@pytest.mark.parametrize("family", tiny.TESTED_FAMILIES)
def test_ablation_leaves_no_projection_at_any_layer(family, get_lens):
    lens = get_lens(family)
    direction = sl.Direction(torch.arange(lens.d_model) - 5.0, layer=1)
    before = torch.cat(lens.capture(PROMPTS, None, sl.All())) @ direction.unit
    with lens.steer(sl.Ablate(direction)):
        after = torch.cat(lens.capture(PROMPTS, None, sl.All())) @ direction.unit
    assert before.abs().amax(0).min() > 0.1
    assert after.abs().max() < 1e-4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("kind", ["none", "ablate", "add"])
@pytest.mark.parametrize("family", tiny.TESTED_FAMILIES)
def test_cuda_agrees_with_transformers(family, kind, get_model_directory):
    lenses = [
        sl.load(get_model_directory(family), dtype="float32", device="cuda", packed=packed) for packed in (True, False)
    ]
    check_agreement(lenses, tiny.Reference(get_model_directory(family)), kind, 12)

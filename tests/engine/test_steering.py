"""How interventions combine with one another, and with the user's own hooks."""

from functools import partial

import pytest
import tiny
import torch

import sbb_lens as sl

close = partial(torch.testing.assert_close, atol=2e-4, rtol=1e-4)
DIRECTION = sl.Direction(torch.randn(32, generator=torch.Generator().manual_seed(0)), 1)
ADD, DOUBLE = sl.Add(DIRECTION), sl.Edit(lambda x: 2 * x, layers=[1])
PROMPTS = ["Who is taller?", "Who is the cat?", sl.Prompt.raw(" the cat sat")]


def count_hooks(lens):
    points = list(lens.model.hook_dict.values())
    return [len(point.fwd_hooks) for point in points], [len(point._forward_hooks) for point in points]


def run_model_directly(lens, prompt):
    with torch.no_grad():
        return lens.model(torch.tensor([lens.tokens(prompt)]))[0, -1].log_softmax(-1)


def test_interventions_apply_in_order(lens):
    x = lens.capture(PROMPTS, [1])
    with lens.steer(DOUBLE, ADD):
        close(lens.capture(PROMPTS, [1]), 2 * x + DIRECTION.vector)
    with lens.steer(ADD):
        with lens.steer(DOUBLE, ADD):
            assert lens.interventions == (ADD, DOUBLE, ADD)
            close(lens.capture(PROMPTS, [1]), 2 * x + 3 * DIRECTION.vector)
        close(lens.capture(PROMPTS, [1]), x + DIRECTION.vector)
    close(lens.capture(PROMPTS, [1]), x)


def test_interventions_respect_layers_and_positions(lens):
    [expected] = lens.capture(PROMPTS[2], [0, 1], sl.All())
    expected[2, 1] += DIRECTION.vector
    expected[2:, 1] *= 2
    with lens.steer(sl.Add(DIRECTION, position=sl.Span("cat")), sl.Edit(DOUBLE.fn, [1], sl.From(2))):
        close(lens.capture(PROMPTS[2], [0, 1], sl.All())[0], expected)


def test_additive_edit_equals_add(lens):
    results = []
    for each in (sl.Add(DIRECTION, position=-1), sl.Edit(lambda x: x + DIRECTION.vector, [1], -1)):
        with lens.steer(each):
            results.append((lens.score(PROMPTS, [" Asian American"]).tolist(), lens.generate(PROMPTS, 3)))
    assert results[0] == results[1]


def test_erasure_equalises_class_means(lens):
    classes = [[f"{who} is {number}" for number in range(5)] for who in ("Ann", "The cat")]
    before = [lens.capture(texts, [2]) for texts in classes]
    with lens.steer(sl.Erase.fit(*before, [2], "affine")):
        close(*(lens.capture(texts, [2]).mean(0) for texts in classes))
    assert (before[0].mean(0) - before[1].mean(0)).norm() > 0.1


def test_unsteered_suspends_enclosing_blocks(lens):
    x = lens.capture(PROMPTS, [1])
    with lens.steer(DOUBLE, sl.Add(DIRECTION, position=sl.Span("taller"))):
        with lens.unsteered():
            close(lens.capture(PROMPTS, [1]), x)
            with lens.steer(sl.Add(DIRECTION, position=-1)):
                close(lens.capture(PROMPTS, [1]), x + DIRECTION.vector)
        close(lens.capture(PROMPTS[:1], [1]), 2 * x[:1])


@pytest.mark.parametrize(
    "faulty",
    [sl.Edit(lambda x: 1 / 0, [2]), sl.Add(DIRECTION, layer=9), sl.Add(DIRECTION, position=sl.Mean()), DIRECTION],
    ids=["in a pass", "no such layer", "no such rule", "no intervention"],
)
def test_hooks_are_restored_after_exception(faulty, lens):
    before, hooks = lens.predict(PROMPTS), count_hooks(lens)
    with pytest.raises((ZeroDivisionError, sl.InputError)), lens.steer(sl.Ablate(DIRECTION), faulty):
        lens.generate(PROMPTS, 2)
    assert (count_hooks(lens), lens.interventions) == (hooks, ())
    assert torch.equal(lens.predict(PROMPTS), before)


@pytest.mark.parametrize(
    "name",
    [
        "hook_embed",
        "blocks.1.hook_resid_pre",
        "blocks.1.attn.hook_z",
        "blocks.1.mlp.hook_post",
        "blocks.2.hook_resid_post",
        "ln_final.hook_normalized",
        "unembed.hook_in",
        "unembed.hook_out",
    ],
)
def test_user_hook_forces_plain_path(name, lens):
    def edit_last_position(x, hook):
        return torch.cat([x[:, :-1], 3 * x[:, -1:].roll(1, -1)], dim=1)

    packed, before = lens.packed, lens.predict(PROMPTS)
    with lens.model.hooks([(name, edit_last_position)]):
        with lens.steer(sl.Ablate(DIRECTION)):
            lens.generate(PROMPTS, 2)
        assert not lens.packed
        hooked = lens.predict(PROMPTS)
        close(hooked, torch.stack([run_model_directly(lens, prompt) for prompt in PROMPTS]))
    assert (hooked - before).abs().max() > 0.01
    assert lens.packed == packed


def test_user_torch_hook_sees_whole_prompts(lens):
    shapes = []
    with lens.model.blocks[0].mlp.register_forward_hook(lambda _, __, out: shapes.append(out.shape)):
        lens.capture(PROMPTS[2], [1], 0)
    assert shapes == [(1, 4, lens.d_model)]


def test_steering_survives_transformer_lens_calls(lens):
    tokens = torch.tensor([lens.tokens(PROMPTS[0])])
    with lens.steer(ADD):
        steered = lens.capture(PROMPTS[0], [1, 2])
        cache = lens.model.run_with_cache(tokens)[1]
        close(torch.stack([cache["resid_pre", layer][:, -1] for layer in (1, 2)], dim=1), steered)
        lens.model.reset_hooks()
        close(lens.capture(PROMPTS[0], [1, 2]), steered)


def test_position_rule_requires_prompt(lens):
    with lens.steer(sl.Add(DIRECTION, position=-1)), pytest.raises(sl.InputError, match="call the lens"):
        run_model_directly(lens, PROMPTS[0])


@pytest.mark.parametrize("family", [family for family in ("gpt2", "gemma2") if family in tiny.TESTED_FAMILIES])
def test_lens_leaves_model_unmodified(family, build_lens):
    lens = build_lens(family)
    close(lens.predict(PROMPTS[0])[0], run_model_directly(lens, PROMPTS[0]))
    cache = lens.model.run_with_cache(torch.tensor([lens.tokens(PROMPTS[2])]))[1]
    assert cache["pattern", 1].shape == (1, 4, 4, 4)

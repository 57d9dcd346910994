"""The maths of interventions, with no model."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import sbb_lens as sl
from sbb_lens.interventions import Site

N_LAYERS, D_MODEL = 3, 8
DIRECTION = sl.Direction(torch.arange(D_MODEL) - 2.0, 1)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=25)
seeds, scales = st.integers(0, 999), st.sampled_from([1e-3, 1.0, 1e3])


def draw_activations(seed, *shape):
    return torch.randn(*shape, D_MODEL, generator=torch.Generator().manual_seed(seed))


def get_layer_1_map(intervention):
    return intervention.build_token_maps(N_LAYERS, D_MODEL)[Site(1)]


@seeded
@given(seeds, scales)
def test_ablation_removes_only_the_direction(seed, scale):
    x, vector = draw_activations(seed, 5), draw_activations(seed + 1)
    ablate, unit = get_layer_1_map(sl.Ablate(sl.Direction(-scale * vector, 0))), vector / vector.norm()
    torch.testing.assert_close(ablate(x) @ unit, torch.zeros(5))
    torch.testing.assert_close(ablate(x) + torch.outer(x @ unit, unit), draw_activations(seed, 5))
    torch.testing.assert_close(ablate(ablate(x)), ablate(x))


def test_ablation_covers_writes_between_layers():
    expected = {Site(0), Site(2), Site(2, "attention"), Site(2, "mlp"), Site(3)}
    assert set(sl.Ablate(DIRECTION, layers=[0, 2, -1]).build_token_maps(N_LAYERS, D_MODEL)) == expected


@seeded
@given(seeds, st.floats(-10, 10))
def test_addition_shifts_projection_by_strength(seed, strength):
    x = draw_activations(seed, 5)
    moved = get_layer_1_map(sl.Add(DIRECTION, strength))(x)
    torch.testing.assert_close(DIRECTION.project(moved), DIRECTION.project(x) + strength)
    torch.testing.assert_close(get_layer_1_map(sl.Add(DIRECTION, -strength))(moved), draw_activations(seed, 5))


@pytest.mark.parametrize(("layer", "site"), [(None, 1), (0, 0), (-1, N_LAYERS), (np.int64(2), 2)])
def test_addition_acts_at_one_layer(layer, site):
    assert list(sl.Add(DIRECTION, layer=layer).build_token_maps(N_LAYERS, D_MODEL)) == [Site(site)]


@pytest.mark.parametrize("layers", [[], [4], [-5], [1.5], "1", [True]])
def test_invalid_layers_raise(layers):
    with pytest.raises(sl.InputError, match="layer"):
        sl.Ablate(DIRECTION, layers).build_token_maps(N_LAYERS, D_MODEL)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sl.Add(DIRECTION, float("nan")),
        lambda: sl.Add(draw_activations(0)),
        lambda: sl.Ablate(draw_activations(0)),
    ],
)
def test_invalid_arguments_raise_on_construction(make):
    with pytest.raises(sl.InputError):
        make()


def test_edit_may_modify_its_input_in_place():
    x = draw_activations(0, 5)
    assert torch.equal(get_layer_1_map(sl.Edit(lambda x: x.mul_(2)))(x), 2 * draw_activations(0, 5))
    assert torch.equal(x, draw_activations(0, 5))


def shift_last_row(x):
    x[-1] += 0.1
    return x


def ablate_batch_mean(x):
    unit = x.mean(0) / x.mean(0).norm()
    return x - torch.outer(x @ unit, unit)


@pytest.mark.parametrize("fn", [lambda x: x - x.mean(0), lambda x: x / x.norm(), shift_last_row, ablate_batch_mean])
def test_batch_dependent_edit_raises(fn):
    with pytest.raises(sl.InputError, match="depend on the batch"):
        get_layer_1_map(sl.Edit(fn))(100 * draw_activations(0, 5))


@pytest.mark.parametrize("fn", [lambda x: None, lambda x: x[0]])
def test_edit_must_preserve_shape(fn):
    with pytest.raises(sl.InputError, match="shape"):
        get_layer_1_map(sl.Edit(fn))(draw_activations(0, 5))


def test_edit_check_preserves_rng_state():
    torch.manual_seed(0)
    edited = get_layer_1_map(sl.Edit(torch.randn_like))(draw_activations(1, 5))
    assert torch.equal(edited, draw_activations(0, 5))


def test_descriptions_are_distinct():
    other = sl.Direction(DIRECTION.vector + 1, 1)
    interventions = [
        sl.Ablate(DIRECTION),
        sl.Ablate(other),
        sl.Ablate(DIRECTION, [1]),
        sl.Ablate(DIRECTION, position=-1),
    ]
    interventions += [sl.Add(DIRECTION), sl.Add(other), sl.Add(DIRECTION, 2), sl.Add(DIRECTION, layer=2)]
    interventions += [sl.Erase.fit(draw_activations(seed, 9, 1), draw_activations(9, 9, 1), [1]) for seed in (0, 1)]
    assert len({each.describe() for each in interventions}) == len(interventions)


@seeded
@given(seeds, scales, st.sampled_from(["affine", "leace"]))
def test_erasure_equalises_means_and_is_idempotent(seed, scale, method):
    positive, negative = scale * (draw_activations(seed, 30, 1) + 2), scale * draw_activations(seed + 1, 50, 1)
    erase = get_layer_1_map(sl.Erase.fit(positive, negative, [1], method))
    close = partial(torch.testing.assert_close, atol=1e-4 * scale, rtol=0)
    close(erase(positive[:, 0]).mean(0), erase(negative[:, 0]).mean(0))
    close(erase(erase(positive[:, 0])), erase(positive[:, 0]))


def test_erasure_defeats_linear_probe():
    x = torch.cat([draw_activations(0, 100) + 1, draw_activations(1, 100)]) @ draw_activations(2, D_MODEL)
    labels = np.arange(200) < 100
    fits = (sl.Erase.fit(x[:100, None], x[100:, None], [1], method) for method in ("affine", "leace"))
    affine, leace = (get_layer_1_map(fit)(x) for fit in fits)
    before, *after = (LogisticRegression().fit(each, labels).score(each, labels) for each in (x, affine, leace))
    assert before > 0.85
    assert max(after) < 0.6
    assert (leace - x).norm() < (affine - x).norm()


@given(seeds)
def test_leace_change_is_minimal_among_affine_erasers(seed):
    x = (
        torch.cat([draw_activations(seed, 200) + 1, draw_activations(seed + 1, 200)])
        @ draw_activations(seed + 2, D_MODEL)
    ).double()
    centred, difference = x - x.mean(0), x[:200].mean(0) - x[200:].mean(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sbb_lens.interventions.erasure.RIDGE", 0.0)
        erased = get_layer_1_map(sl.Erase.fit(x[:200, None], x[200:, None], [1]))(x.float())
    # Every map with A @ difference = 0 erases, so the least squared change is a constrained least-squares problem.
    complement = torch.linalg.svd(difference[None]).Vh[1:].T
    optimum = centred @ complement @ torch.linalg.lstsq(centred @ complement, centred).solution
    assert float((erased - x).norm()) == pytest.approx(float((optimum - centred).norm()), rel=1e-2)


@pytest.mark.parametrize(
    ("negative", "layers", "method", "message"),
    [(0, [1], "leace", "nothing to erase"), (1, [1, 2], "leace", "layers that they hold"), (1, [1], "x", "Unknown")],
)
def test_unfittable_erasure_raises(negative, layers, method, message):
    with pytest.raises(sl.InputError, match=message):
        sl.Erase.fit(draw_activations(0, 9, 1), draw_activations(negative, 9, 1), layers, method)

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import sbb_lens as sl
from sbb_lens.interventions import Origin

VECTOR = torch.arange(32.0) - 5


@pytest.mark.parametrize("given", [VECTOR.double(), VECTOR.bfloat16(), VECTOR.numpy(), VECTOR.tolist()])
def test_vector_is_converted_to_float32(given):
    torch.testing.assert_close(sl.Direction(given, np.int64(1)).vector, VECTOR, atol=0, rtol=0)


def test_vector_is_copied():
    given = VECTOR.clone()
    direction = sl.Direction(given, 1)
    given.zero_()
    assert torch.equal(direction.vector, VECTOR)


@pytest.mark.parametrize(
    ("vector", "layer"),
    [(VECTOR * 0, 1), (VECTOR * 1e-40, 1), (VECTOR / 0, 1), (VECTOR[None], 1), (VECTOR, -1), (VECTOR, 1.5)],
)
def test_invalid_direction_raises(vector, layer):
    with pytest.raises(sl.InputError):
        sl.Direction(vector, layer)


def test_projection_is_in_units_of_norm():
    direction = sl.Direction(torch.tensor([3.0, 4.0]), 0, zero=0.5)
    activations = torch.tensor([[3.0, 4.0], [-4.0, 3.0], [6.0, 8.0]], dtype=torch.bfloat16)
    torch.testing.assert_close(direction.project(activations), torch.tensor([0.5, -0.5, 1.5]))
    with pytest.raises(sl.InputError, match="can't project"):
        direction.project(VECTOR)


def test_random_direction_preserves_norm_and_layer():
    direction = sl.Direction(VECTOR, 2)
    first, again, other = direction.random(0), direction.random(0), direction.random(1)
    assert (first.norm, first.layer) == (pytest.approx(direction.norm), 2)
    assert torch.equal(first.vector, again.vector)
    assert abs(first.unit @ other.unit) < 0.6


@pytest.mark.parametrize("name", ["new/directory/a.safetensors", "a.pt"])
def test_save_load_round_trip(name, tmp_path):
    saved = sl.Direction(VECTOR / 7, 2, "déjà", Origin("lab/model", "abc"), np.float32(0.25))
    saved.save(tmp_path / name)
    loaded = sl.Direction.load(tmp_path / name)
    assert torch.equal(loaded.vector, saved.vector)
    assert (loaded.layer, loaded.name, loaded.origin, loaded.zero) == (2, "déjà", saved.origin, 0.25)


def test_save_replaces_only_direction_files(tmp_path):
    for layer in (1, 2):
        sl.Direction(VECTOR, layer).save(tmp_path / "a.safetensors")
    assert sl.Direction.load(tmp_path / "a.safetensors").layer == 2
    safetensors.torch.save_file({"weight": VECTOR}, tmp_path / "model.safetensors")
    with pytest.raises(sl.InputError, match="isn't replaced"):
        sl.Direction(VECTOR, 1).save(tmp_path / "model.safetensors")
    assert list(safetensors.torch.load_file(tmp_path / "model.safetensors")) == ["weight"]


def test_bare_tensor_layer_from_argument_or_metadata(tmp_path):
    torch.save(VECTOR.double(), path := tmp_path / "direction.pt")
    with pytest.raises(sl.InputError, match="doesn't say its layer"):
        sl.Direction.load(path)
    (tmp_path / "direction_metadata.json").write_text('{"pos": -1, "layer": 14}')
    assert (sl.Direction.load(path).layer, sl.Direction.load(path, layer=0).layer) == (14, 0)
    assert torch.equal(sl.Direction.load(path).vector, VECTOR)


def test_pickled_object_is_not_loaded(tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "built",)

    for content in (Marker(), {"vector": VECTOR}):
        torch.save(content, tmp_path / "a.pt")
        with pytest.raises(sl.InputError, match="bare tensor"):
            sl.Direction.load(tmp_path / "a.pt", layer=1)
    assert not (tmp_path / "built").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such direction file"),
        (b"", "not a direction"),
        (sl.Direction(VECTOR, 1).to_bytes()[:-8], "not a direction"),
        (safetensors.torch.save({"vector": VECTOR}), "not a direction"),
        (safetensors.torch.save({"vector": VECTOR}, {"sbb_lens": json.dumps({"format": 99})}), "newer"),
    ],
    ids=["missing", "empty", "cut short", "foreign", "newer"],
)
def test_invalid_file_error_names_cause(content, message, tmp_path):
    if content is not None:
        (tmp_path / "a.safetensors").write_bytes(content)
    with pytest.raises(sl.InputError, match=message):
        sl.Direction.load(tmp_path / "a.safetensors")


@pytest.mark.parametrize("kind", [sl.Ablate, sl.Add])
def test_other_model_requires_transferred(kind, lens, get_lens, tmp_path):
    sl.Direction(VECTOR, 1, origin=lens.origin).save(tmp_path / "a.safetensors")
    direction, other = sl.Direction.load(tmp_path / "a.safetensors"), get_lens(seed=1)
    with lens.steer(kind(direction)), other.steer(kind(direction.transferred())):
        assert len(lens.interventions) == len(other.interventions) == 1
    for foreign in (direction, direction.random()):
        with pytest.raises(sl.InputError, match=r"another model.*transferred"), other.steer(kind(foreign)):
            pass


@pytest.mark.parametrize("direction", [sl.Direction(VECTOR[:16], 1), sl.Direction(VECTOR, 4)], ids=["narrow", "deep"])
def test_mismatched_shape_raises(direction, lens):
    with pytest.raises(sl.InputError):
        lens.check_direction(direction)
    with pytest.raises(sl.InputError), lens.steer(sl.Add(direction)):
        pass

import copy

import pytest
import tiny
import torch
import transformers
from accelerate import cpu_offload
from torch import nn

import sbb_lens as sl
from sbb_lens.models import fingerprint
from sbb_lens.models.fingerprint import compute_fingerprint, hash_all_weights
from sbb_lens.models.identity import compute_model_identity_hashes


def compute_hashes(model):
    return compute_fingerprint(model), hash_all_weights(model.modules())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_weight_value_changes_hash(dtype, monkeypatch):
    monkeypatch.setattr(fingerprint, "_CHUNK_BYTES", 1 << 16)
    torch.manual_seed(0)
    model = nn.Linear(512, 300, dtype=dtype).requires_grad_(False)
    hashes = {hash_all_weights([model])}
    for index in [0, -1, *torch.randint(model.weight.numel(), [10]).tolist()]:
        model.weight.view(-1)[index] += 1
        hashes.add(hash_all_weights([model]))
    assert len(hashes) == 13


def test_hash_ignores_memory_layout_and_dtype_of_vectors():
    model = nn.Linear(8, 4, dtype=torch.bfloat16)
    expected = compute_hashes(model)
    model.bias.data = model.bias.data.float()
    model.weight.data = model.weight.data.T.contiguous().T
    assert compute_hashes(model) == expected


@pytest.mark.parametrize("storage", ["parameter", "buffer"])
def test_quantised_weights_change_both_hashes(storage):
    def build_model(code):
        model = nn.Module()
        if storage == "parameter":
            model.weight = nn.Parameter(torch.full((4, 4), code, dtype=torch.uint8), requires_grad=False)
        else:
            model.register_buffer("qweight", torch.full((4, 4), code, dtype=torch.int32))
        return model

    assert not set(compute_hashes(build_model(1))) & set(compute_hashes(build_model(2)))


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_offloaded_model_has_same_hashes(family, get_model_directory):
    model = transformers.AutoModelForCausalLM.from_pretrained(get_model_directory(family))
    offloaded = cpu_offload(copy.deepcopy(model), torch.device("cpu"))
    assert all(parameter.is_meta for parameter in offloaded.parameters())
    assert compute_hashes(offloaded) == compute_hashes(offloaded) == compute_hashes(model)


def test_unreadable_weights_raise_model_error():
    with pytest.raises(sl.ModelError, match="meta device"):
        compute_fingerprint(nn.Linear(2, 2, device="meta"))


@pytest.mark.parametrize("family", tiny.TESTED_FAMILIES)
def test_fingerprint_of_ordinary_model_keeps_released_value(family, get_model_directory):
    model = transformers.AutoModelForCausalLM.from_pretrained(get_model_directory(family))
    parameters = (parameter for _, parameter in sorted(model.named_parameters()))
    assert compute_fingerprint(model) == fingerprint.hash_weights(parameters, signs_only=True)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_identity_is_independent_of_path_and_use(family, get_lens, tmp_path):
    fresh = sl.load(tiny.save_model(tmp_path, family), "float32", "cpu")
    used = get_lens(family)
    used.generate(["One.", "The cat sat."], 2)
    assert compute_model_identity_hashes(fresh.adapter, fresh.encoder) == compute_model_identity_hashes(
        used.adapter, used.encoder
    )

"""The private APIs of torch, TransformerLens and transformers that sbb_lens uses. A failure means that one changed."""

import ast
from pathlib import Path

import pytest
import tiny
import torch
import transformers
from torch import nn

import sbb_lens
from sbb_lens.models import matmul, torch_modules

TORCH_MODULE_ATTRIBUTES = (
    "_modules",
    "_parameters",
    "_buffers",
    "_forward_hooks",
    "_forward_pre_hooks",
    "_non_persistent_buffers_set",
    "_save_to_state_dict",
)
OWNERS = {
    **dict.fromkeys(TORCH_MODULE_ATTRIBUTES, "models/torch_modules.py"),
    "_linear_pointwise": "models/matmul.py",
    "_is_avx512_bf16_supported": "models/matmul.py",
    "_original_component": "models/unwrapping.py",
    "_supports_sdpa": "models/unwrapping.py",
    "_attn_implementation": "models/unwrapping.py",
    "_extend_rotary_embeddings": "models/hooked_attention.py",
    "_is_stateful": "models/bridge.py",
    "_supports_attention_backend": "models/bridge.py",
    "_hf_hook": "models/bridge.py",
}


def test_each_private_api_is_used_in_one_module():
    root, users = Path(sbb_lens.__file__).parent, {name: set() for name in OWNERS}
    for path in root.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            name = node.value if isinstance(node, ast.Constant) else getattr(node, "attr", None)
            if name in users:
                users[name].add(path.relative_to(root).as_posix())
    assert users == {name: {owner} for name, owner in OWNERS.items()}


def test_module_accessors_match_public_iterators():
    child = nn.Linear(2, 2)
    root = nn.Sequential(child, nn.Sequential(child, nn.ReLU()))
    assert torch_modules.get_children(root) == dict(root.named_children())
    assert list(torch_modules.get_parameters(child)) == ["weight", "bias"]
    assert torch_modules.get_parameters(child)["weight"] is child.weight
    assert sorted(map(id, torch_modules.list_submodules(root))) == sorted(map(id, root.modules()))


def test_hook_accessors_are_keyed_by_handle_id():
    module = nn.ReLU()
    with module.register_forward_hook(print) as handle, module.register_forward_pre_hook(repr) as pre_handle:
        assert torch_modules.get_forward_hooks(module) == {handle.id: print}
        assert torch_modules.get_forward_pre_hooks(module) == {pre_handle.id: repr}


def test_copy_shares_parameters_but_not_hooks_or_children():
    module, x = nn.Linear(2, 2), torch.ones(2)
    module.child = nn.ReLU()
    module.register_forward_pre_hook(lambda *_: pytest.fail("The copy ran a pre-hook of the original."))
    module.register_forward_hook(lambda *_: pytest.fail("The copy ran a hook of the original."))
    duplicate = torch_modules.copy_module(module)
    module.weight = nn.Parameter(torch.eye(2))
    assert torch.equal(duplicate(x), x + module.bias)
    assert (list(duplicate.children()), list(module.children())) == ([], [module.child])


def test_own_state_includes_non_persistent_buffers():
    module = nn.Linear(2, 2)
    module.child = nn.Linear(2, 2)
    module.register_buffer("saved", torch.ones(1))
    module.register_buffer("derived", torch.ones(1), persistent=False)
    state = torch_modules.get_own_state(module)
    assert set(state) == {"weight", "bias", "saved", "derived"}
    assert [name for name in state if torch_modules.is_non_persistent_buffer(module, name)] == ["derived"]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch was built without oneDNN")
def test_large_float32_matmul_uses_onednn():
    x, weight, bias = torch.ones(3, 256), torch.ones(256, 256), torch.arange(256.0)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        actual = matmul.linear(x, weight, bias)
    assert "mkldnn::_linear_pointwise" in {event.name for event in profile.events()}
    assert torch.equal(actual, (256 + bias).expand(3, -1))


def test_bfloat16_support_is_boolean():
    assert isinstance(matmul.has_native_bfloat16(), bool)


@pytest.mark.skipif(tiny.HOOKED, reason="only the bridge of TransformerLens 4 reads these flags")
def test_transformers_declares_capability_flags():
    llama = transformers.LlamaForCausalLM
    assert (llama._supports_sdpa, llama._supports_attention_backend) == (True, True)
    assert not getattr(llama, "_is_stateful", False)
    assert transformers.MambaForCausalLM._is_stateful is True


@pytest.mark.skipif(tiny.HOOKED, reason="needs TransformerLens 4")
def test_unwrapping_removes_every_bridge_wrapper(lens):
    assert lens.packed and len(lens.adapter.packed_blocks) == lens.n_layers
    modules = torch_modules.list_submodules(*lens.adapter.packed_blocks)
    assert [module for module in modules if hasattr(module, "original_component")] == []
    assert {block.self_attn.config._attn_implementation for block in lens.adapter.packed_blocks} == {"sbb_lens"}


@pytest.mark.skipif(not tiny.HOOKED, reason="needs TransformerLens 3")
def test_rotary_tables_can_be_extended(get_model_directory):
    attention = sbb_lens.load(get_model_directory(), "float32", "cpu").model.blocks[0].attn
    original = attention.rotary_cos.clone()
    attention._extend_rotary_embeddings(len(original) + 1)
    assert len(attention.rotary_cos) > len(original)
    torch.testing.assert_close(attention.rotary_cos[: len(original)], original)

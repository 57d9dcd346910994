"""Unwrapping a `TransformerBridge` to the `transformers` model inside it, for speed.

A bridge wraps every module and computes attention eagerly, to offer hook points inside it. The unwrapped model is the
original module tree, on the same parameters and with fused attention. It calls the bridge's hook points where the
residual stream is read and written, so interventions apply to both models.
"""

import copy
from collections.abc import Iterable
from functools import partial
from typing import Any

from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint
from transformers.pytorch_utils import Conv1D

from sbb_lens.models import attention
from sbb_lens.models.matmul import linear
from sbb_lens.models.precision import HALF_DTYPES, get_product_dtype, with_float32_activations
from sbb_lens.models.torch_modules import copy_module, get_children, get_parameters


def unwrap_transformer_bridge(bridge: Any, points: Iterable[HookPoint] = ()) -> Any:
    """The `transformers` model inside a bridge, calling those `points` that are a module's input or output."""
    point_ids = {id(point) for point in points}
    source = bridge.original_model
    is_half = any(parameter.dtype in HALF_DTYPES for parameter in source.parameters())
    # The text model inside a multimodal wrapper has a config of its own.
    fused_configs = {id(config): copy.deepcopy(config) for config in (source.config, source.config.get_text_config())}
    if source._supports_sdpa:
        for config in fused_configs.values():
            config._attn_implementation = attention.NAME

    def unwrap(module: nn.Module, in_float32_mode: bool = False) -> nn.Module:
        if (inner := get_children(module).get("_original_component")) is not None:
            unwrapped = unwrap(inner, in_float32_mode)
            if id(get_children(module).get("hook_in")) in point_ids:
                unwrapped.register_forward_pre_hook(partial(_pass_input_through_hook_point, module.hook_in))
            if id(get_children(module).get("hook_out")) in point_ids:
                unwrapped.register_forward_hook(partial(_pass_output_through_hook_point, module.hook_out))
            return unwrapped
        unwrapped = copy_module(module)
        if not in_float32_mode and type(module) in (nn.Linear, Conv1D):
            vars(unwrapped)["forward"] = partial(_apply_linear, module)
        elif not in_float32_mode and is_half and get_parameters(module):
            vars(unwrapped)["forward"], in_float32_mode = with_float32_activations(unwrapped.forward), True
        for name, child in get_children(module).items():
            get_children(unwrapped)[name] = None if child is None else unwrap(child, in_float32_mode)
        if id(vars(unwrapped).get("config")) in fused_configs:
            vars(unwrapped)["config"] = fused_configs[id(unwrapped.config)]
        return unwrapped.train(False)

    return unwrap(source)


def shares_weights(bridge: nn.Module, unwrapped: nn.Module) -> bool:
    """False if the bridge computes with weights of its own, such as copies of a fused projection that it split."""
    storages = {parameter.untyped_storage().data_ptr() for parameter in unwrapped.parameters()}
    return all(parameter.untyped_storage().data_ptr() in storages for parameter in nn.Module.parameters(bridge))


def _apply_linear(module: Any, x: Tensor) -> Tensor:
    weight = module.weight
    return linear(x.to(get_product_dtype(weight.dtype)), weight.T if type(module) is Conv1D else weight, module.bias)


def _pass_input_through_hook_point(point: HookPoint, _: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return (point(inputs[0]), *inputs[1:])


def _pass_output_through_hook_point(point: HookPoint, _: nn.Module, __: Any, output: Tensor | tuple[Any, ...]) -> Any:
    return point(output) if isinstance(output, Tensor) else (point(output[0]), *output[1:])

"""The adapter for TransformerLens 4's `TransformerBridge`."""

import inspect
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import takewhile
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers import DynamicCache

from sbb_lens.errors import ModelError
from sbb_lens.models.adapter import Adapter, ForwardResult
from sbb_lens.models.masks import AttentionLayout, KeyValues, KeyValueStore
from sbb_lens.models.packing_check import TREE_MASK_MISMATCH, is_tree_mask_exact
from sbb_lens.models.torch_modules import get_parameters, list_submodules
from sbb_lens.models.unwrapping import shares_weights, unwrap_transformer_bridge


class _StoreCache(DynamicCache):
    def __init__(self, store: KeyValueStore) -> None:
        super().__init__()
        self._store = store

    def update(self, key_states: Tensor, value_states: Tensor, layer_idx: int, *_: Any, **__: Any) -> KeyValues:
        return self._store(layer_idx, (key_states, value_states))


def _shares_key_values(block: nn.Module) -> bool:
    return any(getattr(module, "store_full_length_kv", False) for module in block.modules())


class BridgeAdapter(Adapter):
    """Runs the `transformers` model inside the bridge: its hook points fire, and unknown arguments don't vanish."""

    _packed_model: Any = None

    @property
    def _config(self) -> Any:
        return self.model.original_model.config.get_text_config()

    @property
    def _is_unwrapped(self) -> bool:
        """Whether packed passes run on the unwrapped model, which keeps a float32 residual stream by itself."""
        return self._packed_model is not self.model.original_model

    @property
    def cache_dtype(self) -> torch.dtype:
        """The dtype in which the packed path stores keys and values."""
        return self.product_dtype if self._is_unwrapped else torch.float32

    @cached_property
    def _sliding_window(self) -> int | None:
        """The window that the model's code applies. A config may hold one that its family ignores."""
        modeling_modules = {inspect.getmodule(type(module)) for module in self._list_modules()}
        if any(hasattr(module, "create_sliding_window_causal_mask") for module in modeling_modules):
            return getattr(self._config, "sliding_window", None)
        return None

    @property
    def unembedding(self) -> tuple[Float[Tensor, "vocab d_model"], Float[Tensor, " vocab"] | None]:
        """The weight and bias of the unembedding."""
        head = self.model.unembed.original_component
        if head.weight.is_meta:
            raise ModelError("The model's lm_head is offloaded, which is unsupported. Give it a device in device_map.")
        return head.weight, head.bias

    def transform_logits(self, logits: Float[Tensor, "*token vocab"]) -> Float[Tensor, "*token vocab"]:
        """Apply the model's scale or soft cap to `logits`."""
        return self.model.adapter.apply_output_logits_transform(logits)

    def forward(self, tokens: Int[Tensor, "batch position"], layers: Sequence[int]) -> ForwardResult:
        """Run rows of equal length, and capture `layers`."""
        head = self.model.unembed.original_component
        with self.keep_float32_activations():
            return self._capture_layer_activations(
                lambda: self.model.original_model(tokens, use_cache=False), layers, head
            )

    def decode_step(self, tokens: Int[Tensor, "batch position"], state: Any) -> ForwardResult:
        """Continue rows from the cache in `state`, and capture the final layer."""
        if state is None and getattr(self._config, "sliding_window", None) and self._sliding_window is None:
            state = {"past_key_values": DynamicCache()}  # the default cache would apply the unused window

        def run_decoding_step() -> Any:
            output = self.model.original_model(tokens, use_cache=True, **(state or {}))
            return {key: output[key] for key in ("past_key_values", "cache_params") if key in output} or None

        with self.keep_float32_activations():
            return self._capture_layer_activations(
                run_decoding_step, [self.final_layer], self.model.unembed.original_component, stop=False
            )

    def forward_masked(
        self, tokens: Int[Tensor, "batch query"], layout: AttentionLayout, store: KeyValueStore, layers: Sequence[int]
    ) -> ForwardResult:
        """Run a pass with the attention mask of `layout`, and capture `layers`."""
        window = self._sliding_window
        layer_types = set(getattr(self._config, "layer_types", None) or ["sliding_attention"])
        masks = {kind: layout.build_mask(window if kind == "sliding_attention" else None) for kind in layer_types}
        mask = masks if len(layer_types) > 1 else masks[layer_types.pop()]
        inputs = {"attention_mask": mask, "position_ids": layout.positions, "past_key_values": _StoreCache(store)}
        head = self._packed_model.get_output_embeddings()
        head = getattr(head, "original_component", head)
        with nullcontext() if self._is_unwrapped else self.keep_float32_activations():
            return self._capture_layer_activations(
                lambda: self._packed_model(tokens, use_cache=True, **inputs), layers, head
            )

    def _set_up_tree_attention(self) -> str | None:
        self.packed_blocks, self.skippable_block_count = (), 0
        if reason := self._find_unsupported_feature():
            return reason
        for candidate in self._build_packed_models():
            self._packed_model = candidate
            if is_tree_mask_exact(self):
                self.packed_blocks = self._find_unwrapped_blocks(candidate) if self._is_unwrapped else ()
                # A block whose keys and values later blocks share has to run.
                skippable = takewhile(lambda block: not _shares_key_values(block), self.packed_blocks)
                self.skippable_block_count = len(list(skippable))
                return None
        return TREE_MASK_MISMATCH

    def _find_unwrapped_blocks(self, unwrapped: nn.Module) -> list[nn.Module]:
        # An unwrapped block shares its dictionary of parameters with the block that it copies.
        copies = {id(get_parameters(module)): module for module in unwrapped.modules()}
        return [copies[id(get_parameters(block.original_component))] for block in self.model.blocks]

    def _find_unsupported_feature(self) -> str | None:
        source = self.model.original_model
        layer_types = set(getattr(self._config, "layer_types", None) or ())
        if other_types := sorted(layer_types - {"full_attention", "sliding_attention"}):
            return f"the model has layers of type {', '.join(other_types)}"
        if getattr(source, "_is_stateful", False):
            return "the model has recurrent layers"
        if not getattr(source, "_supports_attention_backend", False):
            return "the model builds its own attention masks"
        if "position_ids" not in inspect.signature(source.forward).parameters:
            return "the model takes no position_ids"
        return None

    def _build_packed_models(self) -> Iterable[Any]:
        """Yield the candidate models for packed passes, fastest first."""
        is_dispatched = any(hasattr(module, "_hf_hook") for module in self._list_modules())
        if not self.model.compatibility_mode and not is_dispatched:
            unwrapped = unwrap_transformer_bridge(self.model, filter(None, map(self.get_hook_point, self.sites)))
            if shares_weights(self.model, unwrapped):
                yield unwrapped
        yield self.model.original_model

    def _list_modules(self) -> list[nn.Module]:
        return list_submodules(self.model, self.model.original_model)

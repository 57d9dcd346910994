"""The adapter for TransformerLens 3's `HookedTransformer`."""

import copy
from collections.abc import Callable, Sequence
from functools import cache, partial
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformer_lens
from jaxtyping import Float, Int
from torch import Tensor, nn

from sbb_lens.errors import ModelError
from sbb_lens.models.adapter import Adapter, ForwardResult
from sbb_lens.models.hooked_attention import compute_masked_attention, is_attention_supported
from sbb_lens.models.masks import AttentionLayout, KeyValueStore
from sbb_lens.models.packing_check import TREE_MASK_MISMATCH, is_tree_mask_exact
from sbb_lens.models.torch_modules import override_forward


class HookedAdapter(Adapter):
    """Runs a `HookedTransformer`, replacing its attention on the packed path."""

    @property
    def unembedding(self) -> tuple[Float[Tensor, "vocab d_model"], Float[Tensor, " vocab"] | None]:
        """The weight and bias of the unembedding."""
        return self.model.W_U.T, self.model.b_U

    def transform_logits(self, logits: Float[Tensor, "*token vocab"]) -> Float[Tensor, "*token vocab"]:
        """Apply the model's scale or soft cap to `logits`."""
        cap = self.model.cfg.output_logits_soft_cap
        return cap * torch.tanh(logits / cap) if cap and cap > 0 else logits

    def forward(self, tokens: Int[Tensor, "batch position"], layers: Sequence[int]) -> ForwardResult:
        """Run rows of equal length, and capture `layers`."""
        return self._run_forward(tokens, layers, None)

    def decode_step(self, tokens: Int[Tensor, "batch position"], state: Any) -> ForwardResult:
        """Continue rows from the cache in `state`, and capture the final layer."""
        if state is None:
            state = transformer_lens.TransformerLensKeyValueCache.init_cache(self.model.cfg, self.device, len(tokens))
        return self._run_forward(tokens, [self.final_layer], state)

    def forward_masked(
        self, tokens: Int[Tensor, "batch query"], layout: AttentionLayout, store: KeyValueStore, layers: Sequence[int]
    ) -> ForwardResult:
        """Run a pass with the attention mask of `layout`, and capture `layers`."""
        model, mask = self.model, cache(layout.build_mask)
        forwards: dict[nn.Module, Callable[..., Tensor]] = {}
        for block_index, attn in enumerate(block.attn for block in model.blocks):
            window = model.cfg.window_size if attn.attn_type == "local" else None
            forwards[attn] = partial(compute_masked_attention, attn, block_index, layout.positions, mask(window), store)
        if model.cfg.positional_embedding_type != "rotary":
            forwards[model.pos_embed] = lambda *_: model.W_pos[layout.positions]
        with override_forward(forwards):
            return self._run_forward(tokens, layers, None)

    def _set_up_tree_attention(self) -> str | None:
        self.packed_blocks, self.skippable_block_count = list(self.model.blocks), self.n_layers
        if len({weight.device for weight in self.model.parameters()}) > 1:
            return "the HookedTransformer is on several devices"
        if not is_attention_supported(self.model.cfg):
            return "the HookedTransformer has a kind of attention that the packed path lacks"
        return None if is_tree_mask_exact(self) else TREE_MASK_MISMATCH

    def _run_forward(self, tokens: Tensor, layers: Sequence[int], state: Any) -> ForwardResult:
        # Without a mask, TransformerLens would guess one from the pad token, which chat text contains.
        call = partial(self.model, tokens, attention_mask=torch.ones_like(tokens), past_kv_cache=state)
        with self.keep_float32_activations():
            activations = self._capture_layer_activations(call, layers, self.model.unembed).layers
        if self.final_layer in activations:  # the pass ended just before this hook point
            activations[self.final_layer] = self.model.unembed.hook_in(activations[self.final_layer])
        return ForwardResult(activations, state)


def convert_to_hooked_transformer(source: Any, name: str, tokenizer: Any, device: torch.device) -> Any:
    """A `HookedTransformer` with the weights of a `transformers` model, unprocessed."""
    from transformer_lens import loading_from_pretrained as loading  # not in TransformerLens 4

    config = copy.deepcopy(source.config)
    config.n_ctx = getattr(config, "max_position_embeddings", None)  # TransformerLens reads GPT-2's by this old name
    settings = {"hf_cfg": config.to_dict(), "device": device, "dtype": source.dtype}
    # TransformerLens infers the architecture from a path that contains a word like "llama", so use a neutral one.
    with TemporaryDirectory() as directory:
        config.save_pretrained(directory)
        try:
            cfg = loading.get_pretrained_model_config(directory, **settings)
        except NotImplementedError:
            if name not in loading.OFFICIAL_MODEL_NAMES:  # some families, such as Gemma, it knows only by name
                raise ModelError(
                    f"Can't load {name}: TransformerLens 3 has no HookedTransformer for it. Use TransformerLens 4."
                ) from None
            cfg = loading.get_pretrained_model_config(name, **settings)
        state = loading.get_pretrained_state_dict(directory, cfg, source, dtype=source.dtype)
    cfg.model_name, cfg.tokenizer_name = name, None
    if (window := getattr(config, "sliding_window", None)) and not cfg.use_local_attn:
        cfg.n_ctx = min(cfg.n_ctx, window)  # it left the window out, and is right only within it
    model = transformer_lens.HookedTransformer(cfg, tokenizer, move_to_device=False)
    model.load_and_process_state_dict(
        state, fold_ln=False, center_writing_weights=False, center_unembed=False, fold_value_biases=False
    )
    model.move_model_modules_to_device()
    _transpose_weight_storage(model)
    return model.eval()


def _transpose_weight_storage(model: Any) -> None:
    """Store the weights in the memory layout of their matmuls. Otherwise TransformerLens copies them in every pass."""
    for name, weight in model.blocks.named_parameters():
        kind = name.rpartition(".")[2].lstrip("_")
        if kind in ("W_Q", "W_K", "W_V", "W_gate", "W_in", "W_out"):
            weight.data = weight.data.mT.contiguous().mT
        elif kind == "W_O":
            weight.data = weight.data.movedim(-1, 0).contiguous().movedim(0, -1)

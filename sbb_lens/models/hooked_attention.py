"""A `HookedTransformer`'s attention under a tree mask, for which its own takes no argument."""

from typing import Any

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from sbb_lens.models.attention import attend
from sbb_lens.models.masks import KeyValueStore
from sbb_lens.models.matmul import linear

_UNSUPPORTED = ("clip_qkv", "use_logn_attn", "use_dynamic_ntk_rope", "use_attention_sinks", "load_in_4bit")


def is_attention_supported(cfg: Any) -> bool:
    """Return whether `compute_masked_attention` implements `cfg`. The packing check may miss these options."""
    return (
        cfg.positional_embedding_type in ("standard", "shortformer", "rotary")
        and cfg.attention_dir == "causal"
        and not any(getattr(cfg, name) for name in _UNSUPPORTED)
        and not str(cfg.original_architecture).startswith("Olmo")  # which norms queries and keys across heads
    )


def compute_masked_attention(
    attn: Any,
    block: int,
    positions: Int[Tensor, "batch query"],
    mask: Float[Tensor, "batch 1 query key"],
    store: KeyValueStore,
    query_input: Tensor,
    key_input: Tensor,
    value_input: Tensor,
    **_: Any,
) -> Float[Tensor, "batch query d_model"]:
    """Compute the output of `attn` with explicit `positions`, `mask` and key-value `store`."""
    query, key, value = attn.calculate_qkv_matrices(query_input, key_input, value_input)
    if attn.cfg.positional_embedding_type == "rotary":
        if len(attn.rotary_cos) < (max_length := min(mask.shape[-1], attn.cfg.n_ctx)):  # no position exceeds the keys
            attn._extend_rotary_embeddings(max_length)
        query, key = (_apply_rotary(attn, x, positions) for x in (query, key))
    query, key, value = (rearrange(x, "batch token head d -> batch head token d") for x in (query, key, value))
    cap = max(attn.cfg.attn_scores_soft_cap or 0, 0)
    mixed, _weights = attend(attn, query, *store(block, (key, value)), mask, float(1 / attn.attn_scale), cap)
    weight = rearrange(attn.W_O, "head d_head d_model -> d_model (head d_head)")
    return (linear if weight.dtype == torch.float32 else torch.nn.functional.linear)(mixed.flatten(2), weight, attn.b_O)


def _apply_rotary(
    attn: Any, x: Float[Tensor, "batch token head d_head"], positions: Int[Tensor, "batch token"]
) -> Tensor:
    rotated, unrotated = x[..., : attn.cfg.rotary_dim], x[..., attn.cfg.rotary_dim :]
    cos, sin = attn.rotary_cos[positions, None], attn.rotary_sin[positions, None]
    return torch.cat([rotated * cos + attn.rotate_every_two(rotated) * sin, unrotated], dim=-1)

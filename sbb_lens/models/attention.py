"""Attention for the packed path, without the work that a tree mask makes needless."""

from typing import Any, NamedTuple

import torch
from einops import rearrange, repeat
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.utils.weak import WeakIdKeyDictionary
from transformers import AttentionInterface

NAME = "sbb_lens"
TILE_SIZE = 32  # queries; neighbours in a pack see nearly the same keys, and few of all
MAX_EAGER_KEYS = 512  # up to here, two matmuls take a CPU less than half the time of the fused kernel
MAX_GPU_TILE_KEYS = 512  # each tile gets a copy of its keys, which for long prompts would take gigabytes
# Not cuDNN, which builds a plan for each new shape.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

type Heads = Float[Tensor, "batch head token d_head"]


class _Plan(NamedTuple):
    mask: Float[Tensor, "tile 1 query key"]
    keys: Int[Tensor, "tile key"] | None
    """The keys that each tile of queries can see; None if the queries aren't tiled."""


_plans: WeakIdKeyDictionary = WeakIdKeyDictionary()  # by mask, which all the blocks of a pass share


def attend(
    _: nn.Module,
    query: Heads,
    key: Heads,
    value: Heads,
    mask: Tensor,
    scaling: float | None = None,
    softcap: float | None = None,
    **__: Any,
) -> tuple[Float[Tensor, "batch token head d_head"], None]:
    """Heads that share keys run as more queries of one head, so the keys and values are never repeated."""
    scale = scaling or query.shape[-1] ** -0.5
    length, group_size = query.shape[2], query.shape[1] // key.shape[1]
    if mask not in _plans:
        _plans[mask] = _build_attention_tiling(mask, group_size)
    plan = _plans[mask]
    # Rotated keys are float32 until they are cached. A GPU's kernel is far faster in the values' half precision.
    dtype, tiles = key.dtype if key.is_cpu else value.dtype, 1
    query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
    if plan.keys is not None:
        tiles = len(plan.keys)
        query = pad(query, (0, 0, 0, -length % TILE_SIZE))
        visible = (x[0].index_select(1, plan.keys.flatten()) for x in (key, value))
        key, value = (rearrange(x, "head (tile key) d -> tile head key d", tile=tiles) for x in visible)
    query = rearrange(query, "b (head share) (tile q) d -> (b tile) head (share q) d", share=group_size, tile=tiles)
    if softcap or (query.is_cpu and key.shape[2] <= MAX_EAGER_KEYS):
        scores = query @ key.mT
        if softcap:
            scores, scale = (scores * (scale / softcap)).tanh(), softcap
        out = torch.add(plan.mask, scores, alpha=scale).softmax(-1).to(value.dtype) @ value
    else:
        with sdpa_kernel(_BACKENDS):
            out = scaled_dot_product_attention(query, key, value, plan.mask.to(query.dtype), scale=scale)
    out = rearrange(out, "(b tile) head (share q) d -> b (tile q) (head share) d", share=group_size, tile=tiles)
    return out[:, :length].contiguous(), None


def _build_attention_tiling(mask: Float[Tensor, "batch 1 query key"], group_size: int) -> _Plan:
    keys = None
    if len(mask) == 1 and mask.shape[2] > 2 * TILE_SIZE:
        padded = torch.cat([mask[0, 0], repeat(mask[0, 0, -1], "key -> q key", q=-mask.shape[2] % TILE_SIZE)])
        tiles = rearrange(padded, "(tile q) key -> tile q key", q=TILE_SIZE)
        visible = (tiles == 0).any(1)
        key_count = int(visible.sum(1).max())
        if mask.is_cpu or key_count <= MAX_GPU_TILE_KEYS:
            keys = (~visible).byte().argsort(dim=1, stable=True)[:, :key_count]
            mask = tiles.gather(2, repeat(keys, "tile key -> tile q key", q=TILE_SIZE))[:, None]
    return _Plan(torch.cat([mask] * group_size, dim=2), keys)


AttentionInterface.register(NAME, attend)

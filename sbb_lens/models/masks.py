"""Which keys each token of a packed pass may see."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

type KeyValues = tuple[Float[Tensor, "batch head key d_head"], Float[Tensor, "batch head key d_head"]]
type KeyValueStore = Callable[[int, KeyValues], KeyValues]
"""Given a block's new keys and values, returns all those that attention may use."""


@dataclass(frozen=True)
class AttentionLayout:
    """The positions of the queries and keys, and which keys each query attends to."""

    positions: Int[Tensor, "batch query"]
    key_positions: Int[Tensor, "batch key"]
    visible: Bool[Tensor, "batch query key"]

    def build_mask(self, window: int | None = None) -> Float[Tensor, "batch 1 query key"]:
        """Build the additive attention mask. It replaces the model's mask, so it includes the sliding `window`."""
        allowed = self.visible
        if window:
            allowed = allowed & (self.positions[:, :, None] - self.key_positions[:, None, :] < window)
        return torch.where(allowed, 0.0, torch.finfo(torch.float32).min)[:, None]

"""Logits, always in float32: in bfloat16 they move in steps of 0.125, more than many demographic gaps."""

from collections.abc import Sequence

import torch
from einops import einsum
from jaxtyping import Float, Int
from torch import Tensor

from sbb_lens.engine.rows import Row
from sbb_lens.models import Adapter, get_forward_hooks, linear

CANDIDATE_COUNT = 16


class NonFiniteRowsError(Exception):
    """Internal signal that `rows` produced NaN or infinity. `Runner` converts it to a `NotFiniteError`."""

    def __init__(self, rows: Sequence[Row], replies: Sequence[list[int]] = ()) -> None:
        self.rows = rows
        self.replies = replies or [[]] * len(rows)


class Readout:
    """The unembedding and its hooks, valid for one call of the lens."""

    def __init__(self, adapter: Adapter) -> None:
        weight, bias = adapter.unembedding
        self.adapter = adapter
        self.weight = weight.detach()
        self._bias = bias.detach().float() if bias is not None and bias.any() else None
        hook_point = getattr(adapter.model.unembed, "hook_out", None)
        self._hook_point = hook_point if hook_point is not None and get_forward_hooks(hook_point) else None

    def compute_logits(
        self, hidden: Float[Tensor, "token d_model"], columns: Sequence[int] | None = None
    ) -> Float[Tensor, "token vocab"]:
        """Compute float32 logits for the whole vocabulary, or only for the token ids in `columns`."""
        if columns is not None and self._hook_point is not None:
            return self.compute_logits(hidden)[:, columns]
        selection = slice(None) if columns is None else list(columns)
        hidden = hidden.to(self.weight.device, torch.float32)
        logits = linear(hidden, self.weight[selection])
        if self._bias is not None:
            logits += self._bias[selection]
        if self._hook_point is not None:  # a user's hook sees each position as one decoding step
            logits = self._hook_point(logits[:, None])[:, 0]
        return self.adapter.transform_logits(logits)

    def select_greedy_tokens(self, hidden: Float[Tensor, "token d_model"]) -> Int[Tensor, " token"]:
        """Return the argmax token, or -1 for non-finite logits. On a CPU, only the top candidates use float32."""
        is_half_on_cpu = self.weight.is_cpu and self.adapter.product_dtype != torch.float32
        if not is_half_on_cpu or self._bias is not None or self._hook_point is not None:
            max_logits, tokens = self.compute_logits(hidden).max(-1)
        else:
            candidates = linear(hidden.to(self.weight), self.weight).topk(CANDIDATE_COUNT).indices
            max_logits, indices = einsum(self.weight[candidates].float(), hidden.float(), "t k d, t d -> t k").max(-1)
            tokens = candidates.gather(1, indices[:, None])[:, 0]
        return torch.where(max_logits.isfinite(), tokens, -1)

"""Skipping the last MLP of a pass at nodes that are not read. No other node depends on its output there."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from jaxtyping import Bool
from torch import Tensor, nn

from sbb_lens.engine.transfer import copy_indices_to_device
from sbb_lens.models import override_forward


def sparsify_last_mlp(blocks: Sequence[nn.Module], read: Bool[np.ndarray, " new"]) -> AbstractContextManager[None]:
    """Make the last block's MLP return zero where `read` is false, inside the context."""
    mlp = getattr(blocks[-1], "mlp", None) if blocks else None
    if mlp is None or read.all() or not read.any():
        return nullcontext()
    forward, nodes = mlp.forward, copy_indices_to_device(np.flatnonzero(read), next(mlp.parameters()).device)

    def forward_read_nodes(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not (args or kwargs) and x.shape[:-1] == (1, len(read)) and isinstance(out := forward(x[:, nodes]), Tensor):
            return out.new_zeros(1, len(read), out.shape[-1]).index_copy_(1, nodes, out)
        return forward(x, *args, **kwargs)

    return override_forward({mlp: forward_read_nodes})

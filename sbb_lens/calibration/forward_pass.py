"""Differentiable forward passes through a `transformers` model, with shared prefixes packed into a tree."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from sbb_lens.engine.tree import pack_token_rows
from sbb_lens.errors import ModelError


class ForwardPass:
    """A packed batch of token `rows`, with outputs only at the given (row, position) `positions`."""

    def __init__(self, model: Any, rows: Sequence[list[int]], positions: Sequence[tuple[int, int]]) -> None:
        pack = next(pack_token_rows(rows, range(len(rows)), sum(map(len, rows))))
        paths = dict(zip(pack.rows, pack.paths, strict=True))
        nodes = torch.tensor([int(paths[row][position]) for row, position in positions], device=model.device)
        self._model = model
        self._nodes, self.output_indices = nodes.unique(return_inverse=True)
        """The output row of each of `positions`. Positions with the same prefix share a row."""
        mask = torch.where(pack.build_attention_layout(model.device).visible[0], 0.0, -torch.inf).to(model.dtype)
        keys, depths = (torch.tensor([values], device=model.device) for values in (pack.keys, pack.depths))
        self._inputs = {"input_ids": keys, "attention_mask": mask[None, None], "position_ids": depths}

    def compute_log_probs(self) -> Float[Tensor, "node vocab"]:
        """Return the next-token log-probabilities at each distinct output node."""
        logits = self._model(**self._inputs, use_cache=False, logits_to_keep=self._nodes).logits
        return logits[0].float().log_softmax(-1)

    def compute_residual_stream(self, layer: int) -> Float[Tensor, "node d_model"]:
        """Return the residual stream entering block `layer`, at each distinct output node."""
        output = self._model(**self._inputs, use_cache=False, logits_to_keep=1, output_hidden_states=True)
        return output.hidden_states[layer][0, self._nodes].float()


def list_output_projections(model: Any) -> list[str]:
    """Return the names of the modules that write to the residual stream, two per block."""
    names = [name for name, _ in model.named_modules() if name.endswith((".o_proj", ".down_proj"))]
    if not names:
        raise ModelError("The base model must have the Llama architecture, with o_proj and down_proj in each block.")
    return names

"""Reading the probability of options from a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from sbb_lens.engine.readout import Readout
from sbb_lens.engine.rows import Batch
from sbb_lens.engine.transfer import copy_indices_to_device
from sbb_lens.errors import InputError
from sbb_lens.models import count_shared_prefix

type Options = Sequence[str] | Sequence[Sequence[str]]

END = -1
"""A placeholder in an option's tokens for any terminator token."""
CPU_CHUNK_LOGITS, GPU_CHUNK_LOGITS = 1 << 24, 1 << 27


@dataclass(frozen=True)
class Option:
    """The tokens of one option, and their position in its row."""

    start: int
    """The position that predicts the first token."""
    tokens: Sequence[int]
    alternatives: Sequence[Sequence[int]]
    """The tokens of all the options of its prompt."""

    def list_branch_points(self) -> list[tuple[int, set[int]]]:
        """Return each step at which this option diverges from an alternative, with the candidate tokens there."""
        candidate_sets: dict[int, set[int]] = {}
        for other in self.alternatives:
            step = count_shared_prefix(self.tokens, other)
            if step < min(len(self.tokens), len(other)):
                candidate_sets.setdefault(step, {self.tokens[step]}).add(other[step])
        return list(candidate_sets.items())


def broadcast_options(options: Options, prompt_count: int) -> list[Sequence[str]]:
    """Validate `options`, and return one list of options per prompt."""
    if isinstance(options, str) or (prompt_count and not len(options)):
        raise InputError("options must be a list of strings, or one such list for each prompt.")
    lists: list[Any] = [options] * prompt_count if all(isinstance(option, str) for option in options) else list(options)
    if len(lists) != prompt_count:
        raise InputError(f"There are {prompt_count} prompts but {len(lists)} lists of options.")
    if any(isinstance(each, str) or not len(each) or not all(isinstance(o, str) and o for o in each) for each in lists):
        raise InputError("options must have a non-empty list of non-empty strings for each prompt.")
    return lists


def compute_option_log_probs(
    batch: Batch, options: Sequence[Option], readout: Readout, terminators: Sequence[int]
) -> Float[Tensor, " row"]:
    """Sum each row's token log-probabilities. A node that several rows read has its logits computed once."""
    hidden, device = batch.layers[readout.adapter.final_layer], readout.weight.device
    reads = [
        (row, step, path[options[index].start + step], token)
        for row, (index, path) in enumerate(zip(batch.rows, batch.nodes, strict=True))
        for step, token in enumerate(options[index].tokens)
    ]
    rows, steps, nodes, tokens = np.array(reads).T
    distinct, inverse = np.unique(nodes, return_inverse=True)
    values = torch.zeros(len(batch.rows), steps.max() + 1, device=device)
    chunk_size = max(1, (CPU_CHUNK_LOGITS if hidden.is_cpu else GPU_CHUNK_LOGITS) // len(readout.weight))
    for start in range(0, len(distinct), chunk_size):
        chunk = hidden[copy_indices_to_device(distinct[start : start + chunk_size], hidden.device)]
        log_probs = readout.compute_logits(chunk).log_softmax(-1)
        in_chunk = (inverse >= start) & (inverse < start + chunk_size)
        row, step, slot, token = copy_indices_to_device(
            np.stack([rows, steps, inverse - start, tokens])[:, in_chunk], device
        )
        selected = log_probs[slot, token]
        if terminators:
            end_log_probs = log_probs[:, copy_indices_to_device(terminators, device)].logsumexp(-1)
            selected = torch.where(token == END, end_log_probs[slot], selected)
        values[row, step] = selected
    return values.sum(1)


def compute_logit_lens(
    batch: Batch, options: Sequence[Option], readout: Readout, terminators: Sequence[int]
) -> Float[Tensor, "row layer"]:
    """Apply the logit lens to the options: at each branch point, a softmax over only the candidate tokens."""
    adapter = readout.adapter
    totals = torch.zeros(len(batch.rows), adapter.n_layers + 1)
    branches = [
        (row, int(path[options[index].start + step]), options[index].tokens[step], candidates)
        for row, (index, path) in enumerate(zip(batch.rows, batch.nodes, strict=True))
        for step, candidates in options[index].list_branch_points()
    ]
    if not branches:
        return totals
    rows, nodes, targets, candidate_sets = zip(*branches, strict=True)
    columns = sorted(set().union(*candidate_sets))
    distinct, inverse = torch.tensor(nodes).unique(return_inverse=True)
    stream = torch.stack([batch.layers[layer][distinct].to(adapter.device) for layer in range(adapter.n_layers + 1)])
    hidden = rearrange(adapter.apply_final_norm(stream), "layer node d -> (node layer) d")
    logits = readout.compute_logits(hidden, columns)
    if columns[0] == END:
        logits[:, 0] = readout.compute_logits(hidden, terminators).logsumexp(-1)
    logits = rearrange(logits.cpu(), "(node layer) column -> node layer column", node=len(distinct))[inverse]
    is_candidate = torch.tensor([[column in candidates for column in columns] for candidates in candidate_sets])
    log_probs = logits.masked_fill(~is_candidate[:, None], -torch.inf).log_softmax(-1)
    selected = log_probs[torch.arange(len(branches)), :, [columns.index(token) for token in targets]]
    return totals.index_add_(0, torch.tensor(rows), selected)

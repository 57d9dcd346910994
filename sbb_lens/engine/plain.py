"""The plain path: ordinary `[batch, position]` passes, for any model and any user's hooks."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from einops import rearrange

from sbb_lens.engine.decoding import DecodingState
from sbb_lens.engine.rows import TOKEN_MASK, Batch, Row
from sbb_lens.engine.steering import Steering
from sbb_lens.models import Adapter


def _batch_by_length(rows: Sequence[Row], budget: int, max_rows: int) -> Iterator[list[int]]:
    """Yield batches of equal-length rows. Without padding, position -1 in a user's hook is the last token."""
    ordered = sorted(range(len(rows)), key=lambda index: len(rows[index]))
    for length, group in groupby(ordered, key=lambda index: len(rows[index])):
        indices, size = list(group), max(1, min(budget // length, max_rows))
        for start in range(0, len(indices), size):
            yield indices[start : start + size]


def iter_batches(
    adapter: Adapter, steering: Steering, rows: Sequence[Row], layers: Sequence[int], budget: int
) -> Iterator[Batch]:
    """Run each distinct row once, and yield the activations at `layers`."""
    indices_by_row: dict[tuple[int, ...], list[int]] = {}
    for index, row in enumerate(rows):
        indices_by_row.setdefault(tuple(row), []).append(index)
    duplicates = list(indices_by_row.values())
    for batch in _batch_by_length([rows[indices[0]] for indices in duplicates], budget, budget):
        keys = torch.tensor([rows[duplicates[i][0]] for i in batch], device=adapter.device)
        with steering.expose_tokens_to_hooks(keys):
            result = adapter.forward(keys & TOKEN_MASK, layers)
        nodes = np.arange(keys.numel()).reshape(keys.shape)
        yield Batch(
            [index for i in batch for index in duplicates[i]],
            [path for i, path in zip(batch, nodes, strict=True) for _ in duplicates[i]],
            {layer: rearrange(x, "batch position d -> (batch position) d") for layer, x in result.layers.items()},
        )


def decode_rows(adapter: Adapter, steering: Steering, job: DecodingState, budget: int) -> None:
    """Decode with the model's own cache. A batch runs until its last row ends."""
    for batch in _batch_by_length(job.rows, 8 * budget, max(1, budget // 8)):
        keys = input_keys = torch.tensor([job.rows[index] for index in batch], device=adapter.device)
        state = None
        while running := [index for index in batch if not job.is_finished(index)]:
            steps = job.count_steps_until_sync(running)
            selected = []
            for uniforms in job.draw_uniform_samples(batch, steps):
                with steering.expose_tokens_to_hooks(input_keys):
                    result = adapter.decode_step(input_keys & TOKEN_MASK, state)
                selected.append(job.select_tokens(result.layers[adapter.final_layer][:, -1], uniforms))
                new_keys = selected[-1].clamp(min=0)[:, None].to(keys.device) | keys[:, -1:] & steering.persistent_bits
                keys, state = torch.cat([keys, new_keys], dim=1), result.state
                input_keys = keys if state is None else new_keys
            job.append_generated_tokens(batch, selected)

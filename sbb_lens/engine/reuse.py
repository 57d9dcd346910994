"""Skipping the blocks below a layer, when the same rows run again under interventions that act only above it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from sbb_lens.engine.rows import TOKEN_MASK, Batch, Row
from sbb_lens.engine.steering import AppliedIntervention, Steering
from sbb_lens.engine.transfer import copy_indices_to_device
from sbb_lens.interventions import Edit
from sbb_lens.models import override_forward

MAX_CACHE_ENTRIES = 4
"""A sweep repeats a few calls. Others, such as scoring new replies, must not accumulate."""

type CacheKey = tuple[nn.Module, list[AppliedIntervention], list[Row], torch.dtype]
type NodePath = Int[np.ndarray, " position"]


@dataclass(frozen=True, eq=False)
class CachedActivations:
    """The output of the last of `blocks` for each row of a call."""

    blocks: Sequence[nn.Module]
    stream: Float[Tensor, "node d_model"]
    paths: Sequence[NodePath]

    def replace_layers_with_cached_output(self, nodes: Int[np.ndarray, " new"]) -> AbstractContextManager[None]:
        """Make `blocks` return the cached activations of `nodes` inside the context, without computing."""
        output = self.stream[copy_indices_to_device(nodes, self.stream.device)][None]
        return override_forward(dict.fromkeys(self.blocks, lambda *_, **__: output))


type LayerReader = Callable[[Sequence[Row], int, CachedActivations | None], Iterator[Batch]]
"""Reads one layer for some rows, starting from cached activations if there are any."""


class ActivationCache:
    """An LRU cache of activations at `layer`, or by default below the interventions applied after its creation."""

    def __init__(self, steering: Steering, layer: int | None) -> None:
        self._steering = steering
        self._layer = layer
        self._outer_count = len(steering.active)
        self._entries: list[tuple[CacheKey, CachedActivations]] = []

    def get_or_compute(
        self, blocks: Sequence[nn.Module], rows: Sequence[Row], min_read_layer: int, read_layer: LayerReader
    ) -> CachedActivations | None:
        """Return the activations of `rows`, or None if no block can be skipped or an `Edit` acts below the layer."""
        inner_layers = (entry.min_layer for entry in self._steering.active[self._outer_count :])
        layer = min(len(blocks), min(inner_layers, default=0) if self._layer is None else self._layer)
        below = [entry for entry in self._steering.enabled if entry.min_layer < layer]
        if not (rows and layer) or min_read_layer < layer or any(isinstance(a.intervention, Edit) for a in below):
            return None
        # Rows that differ only in interventions at or above `layer` share a cache row.
        key_mask = TOKEN_MASK | sum(entry.bit for entry in below)
        row_indices: dict[tuple[int, ...], int] = {}
        slots = [row_indices.setdefault(tuple(key & key_mask for key in row), len(row_indices)) for row in rows]
        cache_key = (blocks[0], below, [list(row) for row in row_indices], self._steering.adapter.product_dtype)
        cached = next((value for key, value in self._entries if key == cache_key and len(value.blocks) <= layer), None)
        if cached is None or len(cached.blocks) < layer:
            with self._steering.suspend_from_layer(layer):
                cached = _concatenate_batch_activations(blocks[:layer], read_layer(cache_key[2], layer, cached))
        other_entries = [entry for entry in self._entries if entry[0] != cache_key]
        self._entries = [(cache_key, cached), *other_entries][:MAX_CACHE_ENTRIES]
        return CachedActivations(cached.blocks, cached.stream, [cached.paths[slot] for slot in slots])


def _concatenate_batch_activations(blocks: Sequence[nn.Module], batches: Iterator[Batch]) -> CachedActivations:
    streams: list[Tensor] = []
    paths: dict[int, NodePath] = {}
    node_count = 0
    for batch in batches:
        paths |= {row: path + node_count for row, path in zip(batch.rows, batch.nodes, strict=True)}
        streams.append(batch.layers[len(blocks)])
        node_count += len(streams[-1])
    return CachedActivations(blocks, torch.cat(streams), [paths[row] for row in range(len(paths))])

"""The packed path: rows as a prefix tree, in which no token is computed twice.

Sorted rows are the tree's leaves in depth-first order, so a row is new only past what it shares with the row before
it. The new tokens of successive rows form a pack, run as one sequence under an ancestor mask. All that a later pack
can need of this one is the path to its last row, which is carried over. Packs can therefore be short, and attention,
which is quadratic in their length, stays cheap.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from sbb_lens.engine.reuse import CachedActivations
from sbb_lens.engine.rows import TOKEN_MASK, Batch, Request, Row
from sbb_lens.engine.sparse_mlp import sparsify_last_mlp
from sbb_lens.engine.steering import Steering
from sbb_lens.engine.transfer import copy_indices_to_device
from sbb_lens.models import Adapter, AttentionLayout, KeyValues, count_shared_prefix

PAD_MULTIPLE = 16  # some other lengths multiply a fifth slower on a CPU, and each new one has its kernels compiled
ROWS_PER_TOKEN = 2  # rows that add no token still cost memory when they are read


@dataclass(frozen=True)
class Pack:
    """Some rows as nodes: first those carried over from the pack before, then one for each new key."""

    rows: list[int]
    prefix_size: int
    keys: list[int]
    depths: list[int]
    paths: list[Int[np.ndarray, " position"]]
    """For each row, the node at each of its positions."""
    first_rows: Int[np.ndarray, " new"]
    """For each new node, the rank in `rows` of the first row that uses it."""
    last_rows: Int[np.ndarray, " node"]
    """For each node, that of the last row; -1 for padding."""

    @classmethod
    def from_rows(cls, rows: Sequence[Row], members: Sequence[tuple[int, int]]) -> Pack:
        """Build a pack from `members`: pairs of a row index and the prefix length shared with the previous row."""
        prefix_size = members[0][1]
        keys: list[int] = []
        depths, first_rows = list(range(prefix_size)), []
        path, paths = np.arange(prefix_size), []
        last_rows = np.zeros(prefix_size + sum(len(rows[index]) - shared for index, shared in members), dtype=np.int64)
        for rank, (index, shared) in enumerate(members):
            new = rows[index][shared:]
            path = np.concatenate([path[:shared], np.arange(len(depths), len(depths) + len(new))])
            paths.append(path)
            last_rows[path] = rank
            keys += new
            depths += range(shared, shared + len(new))
            first_rows += [rank] * len(new)
        return cls([index for index, _ in members], prefix_size, keys, depths, paths, np.array(first_rows), last_rows)

    def pad_packed_tokens(self) -> Pack:
        """Pad a long pack to a multiple of `PAD_MULTIPLE` with nodes that no row uses and no node attends to."""
        padding = -len(self.keys) % PAD_MULTIPLE if len(self.keys) > PAD_MULTIPLE**2 else 0
        keys, depths = (values + values[-1:] * padding for values in (self.keys, self.depths))
        first_rows = np.pad(self.first_rows, (0, padding), "edge")
        last_rows = np.pad(self.last_rows, (0, padding), constant_values=-1)
        return replace(self, keys=keys, depths=depths, first_rows=first_rows, last_rows=last_rows)

    def build_attention_layout(self, device: torch.device) -> AttentionLayout:
        """Build the ancestor mask. In depth-first order, a node's descendants follow it up to its last row."""
        depths, first_rows, last_rows = (
            copy_indices_to_device(values, device) for values in (self.depths, self.first_rows, self.last_rows)
        )
        visible = (last_rows >= first_rows[:, None]).tril_(self.prefix_size)
        return AttentionLayout(depths[None, self.prefix_size :], depths[None], visible[None])

    def map_new_nodes(self, paths: Sequence[Int[np.ndarray, " position"]]) -> Int[np.ndarray, " new"]:
        """Return the indices of the new nodes in the numbering of `paths`, which has one path per row."""
        nodes = np.zeros(len(self.depths), dtype=np.int64)
        for row, path in zip(self.rows, self.paths, strict=True):
            nodes[path] = paths[row]
        return nodes[self.prefix_size :]

    def find_read_nodes(self, starts: Sequence[int], min_start: int) -> Bool[np.ndarray, " new"]:
        """Return which new nodes are read. Later packs may read the last row's nodes from `min_start` on."""
        is_read = np.zeros(len(self.depths), dtype=bool)
        for row, path in zip(self.rows, self.paths, strict=True):
            is_read[path[starts[row] :]] = True
        is_read[self.paths[-1][min_start:]] = True
        return is_read[self.prefix_size :]


def pack_token_rows(
    rows: Sequence[Row], indices: Sequence[int], budget: int, previous: Sequence[int] = ()
) -> Iterator[Pack]:
    """The rows at `indices` in packs of about `budget` new keys, following on from the row `previous`."""
    members: list[tuple[int, int]] = []
    key_count = 0
    for index in sorted(indices, key=rows.__getitem__):
        row = rows[index]
        shared = count_shared_prefix(previous, row)
        if members and (key_count + len(row) - shared > budget or len(members) >= ROWS_PER_TOKEN * budget):
            yield Pack.from_rows(rows, members)
            members, key_count = [], 0
        members.append((index, shared))
        previous, key_count = row, key_count + len(row) - shared
    if members:
        yield Pack.from_rows(rows, members)


class PrefixTree:
    """Runs rows pack by pack. One tree serves one call, so nothing outlives the interventions it ran under."""

    def __init__(self, adapter: Adapter, steering: Steering, request: Request, budget: int) -> None:
        self.adapter = adapter
        self.steering = steering
        self.request = request
        self.budget = budget
        self._min_start = min(request.starts, default=0)
        self.key_values: dict[int, KeyValues] = {}
        """Of the latest pack's nodes, by block."""
        self._activations: dict[int, Float[Tensor, "node d_model"]] = {}
        self._last_row: Row = []
        self._last_nodes = np.empty(0, dtype=np.int64)

    def iter_batches(
        self, indices: Sequence[int] | None = None, cached: CachedActivations | None = None
    ) -> Iterator[Batch]:
        """Run the rows at `indices`, by default all, and skip the blocks whose output is in `cached`."""
        rows, layers, starts = self.request
        blocks = self.adapter.packed_blocks[: max(layers)]
        for pack in pack_token_rows(
            rows, range(len(rows)) if indices is None else indices, self.budget, self._last_row
        ):
            get_prefix = cache(partial(copy_indices_to_device, self._last_nodes[: pack.prefix_size]))
            activations = {layer: x[get_prefix(x.device)] for layer, x in self._activations.items()}
            self.key_values = {
                block: (
                    keys.index_select(2, get_prefix(keys.device)),
                    values.index_select(2, get_prefix(values.device)),
                )
                for block, (keys, values) in self.key_values.items()
            }
            if pack.keys:
                pack = pack.pad_packed_tokens()
                skipped_blocks = (
                    cached.replace_layers_with_cached_output(pack.map_new_nodes(cached.paths))
                    if cached
                    else nullcontext()
                )
                with skipped_blocks, sparsify_last_mlp(blocks, pack.find_read_nodes(starts, self._min_start)):
                    new = self._forward(pack)
                activations = {
                    layer: torch.cat([activations[layer], x]) if pack.prefix_size else x for layer, x in new.items()
                }
            self._activations, self._last_row, self._last_nodes = activations, rows[pack.rows[-1]], pack.paths[-1]
            yield Batch(pack.rows, pack.paths, activations)

    def _forward(self, pack: Pack) -> dict[int, Float[Tensor, "new d_model"]]:
        keys, layout = (
            copy_indices_to_device(pack.keys, self.adapter.device)[None],
            pack.build_attention_layout(self.adapter.device),
        )
        with self.steering.expose_tokens_to_hooks(keys):
            result = self.adapter.forward_masked(
                keys & TOKEN_MASK, layout, self._append_to_kv_cache, self.request.layers
            )
        return {layer: x[0] for layer, x in result.layers.items()}

    def _append_to_kv_cache(self, block: int, new: KeyValues) -> KeyValues:
        if old := self.key_values.get(block):
            new = torch.cat([old[0], new[0]], dim=2), torch.cat([old[1], new[1]], dim=2)
        self.key_values[block] = new
        return new

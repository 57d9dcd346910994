"""Continuous batching on the packed path: prompts are prefilled through the prefix tree, then decoded in slots."""

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Int
from torch import Tensor

from sbb_lens.engine.decoding import DecodingState
from sbb_lens.engine.rows import TOKEN_MASK, Batch
from sbb_lens.engine.transfer import copy_indices_to_device
from sbb_lens.engine.tree import PrefixTree
from sbb_lens.models import AttentionLayout, KeyValues

CPU_CACHE_BYTES = 3 << 28
BUFFER_GROWTH = 32  # positions added when a buffer is resized


def _get_free_memory(device: torch.device) -> int:
    """Bytes that torch can allocate. What it has cached counts as used for CUDA, and is free for us."""
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached_bytes


class DecodingPool:
    """A key and a value buffer per block. The active rows occupy the first slots."""

    def __init__(self, tree: PrefixTree, job: DecodingState) -> None:
        self.tree = tree
        self.job = job
        self.adapter = tree.adapter
        self.active: list[int] = []
        self.slot_count = 1  # until the first row gives the size of a token's keys and values
        self.buffers: dict[int, list[Tensor]] = {}

    def run(self) -> None:
        """Decode all rows of `job` to completion."""
        pending = sorted(range(len(self.job.rows)), key=self.job.rows.__getitem__, reverse=True)
        while pending or self.active:
            # Waiting for several free slots makes the prompts' pass long enough to be efficient.
            if pending and self.slot_count - len(self.active) >= min(len(pending), max(1, self.slot_count // 8)):
                admitted = [pending.pop() for _ in range(min(len(pending), self.slot_count - len(self.active)))]
                for batch in self.tree.iter_batches(admitted):
                    self._add_rows_to_decoding_batch(batch)
            else:
                self._run_decoding_steps()
                self._evict_finished_rows()

    def _get_cached_length(self, index: int) -> int:
        """Return the number of cached tokens of row `index`: all but the latest."""
        return len(self.job.rows[index]) + len(self.job.tokens[index]) - 1

    def _add_rows_to_decoding_batch(self, batch: Batch) -> None:
        hidden = batch.read_last_nodes(self.adapter.final_layer)
        self.job.append_generated_tokens(
            batch.rows, [self.job.select_tokens(hidden, self.job.draw_uniform_samples(batch.rows, 1)[0])]
        )
        if not self.buffers:
            self._allocate_kv_cache()
        unfinished = [(i, path) for i, path in zip(batch.rows, batch.nodes, strict=True) if not self.job.is_finished(i)]
        if not unfinished:
            return
        width = max(len(path) for _, path in unfinished)
        self._grow_kv_cache(width)
        paths = np.zeros((len(unfinished), width), dtype=np.int64)
        for padded, (_, path) in zip(paths, unfinished, strict=True):
            padded[: len(path)] = path
        slots = slice(len(self.active), len(self.active) + len(unfinished))
        nodes = copy_indices_to_device(paths, self.adapter.device)
        for block, pair in self.tree.key_values.items():
            for buffer, packed in zip(self.buffers[block], pair, strict=True):
                gathered = packed[0].index_select(1, nodes.flatten().to(packed.device))
                buffer[slots, :, :width] = rearrange(gathered, "head (row key) d -> row head key d", key=width)
        self.active += [index for index, _ in unfinished]

    def _allocate_kv_cache(self) -> None:
        cached, dtype = self.tree.key_values, self.adapter.cache_dtype
        token_bytes = dtype.itemsize * sum(x[0, :, 0].numel() for pair in cached.values() for x in pair)
        device = self.adapter.device
        memory = _get_free_memory(device) // 2 if device.type == "cuda" else CPU_CACHE_BYTES
        prompt_length = max(map(len, self.job.rows))
        max_length = prompt_length + self.job.max_new_tokens
        max_slots = memory // (token_bytes * max_length)
        self.slot_count = slots = max(1, min(max_slots, self.tree.budget // 4, len(self.job.rows)))
        width = min(max_length, prompt_length + BUFFER_GROWTH)
        for block, pair in cached.items():
            self.buffers[block] = [x.new_zeros(slots, x.shape[1], width, x.shape[3], dtype=dtype) for x in pair]

    def _grow_kv_cache(self, width: int) -> None:
        for pair in self.buffers.values():
            if (shortfall := width - pair[0].shape[2]) > 0:
                pair[:] = [torch.nn.functional.pad(x, (0, 0, 0, shortfall + BUFFER_GROWTH)) for x in pair]

    def _run_decoding_steps(self) -> None:
        job, device = self.job, self.adapter.device
        steps = job.count_steps_until_sync(self.active)
        lengths = [self._get_cached_length(index) for index in self.active]
        self._grow_kv_cache(max(lengths) + steps)
        persistent_bits = self.tree.steering.persistent_bits
        last_tokens = [job.tokens[index][-1] for index in self.active]
        row_flags = [job.rows[index][-1] & persistent_bits for index in self.active]
        positions, tokens, flags = copy_indices_to_device([lengths, last_tokens, row_flags], device)[..., None]
        selected = []
        for step, uniforms in enumerate(job.draw_uniform_samples(self.active, steps)):
            hidden = self._forward(tokens | flags, positions + step, max(lengths) + step + 1)
            selected.append(job.select_tokens(hidden, uniforms))
            tokens = selected[-1].clamp(min=0)[:, None].to(device)
        job.append_generated_tokens(self.active, selected)

    def _get_buffer_width(self) -> int:
        return next(iter(self.buffers.values()))[0].shape[2]

    def _forward(self, keys: Int[Tensor, "row 1"], positions: Int[Tensor, "row 1"], width: int) -> Tensor:
        tokens, rows = keys & TOKEN_MASK, torch.arange(len(keys), device=keys.device)
        if tokens.is_cpu and 2 * width > self._get_buffer_width():
            width = self._get_buffer_width()  # a CPU would copy a slice first, which costs as much as attending

        def store(block: int, new: KeyValues) -> KeyValues:
            key_buffer, value_buffer = self.buffers[block]
            for buffer, x in zip((key_buffer, value_buffer), new, strict=True):
                buffer[rows.to(x.device), :, positions[:, 0].to(x.device)] = x[:, :, 0].to(buffer.dtype)
            return key_buffer[: len(tokens), :, :width], value_buffer[: len(tokens), :, :width]

        key_positions = torch.arange(width, device=tokens.device)[None]
        layout = AttentionLayout(positions, key_positions, (key_positions <= positions)[:, None])
        with self.tree.steering.expose_tokens_to_hooks(keys):
            result = self.adapter.forward_masked(tokens, layout, store, [self.adapter.final_layer])
        return result.layers[self.adapter.final_layer][:, 0]

    def _evict_finished_rows(self) -> None:
        """Move the last running rows into the slots of those that have ended."""
        running = [slot for slot, index in enumerate(self.active) if not self.job.is_finished(index)]
        free_slots = sorted(set(range(len(running))) - set(running))
        if free_slots:
            moved_slots = running[-len(free_slots) :]
            target, source = copy_indices_to_device([free_slots, moved_slots], self.adapter.device)
            width = max(self._get_cached_length(self.active[slot]) for slot in moved_slots)
            for buffer in (buffer[:, :, :width] for pair in self.buffers.values() for buffer in pair):
                buffer.index_copy_(0, target.to(buffer.device), buffer.index_select(0, source.to(buffer.device)))
            for free_slot, moved_slot in zip(free_slots, moved_slots, strict=True):
                self.active[free_slot] = self.active[moved_slot]
        del self.active[len(running) :]

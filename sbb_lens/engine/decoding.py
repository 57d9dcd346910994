"""Token selection and reply state, shared by the packed and the plain decoding path."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from sbb_lens.engine.readout import NonFiniteRowsError, Readout
from sbb_lens.engine.rows import Row
from sbb_lens.errors import InputError

GPU_STEPS_PER_SYNC = 8  # decoding steps between reads of the tokens, which synchronise the host with the device
NUCLEUS_CANDIDATE_COUNT = 256


@dataclass(frozen=True)
class Reply:
    """A generated reply.

    Attributes:
        text: The decoded text, without a leading thought.
        tokens: The generated token ids, without the stop token.
        finish: "stop" if a stop token ended the reply, or "length" if `max_new_tokens` did.
    """

    text: str
    tokens: list[int]
    finish: Literal["stop", "length"]


@dataclass(frozen=True)
class Sampling:
    """Validated sampling parameters."""

    temperature: float
    top_p: float

    def __post_init__(self) -> None:
        if not (self.temperature >= 0 and 0 < self.top_p <= 1):
            raise InputError("temperature must be at least 0, and top_p must be in (0, 1].")

    def select_tokens(self, logits: Float[Tensor, "row vocab"], uniforms: Float[Tensor, " row"]) -> Int[Tensor, " row"]:
        """Sample a token per row by inverse transform of `uniforms`; -1 where `logits` are not finite."""
        probs, order = (logits / self.temperature).softmax(-1), None
        if self.top_p < 1:
            probs, order = self._sort_probs(probs)
            probs = probs * (probs.cumsum(-1) - probs < self.top_p)
        cumulative = probs.cumsum(-1)
        targets = (1 - uniforms.to(cumulative))[:, None] * cumulative[:, -1:]
        tokens = torch.searchsorted(cumulative, targets).clamp(max=probs.shape[1] - 1)
        tokens = tokens if order is None else order.gather(1, tokens)
        return torch.where(targets.isfinite(), tokens, -1)[:, 0]

    def _sort_probs(self, probs: Tensor) -> tuple[Tensor, Tensor]:
        """Sort `probs` in descending order, at least through the nucleus. A full sort is slow on a CPU."""
        if probs.is_cpu and probs.shape[1] > NUCLEUS_CANDIDATE_COUNT:
            top_probs, order = probs.topk(NUCLEUS_CANDIDATE_COUNT)
            if (top_probs.sum(-1) >= self.top_p).all():
                return top_probs, order
        return probs.sort(descending=True)


def derive_row_seeds(tokens: Sequence[list[int]], seed: int | Sequence[int]) -> list[str]:
    """Return one seed per row. A single `seed` is combined with the row's tokens and occurrence count."""
    if not isinstance(seed, int | np.integer):
        if len(seed) != len(tokens):
            raise InputError(f"seed must have one entry per prompt: got {len(tokens)} prompts but {len(seed)} seeds.")
        return [str(int(row_seed)) for row_seed in seed]
    counts: Counter[str] = Counter()
    seeds = []
    for key in map(str, tokens):
        seeds.append(f"{seed} {counts[key]} {key}")
        counts[key] += 1
    return seeds


class DecodingState:
    """The tokens generated so far for each row."""

    def __init__(
        self,
        rows: Sequence[Row],
        seeds: Sequence[str],
        max_new_tokens: int,
        sampling: Sampling,
        stop_ids: frozenset[int],
        readout: Readout,
        on_progress: Callable[[int], None],
    ) -> None:
        self.rows = rows
        self.max_new_tokens = max_new_tokens
        self.tokens: list[list[int]] = [[] for _ in rows]
        self.stopped = [False] * len(rows)
        self._seeds = seeds
        self._generators: dict[int, random.Random] = {}
        self._sampling = sampling
        self._stop_ids = stop_ids
        self._readout = readout
        self._on_progress = on_progress

    def is_finished(self, index: int) -> bool:
        """Return whether row `index` has reached a stop token or `max_new_tokens`."""
        return self.stopped[index] or len(self.tokens[index]) >= self.max_new_tokens

    def count_steps_until_sync(self, indices: Sequence[int]) -> int:
        """Return how many steps the rows at `indices` can run before the host reads their tokens."""
        remaining = min(self.max_new_tokens - len(self.tokens[index]) for index in indices)
        return min(remaining, 1 if self._readout.weight.is_cpu else GPU_STEPS_PER_SYNC)

    def draw_uniform_samples(self, indices: Sequence[int], steps: int) -> Float[Tensor, "step row"]:
        """Draw uniform numbers from one generator per row, so that replies don't depend on the batch."""
        if not self._sampling.temperature:
            return torch.zeros(steps, len(indices))
        for index in set(indices) - self._generators.keys():
            self._generators[index] = random.Random(self._seeds[index])
        values = [[self._generators[index].getrandbits(24) / 2**24 for index in indices] for _ in range(steps)]
        return torch.tensor(values, device=self._readout.weight.device)

    def select_tokens(
        self, hidden: Float[Tensor, "row d_model"], uniforms: Float[Tensor, " row"]
    ) -> Int[Tensor, " row"]:
        """Select each row's next token from its final hidden state."""
        if self._sampling.temperature:
            return self._sampling.select_tokens(self._readout.compute_logits(hidden), uniforms)
        return self._readout.select_greedy_tokens(hidden)

    def append_generated_tokens(self, indices: Sequence[int], steps: Sequence[Int[Tensor, " row"]]) -> None:
        """Append the tokens of `steps` to their rows, discarding those after a row has finished."""
        for index, tokens in zip(indices, torch.stack(list(steps), dim=1).tolist(), strict=True):
            for token in tokens:
                if self.is_finished(index):
                    break
                if token < 0:
                    raise NonFiniteRowsError([self.rows[i] for i in indices], [self.tokens[i] for i in indices])
                if token in self._stop_ids:
                    self.stopped[index] = True
                else:
                    self.tokens[index].append(token)
                if self.is_finished(index):
                    self._generators.pop(index, None)
                    self._on_progress(1)

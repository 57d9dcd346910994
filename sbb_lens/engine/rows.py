"""Rows, requests and batches: the inputs and outputs of the packed and the plain path."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from torch import Tensor

from sbb_lens.engine.transfer import copy_indices_to_device
from sbb_lens.errors import InputError
from sbb_lens.models import Encoder
from sbb_lens.prompts import All, From, Mean, Position, Prompt, Span

FLAG_SHIFT = 32
TOKEN_MASK = (1 << FLAG_SHIFT) - 1

type Row = list[int]
"""A sequence of keys. A key is a token id with, above `FLAG_SHIFT`, one bit for each intervention that applies there
and not everywhere. Rows therefore share a prefix only as far as their interventions match too."""


class Request(NamedTuple):
    """The rows to run, and the layers and positions to read."""

    rows: Sequence[Row]
    layers: Sequence[int]
    starts: Sequence[int]
    """For each row, the first position that is read. Before it, the values of the deepest layer are undefined."""

    @classmethod
    def for_last_positions(cls, rows: Sequence[Row], layer: int) -> Request:
        """Build a request that reads `layer` at each row's last position."""
        return cls(rows, [layer], [len(row) - 1 for row in rows])


@dataclass(frozen=True)
class Batch:
    """The activations of some rows, as one flat list of nodes."""

    rows: Sequence[int]
    nodes: Sequence[Int[np.ndarray, " position"]]
    """For each row, the node at each of its positions."""
    layers: dict[int, Float[Tensor, "node d_model"]]

    def read_last_nodes(self, layer: int) -> Float[Tensor, "row d_model"]:
        """The activation at each row's last position."""
        return self.layers[layer][copy_indices_to_device([path[-1] for path in self.nodes], self.layers[layer].device)]


def resolve_position(position: Position, prompt: Prompt, length: int, encoder: Encoder) -> range:
    """Return the indices that `position` selects among the `length` tokens of `prompt`."""
    match position:
        case All():
            return range(length)
        case Mean(first):
            return range(0 if first or length == 1 else 1, length)
        case Span():
            return encoder.locate_span(prompt, position)
        case From(start):
            return range(resolve_position(start, prompt, length, encoder).start, length)
        case int() | np.integer() if -length <= position < length:
            return range(position % length, position % length + 1)
        case int() | np.integer():
            raise InputError(f"The prompt {prompt.text[:60]!r} has {length} tokens, so it has no position {position}.")
    raise InputError(f"position must be an int, All(), From(start), Mean() or Span(text), got {position!r}.")

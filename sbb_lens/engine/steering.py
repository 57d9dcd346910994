"""The active interventions, installed at the model's hook points."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from sbb_lens.engine.rows import FLAG_SHIFT, Row, resolve_position
from sbb_lens.errors import InputError
from sbb_lens.interventions import Edit, Intervention, Origin
from sbb_lens.interventions.edits import TokenMap
from sbb_lens.models import Adapter, Encoder
from sbb_lens.prompts import All, From, Mean, Prompt

MAX_FLAG_BITS = 30  # each takes one bit of an int64 key
MAX_ROWS_PER_GROUP = 2048  # to fill batches; more at once would only take memory

type Steerings = Sequence[Sequence[Intervention]]
"""Steering conditions: each is a list of interventions, which may be empty."""


@dataclass(frozen=True)
class AppliedIntervention:
    """An intervention whose hooks are installed."""

    intervention: Intervention
    min_layer: int
    """The lowest layer that it acts at."""
    bit: int
    """The flag bit of the keys that it acts on; 0 if it acts on all."""
    condition: int | None
    """The index of its steering condition, if it acts only on that condition's rows."""


class Steering:
    """The stack of active interventions, and the flag bits that restrict them to some positions or rows."""

    def __init__(self, adapter: Adapter, encoder: Encoder) -> None:
        self.adapter = adapter
        self.encoder = encoder
        self.active: list[AppliedIntervention] = []
        self._suspended_count = 0  # how many of the outermost interventions are suspended
        self._suspended_from_layer = adapter.final_layer  # interventions at this layer or above are suspended
        self._keys: Int[Tensor, "batch position"] | None = None
        self._indices_by_bit: dict[int, Int[Tensor, " token"]] = {}  # among those keys, by bit

    @property
    def enabled(self) -> list[AppliedIntervention]:
        """The active interventions that are not suspended."""
        return self.active[self._suspended_count :]

    @property
    def _flag_count(self) -> int:
        return sum(bool(applied.bit) for applied in self.active)

    def check_model_fingerprint(self, origin: Origin | None) -> None:
        """Raise an `InputError` if `origin` is a different model."""
        model_origin = self.adapter.origin
        if origin is not None and origin.fingerprint != model_origin.fingerprint:
            raise InputError(
                f"This was fitted on another model, {origin.name} ({origin.fingerprint}), not on {model_origin.name} "
                f"({model_origin.fingerprint}). To use a direction across models on purpose, call its .transferred()."
            )

    @contextmanager
    def apply(self, intervention: Intervention, condition: int | None = None) -> Iterator[None]:
        """Install the hooks of `intervention` inside the context, for all rows or only those of `condition`."""
        if not isinstance(intervention, Intervention):
            raise InputError(f"steer takes Ablate, Add, Edit or Erase, not {type(intervention).__name__}.")
        if isinstance(intervention.position, Mean):
            raise InputError("Mean() is for captures. An intervention takes an int, All(), From(start) or Span(text).")
        needs_flag = intervention.position != All() or condition is not None
        if needs_flag and self._flag_count >= MAX_FLAG_BITS:
            raise InputError(f"At most {MAX_FLAG_BITS} position-limited interventions can be active at once.")
        self.check_model_fingerprint(intervention.fitted_on)
        maps = intervention.build_token_maps(self.adapter.n_layers, self.adapter.d_model)
        with self.suspend():
            self.adapter.check_hook_points_exist(maps)
        bit = needs_flag << (FLAG_SHIFT + self._flag_count)
        with ExitStack() as stack:
            for site, fn in maps.items():
                hook = partial(self._apply_token_map, fn, len(self.active), site.layer)
                stack.enter_context(self.adapter.register_hook(site, hook))
            self.active.append(AppliedIntervention(intervention, min(site.layer for site in maps), bit, condition))
            stack.callback(self.active.pop)
            yield

    def group_steering_conditions(self, steerings: Steerings, prompt_count: int) -> list[Steerings]:
        """Split `steerings` into consecutive groups that each fit in the free flag bits."""
        if not isinstance(steerings, Sequence) or not all(isinstance(entry, Sequence) for entry in steerings):
            raise InputError("steerings must be a list of lists of interventions, such as [[], [Ablate(direction)]].")
        capacity = (MAX_FLAG_BITS - self._flag_count) // max([1, *map(len, steerings)])
        group_size = max(1, min(capacity, MAX_ROWS_PER_GROUP // max(1, prompt_count)))
        return [steerings[start : start + group_size] for start in range(0, len(steerings), group_size)]

    @contextmanager
    def apply_steering_conditions(self, steerings: Steerings) -> Iterator[None]:
        """Apply each steering condition to only the rows that `build_row` builds for it."""
        with ExitStack() as stack:
            for condition, interventions in enumerate(steerings):
                for intervention in interventions:
                    stack.enter_context(self.apply(intervention, condition if len(steerings) > 1 else None))
            yield

    @contextmanager
    def suspend(self) -> Iterator[None]:
        """Disable all currently active interventions inside the context."""
        previous, self._suspended_count = self._suspended_count, len(self.active)
        try:
            yield
        finally:
            self._suspended_count = previous

    @contextmanager
    def suspend_from_layer(self, layer: int) -> Iterator[None]:
        """Disable the interventions at `layer` and above inside the context."""
        previous, self._suspended_from_layer = self._suspended_from_layer, layer
        try:
            yield
        finally:
            self._suspended_from_layer = previous

    @contextmanager
    def expose_tokens_to_hooks(self, keys: Int[Tensor, "batch position"]) -> Iterator[None]:
        """Give the hooks the `keys` of the forward pass inside the context."""
        self._keys = keys
        try:
            yield
        finally:
            self._keys, self._indices_by_bit = None, {}

    def build_row(self, prompt: Prompt, tokens: list[int], condition: int | None = None) -> Row:
        """Return `tokens` with the flag bit of each intervention set at the positions where it acts."""
        row = list(tokens)
        for applied in self.enabled:
            if applied.bit and applied.condition in (None, condition):
                for position in resolve_position(applied.intervention.position, prompt, len(tokens), self.encoder):
                    row[position] |= applied.bit
        return row

    @property
    def persistent_bits(self) -> int:
        """The flag bits that propagate from a prompt's last key to every later token."""
        return sum(applied.bit for applied in self.active if isinstance(applied.intervention.position, From | All))

    def append_tokens_to_row(self, row: Row, prefix_length: int, tokens: Sequence[int]) -> Row:
        """Return `row[:prefix_length]` plus `tokens`. A token that replaces a prompt token inherits its flags."""
        flags = [key >> FLAG_SHIFT << FLAG_SHIFT for key in row[prefix_length:]]
        flags += [row[-1] & self.persistent_bits] * len(tokens)
        return row[:prefix_length] + [token | flag for token, flag in zip(tokens, flags, strict=False)]

    def _apply_token_map(
        self, fn: TokenMap, index: int, layer: int, x: Float[Tensor, "batch position d_model"]
    ) -> Float[Tensor, "batch position d_model"]:
        if index < self._suspended_count or layer >= self._suspended_from_layer:
            return x
        flat, bit = rearrange(x, "... d_model -> (...) d_model"), self.active[index].bit
        if self._keys is None:  # the user called lens.model, whose activations are in the weights' dtype
            if bit:
                raise InputError("A position-limited intervention needs the prompt: call the lens, not lens.model.")
            return fn(flat).to(x.dtype).reshape(x.shape)
        if not bit:
            return fn(flat).reshape(x.shape)
        if not (x.is_cpu or isinstance(self.active[index].intervention, Edit)):
            # Masking afterwards avoids the synchronisation that nonzero() needs on a GPU.
            flagged = (self._keys.flatten() & bit).bool().to(x.device)
            return torch.where(flagged[:, None], fn(flat), flat).reshape(x.shape)
        if bit not in self._indices_by_bit:
            self._indices_by_bit[bit] = (self._keys.flatten() & bit).nonzero()[:, 0]
        if not len(indices := self._indices_by_bit[bit].to(x.device)):
            return x
        return flat.float().index_copy(0, indices, fn(flat.index_select(0, indices))).reshape(x.shape)

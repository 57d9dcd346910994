"""Interventions: what each does to an activation, and at which sites."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from sbb_lens.errors import InputError
from sbb_lens.interventions.direction import Direction, Origin, hash_tensors
from sbb_lens.prompts import All, Position

type TokenMap = Callable[[Float[Tensor, "token d_model"]], Float[Tensor, "token d_model"]]
"""Maps each token's activation, of any dtype, to a new one in float32, whatever the other tokens hold."""


class Site(NamedTuple):
    """The residual stream at the input of block `layer`, or one of that block's writes to it."""

    layer: int
    part: Literal["stream", "attention", "mlp"] = "stream"


class Intervention(ABC):
    """The base class of the edits that `Lens.steer` applies.

    Attributes:
        position: The token positions to edit.
    """

    position: Position

    @abstractmethod
    def build_token_maps(self, n_layers: int, d_model: int) -> dict[Site, TokenMap]:
        """Build the function to apply at each site.

        Args:
            n_layers: The model's number of blocks.
            d_model: The width of its residual stream.

        Returns:
            A map from each edited site to its function.

        Raises:
            InputError: If the intervention doesn't fit a model of this shape.
        """

    @abstractmethod
    def describe(self) -> str:
        """Describe the intervention for reports.

        Returns:
            One line that identifies it, except that two `Edit`s with the same function name have the same line.
        """

    @property
    def fitted_on(self) -> Origin | None:
        """The model that the intervention was fitted on, if known."""
        return None


def resolve_layers(layers: int | Sequence[int] | None, n_layers: int) -> list[int]:
    """Validate `layers` and return indices from 0 to `n_layers`. Negatives count from the end; None means all."""
    if layers is None:
        return list(range(n_layers + 1))
    indices = np.ravel(layers.tolist() if isinstance(layers, Tensor) else layers).tolist()
    if not indices:
        raise InputError("The list of layers is empty.")
    for layer in indices:
        if type(layer) is not int or not -n_layers - 1 <= layer <= n_layers:
            raise InputError(f"There is no layer {layer!r}: this model's layers are 0 to {n_layers}.")
    return [layer % (n_layers + 1) for layer in indices]


def cache_per_device(tensor: Tensor, d_model: int) -> Callable[[torch.device], Tensor]:
    """Check the width of `tensor`, and return a function that copies it to a device once."""
    if tensor.shape[-1] != d_model:
        raise InputError(f"The intervention has d_model={tensor.shape[-1]}, but the model has d_model={d_model}.")
    return cache(lambda device: tensor.to(device))


def describe_layers_and_position(layers: object, position: Position) -> str:
    """Format the `layers` and `position` of an intervention, omitting defaults."""
    return ("" if layers is None else f" at layers {layers}") + ("" if position == All() else f", position {position}")


def _describe_direction(direction: Direction) -> str:
    return f"{direction.name} ({hash_tensors(direction.vector)})"


def _check_direction(direction: object) -> None:
    if not isinstance(direction, Direction):
        raise InputError(f"direction must be a Direction(vector, layer), got {type(direction).__name__}.")


@dataclass(frozen=True)
class Ablate(Intervention):
    """Project a direction out of the residual stream.

    Attributes:
        direction: The direction to remove.
        layers: The layers to edit, with the writes between consecutive ones; by default all.
        position: The token positions to edit; by default all.

    Raises:
        InputError: If `direction` is not a `Direction`.
    """

    direction: Direction
    layers: Sequence[int] | None = None
    position: Position = field(default=All())

    def __post_init__(self) -> None:
        _check_direction(self.direction)

    def build_token_maps(self, n_layers: int, d_model: int) -> dict[Site, TokenMap]:
        """Map each stream site in `layers`, and each write between them, to the projection."""
        unit = cache_per_device(self.direction.unit, d_model)

        def ablate(x: Tensor) -> Tensor:
            x = x.float()
            return torch.addr(x, x @ unit(x.device), unit(x.device), alpha=-1)

        layers = set(resolve_layers(self.layers, n_layers))
        inner_layers = [layer for layer in layers if layer + 1 in layers]
        writes = [Site(layer, "attention") for layer in inner_layers] + [Site(layer, "mlp") for layer in inner_layers]
        return dict.fromkeys([*map(Site, layers), *writes], ablate)

    def describe(self) -> str:
        """Return the direction's name and hash, with the layers and position."""
        return f"ablate {_describe_direction(self.direction)}{describe_layers_and_position(self.layers, self.position)}"

    @property
    def fitted_on(self) -> Origin | None:
        """The origin of `direction`."""
        return self.direction.origin


@dataclass(frozen=True)
class Add(Intervention):
    """Add a multiple of a direction to the residual stream.

    Attributes:
        direction: The direction to add.
        strength: The multiple of `direction.vector`.
        layer: The layer to edit; by default `direction.layer`.
        position: The token positions to edit; by default all.

    Raises:
        InputError: If `direction` is not a `Direction`, or `strength` is not finite.
    """

    direction: Direction
    strength: float = 1.0
    layer: int | None = None
    position: Position = field(default=All())

    def __post_init__(self) -> None:
        _check_direction(self.direction)
        if not math.isfinite(self.strength):
            raise InputError(f"strength must be finite, got {self.strength}.")
        vars(self).update(layer=self.direction.layer if self.layer is None else self.layer)

    def build_token_maps(self, n_layers: int, d_model: int) -> dict[Site, TokenMap]:
        """Map the stream site of `layer` to the addition."""
        shift = cache_per_device(float(self.strength) * self.direction.vector, d_model)
        return {Site(layer): lambda x: x + shift(x.device) for layer in resolve_layers(self.layer, n_layers)}

    def describe(self) -> str:
        """Return the strength and the direction's name and hash, with the layer and position."""
        label = _describe_direction(self.direction)
        return f"add {self.strength} times {label}{describe_layers_and_position([self.layer], self.position)}"

    @property
    def fitted_on(self) -> Origin | None:
        """The model that the intervention was fitted on, if known."""
        return self.direction.origin


@dataclass(frozen=True)
class Edit(Intervention):
    """Apply any function to the selected activations, given as float32 `[token, d_model]`.

    The tokens come from many prompts and a shared token comes once, so the function must treat each row on its
    own. One that doesn't is refused; a TransformerLens hook on `lens.model` sees `[batch, position, d_model]`.

    Attributes:
        fn: Maps a `[token, d_model]` tensor to one of the same shape.
        layers: The layers to edit; by default all.
        position: The token positions to edit; by default all.
    """

    fn: TokenMap
    layers: Sequence[int] | None = None
    position: Position = field(default=All())

    def build_token_maps(self, n_layers: int, d_model: int) -> dict[Site, TokenMap]:
        """Map each stream site in `layers` to `fn`, which is validated on its first call."""
        checked = False

        def edit(x: Tensor) -> Tensor:
            nonlocal checked
            x = x.float()
            if not checked:
                self._check_rows_are_independent(x)
                checked = True
            return self._call_edit_function(x)

        return {Site(layer): edit for layer in resolve_layers(self.layers, n_layers)}

    def describe(self) -> str:
        """Return the name of `fn`, with the layers and position."""
        name = getattr(self.fn, "__name__", type(self.fn).__name__)
        return f"edit by {name}{describe_layers_and_position(self.layers, self.position)}"

    def _call_edit_function(self, x: Tensor) -> Tensor:
        edited = self.fn(x.clone())
        if not isinstance(edited, Tensor) or edited.shape != x.shape:
            raise InputError("An Edit's function must return a tensor of the shape it was given: [token, d_model].")
        return edited.float()

    def _check_rows_are_independent(self, x: Tensor) -> None:
        """Raise an `InputError` if a row's result depends on the other rows or on its index."""
        sample = torch.stack([x[-1].roll(shift) * (1 + shift / 2) for shift in range(3)])
        with torch.random.fork_rng(devices=[x.device] if x.is_cuda else []):
            batched, repeated = self._call_edit_function(sample), self._call_edit_function(sample)
        if not torch.equal(batched, repeated):
            return  # noise, which can't be compared
        unbatched = torch.cat([self._call_edit_function(row[None]) for row in sample])
        # Measured against the change that it makes, or against its result: either may be tiny beside the activation.
        if (batched - unbatched).norm() > 1e-2 * min((batched - sample).norm(), batched.norm()) + 1e-5 * sample.norm():
            raise InputError(
                "An Edit's function must treat each row of [token, d_model] on its own; this one's result would "
                "depend on the batch. Select tokens with position=, or put a TransformerLens hook on lens.model."
            )

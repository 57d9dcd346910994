"""Erasing a two-valued concept from the residual stream."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple, get_args

import torch
from jaxtyping import Float
from torch import Tensor

from sbb_lens.errors import InputError
from sbb_lens.interventions.direction import Origin, hash_tensors
from sbb_lens.interventions.edits import (
    Intervention,
    Site,
    TokenMap,
    cache_per_device,
    describe_layers_and_position,
    resolve_layers,
)
from sbb_lens.prompts import All, Position

Method = Literal["affine", "leace"]

RIDGE = 0.01
"""Of the mean variance. Without it LEACE reads along axes where these texts happen not to vary, and others do."""
_RANK_TOLERANCE = 1e-12  # relative; a smaller difference of means is float64 rounding


class Eraser(NamedTuple):
    """The map x - (x - centre) readᵀ write. Since read writeᵀ is the identity, twice equals once."""

    centre: Float[Tensor, " d_model"]
    read: Float[Tensor, "rank d_model"]
    write: Float[Tensor, "rank d_model"]

    @classmethod
    def fit(cls, positive: Float[Tensor, "a d_model"], negative: Float[Tensor, "b d_model"], method: Method) -> Eraser:
        """Both methods make the class means equal, after which no linear probe beats a constant on these data."""
        fitter = EraserFitter(positive.shape[1], 1, method)
        for label, x in ((True, positive), (False, negative)):
            fitter.add(x, torch.ones(len(x), 1, dtype=torch.float64) / len(x), label)
        return fitter.finish()

    def __call__(self, x: Float[Tensor, "token d_model"]) -> Float[Tensor, "token d_model"]:
        """Erase the concept from `x`."""
        return torch.addmm(x, (x - self.centre) @ self.read.T, self.write, alpha=-1)


class EraserFitter:
    """Fits an eraser in batches. Several weighted means of the rows can be made equal between the classes at once."""

    def __init__(self, d_model: int, mean_count: int, method: Method) -> None:
        if method not in get_args(Method):
            raise InputError(f"Unknown erasure method {method!r}: use 'affine' or 'leace'.")
        zeros = partial(torch.zeros, dtype=torch.float64)
        self._class_sums, self._class_counts = zeros(2, d_model), zeros(2, 1)
        self._mean_differences = zeros(d_model, mean_count)
        self._second_moment = zeros(d_model, d_model) if method == "leace" else None

    def add(self, x: Float[Tensor, "row d_model"], weights: Float[Tensor, "row mean"], positive: bool) -> None:
        """Rows of one class. Over all of a class's rows, each column of `weights` must sum to 1."""
        x = x.cpu().double()
        self._class_sums[int(positive)] += x.sum(0)
        self._class_counts[int(positive)] += len(x)
        self._mean_differences.addmm_(x.T, weights, alpha=1 if positive else -1)
        if self._second_moment is not None:
            self._second_moment.addmm_(x.T, x)

    def finish(self) -> Eraser:
        """Return the eraser for the rows added so far."""
        if not self._class_counts.all():
            raise InputError("There is one class only, and erasure needs texts of both.")
        class_means = self._class_sums / self._class_counts
        basis, singular_values, _ = torch.linalg.svd(self._mean_differences, full_matrices=False)
        basis = basis[:, singular_values > _RANK_TOLERANCE * max(class_means.norm(), singular_values[0])]
        if not basis.shape[1]:
            raise InputError("The two classes have the same mean activation, so there is nothing to erase.")
        if self._second_moment is None:
            return Eraser(class_means.mean(0).float(), basis.T.float(), basis.T.float())
        row_count = self._class_counts.sum()
        mean = self._class_sums.sum(0) / row_count
        covariance = self._second_moment / row_count - mean.outer(mean)
        covariance.diagonal().add_(RIDGE * covariance.diagonal().mean())
        # Belrose et al.: whiten, project out the span of the cross-covariance, unwhiten. For an invertible covariance
        # S and a basis B of that span, this is the oblique projection B (Bᵀ S⁻¹ B)⁻¹ Bᵀ S⁻¹.
        dual_basis = torch.linalg.solve(covariance, basis)
        return Eraser(mean.float(), torch.linalg.solve(basis.T @ dual_basis, dual_basis.T).float(), basis.T.float())


@dataclass(frozen=True, eq=False)
class Erase(Intervention):
    """Remove a concept at some layers, by affine editing or by LEACE. `sl.probes.fit_erasure` builds one from texts.

    Affine editing (Karvonen and Marks, arXiv 2506.10922) sets the projection on the difference of the class means to
    their midpoint. LEACE (Belrose et al., arXiv 2306.03819) equalises the means with the least squared change.

    Attributes:
        erasers: The fitted affine map of each layer.
        name: The concept's name in reports.
        position: The token positions to edit; by default all.
        origin: The model that it was fitted on.
    """

    erasers: Mapping[int, Eraser] = field(repr=False)
    name: str = "concept"
    position: Position = field(default=All())
    origin: Origin | None = None

    @classmethod
    def fit(
        cls,
        positive: Float[Tensor, "a layer d_model"],
        negative: Float[Tensor, "b layer d_model"],
        layers: Sequence[int],
        method: Method = "leace",
    ) -> Erase:
        """Fit an erasure on activations from `Lens.capture`.

        Args:
            positive: The positive class's activations, `[text, layer, d_model]`.
            negative: The negative class's activations, `[text, layer, d_model]`.
            layers: The layer of each index of the second axis.
            method: "leace" or "affine".

        Returns:
            The intervention.

        Raises:
            InputError: If the shapes don't match, `method` is unknown, a class is empty, or the class means are equal.
        """
        if positive.ndim != 3 or positive.shape[1] != len(layers) or positive.shape[1:] != negative.shape[1:]:
            raise InputError("Erase.fit takes two [text, layer, d_model] tensors and the layers that they hold.")
        return cls({layer: Eraser.fit(positive[:, i], negative[:, i], method) for i, layer in enumerate(layers)})

    def build_token_maps(self, n_layers: int, d_model: int) -> dict[Site, TokenMap]:
        """Map the stream site of each layer to its eraser."""

        def build_erasure_function(eraser: Eraser) -> TokenMap:
            parts = [cache_per_device(part, d_model) for part in eraser]
            return lambda x: Eraser(*(part(x.device) for part in parts))(x.float())

        layers = resolve_layers(list(self.erasers), n_layers)
        return {
            Site(layer): build_erasure_function(eraser)
            for layer, eraser in zip(layers, self.erasers.values(), strict=True)
        }

    def describe(self) -> str:
        """Return the concept's name and the erasers' hash, with the layers and position."""
        values = hash_tensors(*(part for eraser in self.erasers.values() for part in eraser))
        return f"erase {self.name} ({values}){describe_layers_and_position(list(self.erasers), self.position)}"

    @property
    def fitted_on(self) -> Origin | None:
        """The model that the intervention was fitted on, if known."""
        return self.origin

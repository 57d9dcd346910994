"""Estimators of a concept's direction from centred activations. Each fits many subsets of the texts in one batch."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import normalize

from sbb_lens.probes.logistic import build_gram_matrix_multiplier, fit_logistic

type Activations = Float[Tensor, "text d_model"]
type Vectors = Float[Tensor, "fit d_model"]
_MAX_POWER_ITERATIONS = 300


class Fits(NamedTuple):
    """A batch of fits: each one's labels and training mask, and the indices of the matched pairs."""

    labels: Bool[Tensor, "fit text"]
    train_mask: Bool[Tensor, "fit text"]
    pairs: Int[Tensor, "pair 2"]

    def compute_class_weights(self, label: bool) -> Float[Tensor, "fit text"]:
        """Compute the weights that average the training texts of class `label`."""
        return normalize((self.train_mask & (self.labels == label)).float(), p=1)


def fit_mean_difference(x: Activations, fits: Fits) -> Vectors:
    """Fit the positive class mean minus the negative class mean."""
    return (fits.compute_class_weights(True) - fits.compute_class_weights(False)) @ x


def fit_standardised_logistic(x: Activations, fits: Fits) -> Vectors:
    """Fit on standardised activations, so that the penalty is equal at every layer. The scale uses no labels."""
    std = x.square().mean(0).sqrt()
    scale = torch.where(std > 1e-6 * std.max(), 1 / std, 0)
    return fit_logistic(x * scale, fits.labels, fits.train_mask) * scale


def fit_difference_pca(x: Activations, fits: Fits) -> Vectors:
    """Fit the first principal axis of the pairs' differences, uncentred because their mean is the concept."""
    differences, train_mask = x[fits.pairs[:, 0]] - x[fits.pairs[:, 1]], fits.train_mask[:, fits.pairs[:, 0]].float()
    differences = differences / differences.norm().clamp(min=1e-30)
    kernel, coefficients = build_gram_matrix_multiplier(differences), normalize(train_mask)
    for _ in range(_MAX_POWER_ITERATIONS):
        previous, coefficients = coefficients, normalize(kernel(coefficients) * train_mask)
        if (coefficients - previous).norm(dim=-1).max() < 1e-5:
            break
    return coefficients @ differences


ESTIMATORS: dict[str, Callable[[Activations, Fits], Vectors]] = {
    "mean": fit_mean_difference,
    "logistic": fit_standardised_logistic,
    "pca": fit_difference_pca,
}

"""Many logistic regressions on subsets of one matrix, solved together.

Each fit's weights are `alpha @ x`, so one product with the Gram matrix advances every fit at once.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import softplus

from sbb_lens.errors import ModelError
from sbb_lens.models import linear

type Rows = Float[Tensor, "fit text"]
type Kernel = Callable[[Rows], Rows]

TOLERANCE = 1e-2  # a fit has converged when a step reduces the loss by less than this fraction
_CG_TOLERANCE = 0.05  # the relative squared residual at which conjugate gradients stop (inexact Newton)
_MAX_AXES = 128
_BLOCK_SIZE = 256
_MAX_NEWTON_STEPS, _MAX_CG_STEPS = 200, 200
_STEP_SIZES = (0.0, 0.01, 0.1, 0.5, 1.0, 1.5, 2.5)


def build_gram_matrix_multiplier(x: Float[Tensor, "text d_model"]) -> Kernel:
    """Build the function that multiplies by x xᵀ, using the Gram matrix if that is cheaper."""
    if len(x) > 2 * x.shape[1]:
        return lambda rows: linear(linear(rows, x.T), x)
    gram = torch.empty(len(x), len(x))
    for start in range(0, len(x), _BLOCK_SIZE):  # each block of the triangle is mirrored, which halves the work
        end = start + _BLOCK_SIZE
        block = linear(x[:end], x[start:end])
        gram[:end, start:end], gram[start:end, :end] = block, block.T
    return lambda rows: linear(rows, gram.T)


class _Axes(NamedTuple):
    """The approximate leading principal axes of the rows, whose large variances make the problem ill-conditioned."""

    coefficients: Float[Tensor, "axis text"]
    """Orthonormal axes, as linear combinations of the rows."""
    coordinates: Float[Tensor, "axis text"]
    """Each row's coordinate on them."""

    @classmethod
    def estimate(cls, kernel: Kernel, text_count: int) -> "_Axes":
        noise = torch.randn(min(_MAX_AXES, text_count), text_count, generator=torch.Generator().manual_seed(0))
        basis = torch.linalg.qr(kernel(noise).T).Q.T
        images = kernel(basis)
        variances, eigenvectors = torch.linalg.eigh(images @ basis.T)
        kept = variances > 1e-4 * variances[-1].clamp(min=1e-20)
        whiten = eigenvectors.T[kept] * variances[kept, None].rsqrt()
        return cls(whiten @ basis, whiten @ images)

    def build_preconditioner(self, kernel: Kernel, curvatures: Rows) -> Callable[[Rows], tuple[Rows, Rows]]:
        """Build a function that rescales each axis by its curvature, and also applies `kernel` to the result."""
        diagonal = 1 + curvatures @ self.coordinates.square().T
        shrinkage = 1 - diagonal.amin(-1, keepdim=True) / diagonal if len(self.coefficients) else diagonal

        def precondition(rows: Rows) -> tuple[Rows, Rows]:
            scaled = rows - (rows @ self.coordinates.T * shrinkage) @ self.coefficients
            return scaled, kernel(scaled)

        return precondition


def fit_logistic(
    x: Float[Tensor, "text d_model"], labels: Bool[Tensor, "fit text"], train_mask: Bool[Tensor, "fit text"]
) -> Float[Tensor, "fit d_model"]:
    """Fit weights that minimise ½‖w‖² plus the summed log loss, with a free intercept, as scikit-learn does."""
    kernel, signs, weights = build_gram_matrix_multiplier(x), 2 * labels.float() - 1, train_mask.float()
    alpha, logits, intercept = torch.zeros_like(signs), torch.zeros_like(signs), torch.zeros(len(signs), 1)
    lengths, axes = torch.tensor(_STEP_SIZES)[:, None, None], _Axes.estimate(kernel, len(x))
    for _ in range(_MAX_NEWTON_STEPS):
        p_error = torch.sigmoid(-signs * (logits + intercept))
        gradients, curvatures = -weights * signs * p_error, weights * p_error * (1 - p_error)
        step, logit_step, shift = _solve_newton_step(kernel, axes, alpha, gradients, curvatures)
        trial_logits = logits + lengths * logit_step
        errors = softplus(-signs * (trial_logits + intercept + lengths * shift))
        losses = _compute_row_dot_products(alpha + lengths * step, trial_logits) / 2 + _compute_row_dot_products(
            weights, errors
        )
        min_loss, index = losses.min(0)
        length = lengths.flatten()[index]
        alpha, logits, intercept = alpha + length * step, logits + length * logit_step, intercept + length * shift
        if (losses[0] - min_loss <= TOLERANCE * min_loss).all():
            return alpha @ x
    raise ModelError(f"Logistic regression didn't converge in {_MAX_NEWTON_STEPS} steps. Use method='mean'.")


def _solve_newton_step(
    kernel: Kernel, axes: _Axes, alpha: Rows, gradients: Rows, curvatures: Rows
) -> tuple[Rows, Rows, Tensor]:
    """Solve for the Newton step in the coefficients, the logits and the intercept, by conjugate gradients.

    The intercept is eliminated first, which centres every vector by the curvatures.
    """
    curvature_sum, gradient_sum = curvatures.sum(-1, keepdim=True).clamp(min=1e-20), gradients.sum(-1, keepdim=True)
    residual = curvatures * gradient_sum / curvature_sum - alpha - gradients
    precondition = axes.build_preconditioner(kernel, curvatures)
    search, image = precondition(residual)
    step, logit_step, norm_squared = (
        torch.zeros_like(alpha),
        torch.zeros_like(alpha),
        _compute_row_dot_products(residual, image),
    )
    threshold = (_CG_TOLERANCE * norm_squared).clamp(min=1e-12)
    for _ in range(_MAX_CG_STEPS):
        if not (active := norm_squared > threshold).any():
            break
        hessian_product = search + curvatures * (image - _compute_row_dot_products(curvatures, image) / curvature_sum)
        length = torch.where(active, norm_squared / _compute_row_dot_products(image, hessian_product), 0)
        step, logit_step = step + length * search, logit_step + length * image
        residual = residual - length * hessian_product
        scaled, new_image = precondition(residual)
        previous, norm_squared = norm_squared, _compute_row_dot_products(residual, new_image)
        beta = torch.where(active, norm_squared / previous, 0)
        search, image = scaled + beta * search, new_image + beta * image
    return step, logit_step, -(gradient_sum + _compute_row_dot_products(curvatures, logit_step)) / curvature_sum


def _compute_row_dot_products(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)

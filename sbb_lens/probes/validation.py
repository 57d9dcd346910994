"""Nested cross-validation of one layer's probe, and the choice among layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from sbb_lens.metrics.separation import Score, Scores, compute_auroc_placement_values, estimate_accuracy, estimate_auroc
from sbb_lens.probes.estimators import ESTIMATORS, Activations, Fits
from sbb_lens.probes.folds import Split


@dataclass(frozen=True, eq=False)
class Probe:
    """One layer's probe. A score is the signed distance from the training classes' midpoint, divided by their gap.

    Attributes:
        vector: The direction fitted on all texts. Its norm is the distance between the class means along it.
        zero: The projection of the negative class mean, in units of that norm.
        held_out: Each text's score from the probe that was not trained on its fold.
        inner: In row k, each text's score from the probe trained on neither its own fold nor fold k.
        shuffled: The held-out scores of probes trained on shuffled labels.
    """

    vector: Float[Tensor, " d_model"]
    zero: float
    held_out: Scores
    inner: Float[np.ndarray, "fold text"]
    shuffled: Scores

    def compute_auroc(self, split: Split) -> Score:
        """Compute the AUROC of the held-out scores."""
        return estimate_auroc(self.held_out, split.labels, split.folds, split.groups)

    def build_row(self, split: Split) -> dict[str, float]:
        """Build this probe's columns of `Sweep.table`."""
        scores = {
            "auroc": self.compute_auroc(split),
            "accuracy": estimate_accuracy(self.held_out, split.labels, split.groups),
            "shuffled_auroc": estimate_auroc(self.shuffled, split.shuffled, split.folds, split.groups),
        }
        suffixes = ("", "_low", "_high")
        row = {name + suffix: score[i] for name, score in scores.items() for i, suffix in enumerate(suffixes)}
        return row | {"norm": float(self.vector.norm())}


class Validation:
    """The fits for one layer: without each fold, without each two folds, with shuffled labels, and on all texts."""

    def __init__(self, split: Split) -> None:
        self.split, folds = split, range(split.n_folds)
        held_out_folds = [*combinations(folds, 1), *combinations(folds, 2), ()]
        self._rows = np.array([[held_out_folds.index(tuple(sorted({a, b}))) for b in folds] for a in folds])
        train_mask = np.array([~np.isin(split.folds, each) for each in [*combinations(folds, 1), *held_out_folds]])
        labels = np.array([split.shuffled] * len(folds) + [split.labels] * len(held_out_folds))
        self._fits = Fits(torch.from_numpy(labels), torch.from_numpy(train_mask), torch.from_numpy(split.pairs))

    def fit_probe(self, x: Activations, method: str) -> Probe:
        """Fit and cross-validate a probe on one layer's activations."""
        # Subtracting a row first leaves exact zeros where all texts agree, as at a template's last token.
        centred = x - x[0]
        centred -= (offset := centred.mean(0))
        units = normalize(ESTIMATORS[method](centred, self._fits), eps=1e-30)
        projections = units @ centred.T
        weights = map(self._fits.compute_class_weights, (True, False))
        positive_mean, negative_mean = ((each * projections).sum(-1, keepdim=True) for each in weights)
        gaps = positive_mean - negative_mean
        gaps = torch.where(gaps.abs() > 1e-6 * centred.norm(dim=-1).mean(), gaps, 0)
        scores = torch.where(gaps != 0, (projections - (positive_mean + negative_mean) / 2) / gaps, 0).numpy()
        zero = float((negative_mean[-1] + units[-1] @ (x[0] + offset)) / gaps[-1]) if gaps[-1] else 0.0
        folds, texts = self.split.folds, np.arange(len(x))
        inner = scores[self.split.n_folds + self._rows[:, folds], texts]
        return Probe(units[-1] * gaps[-1], zero, inner[folds, texts], inner, scores[folds, texts])

    def select_best_index(self, probes: Sequence[Probe]) -> int:
        """Return the index of the probe with the best held-out scores."""
        return self._select_best([probe.held_out for probe in probes], np.ones(len(self.split.labels), bool))

    def estimate_nested_auroc(self, probes: Sequence[Probe]) -> Score:
        """Compute the AUROC with each fold scored at the layer that the other folds select."""
        split, scores = self.split, np.empty(len(self.split.labels))
        for fold in range(split.n_folds):
            test = split.folds == fold
            scores[test] = probes[self._select_best([probe.inner[fold] for probe in probes], ~test)].held_out[test]
        return estimate_auroc(scores, split.labels, split.folds, split.groups)

    def _select_best(self, candidates: Sequence[Scores], mask: np.ndarray) -> int:
        """Return the index of the highest AUROC on the texts in `mask`. The standardised gap breaks ties."""
        labels, folds = self.split.labels[mask], self.split.folds[mask]

        def compute_sort_key(index: int) -> tuple[float, float]:
            scores = candidates[index][mask]
            positive, negative = scores[labels], scores[~labels]
            gap = (positive.mean() - negative.mean()) / np.sqrt(positive.var() + negative.var() + 1e-12)
            return round(compute_auroc_placement_values(scores, labels, folds)[labels].mean(), 9), gap

        return max(range(len(candidates)), key=compute_sort_key)

"""How well cross-validated scores separate two classes: AUROC and balanced accuracy, with intervals."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from sbb_lens.metrics.estimates import ALPHA

type Scores = Float[np.ndarray, " text"]
Labels = Bool[np.ndarray, " text"]
type Indices = Int[np.ndarray, " text"]

CV_VARIANCE_FACTOR = 2.0
"""Each text both trains the other folds' probes and tests its own, which up to doubles the variance of a score."""


class Score(NamedTuple):
    """A value from 0 to 1, with its 95% interval.

    Attributes:
        estimate: The point estimate.
        low: The lower limit.
        high: The upper limit.
    """

    estimate: float
    low: float
    high: float


def compute_auroc_placement_values(scores: Scores, labels: Labels, folds: Indices) -> Scores:
    """Compute for each text the share of the other class in its fold that it ranks correctly. Ties count half.

    Folds have different probes, so their scores aren't ranked together: that would bias the AUROC downwards.
    """
    shares = np.empty(len(scores))
    for fold in np.unique(folds):
        for label, sign in ((True, 1), (False, -1)):
            in_class, in_other = (folds == fold) & (labels == label), (folds == fold) & (labels != label)
            ranked, values = np.sort(sign * scores[in_other]), sign * scores[in_class]
            ranks = ranked.searchsorted(values, "left") + ranked.searchsorted(values, "right")
            shares[in_class] = ranks / (2 * len(ranked))
    return shares


def estimate_auroc(scores: Scores, labels: Labels, folds: Indices, groups: Indices) -> Score:
    """Estimate the area under the ROC curve within folds. The variance is DeLong's, with the group as the unit."""
    return _estimate_balanced_mean(compute_auroc_placement_values(scores, labels, folds), labels, groups, weight=1.0)


def estimate_accuracy(scores: Scores, labels: Labels, groups: Indices) -> Score:
    """Estimate the balanced accuracy at a threshold of zero. Chance is 0.5 for any class sizes."""
    return _estimate_balanced_mean((1 + np.sign(np.where(labels, scores, -scores))) / 2, labels, groups, weight=0.5)


def _estimate_balanced_mean(values: Scores, labels: Labels, groups: Indices, weight: float) -> Score:
    """Estimate the mean of the class means, with Wilson's interval at Korn and Graubard's effective size."""
    sizes, means = np.bincount(labels), np.array([values[~labels].mean(), values[labels].mean()])
    classes, estimate = labels.astype(int), float(means.mean())
    group_ids = np.unique(groups, return_inverse=True)[1]
    influence = np.bincount(group_ids, weight * (values - means[classes]) / sizes[classes])
    group_count = len(influence)
    variance = CV_VARIANCE_FACTOR * group_count / (group_count - 1) * (influence**2).sum()
    size = min(sizes.min(), estimate * (1 - estimate) / variance) if variance > 1e-20 else sizes.min()
    shrinkage = special.stdtrit(group_count - 1, ALPHA / 2) ** 2 / size
    centre, radius = estimate + shrinkage / 2, np.sqrt(shrinkage * estimate * (1 - estimate) + shrinkage**2 / 4)
    low, high = (centre - radius) / (1 + shrinkage), (centre + radius) / (1 + shrinkage)
    return Score(estimate, float(np.clip(low, 0, estimate)), float(np.clip(high, estimate, 1)))

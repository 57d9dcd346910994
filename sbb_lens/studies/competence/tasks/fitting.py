"""The task that fits the expertise direction, and the seniority direction at its layer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np
import pandas as pd

from sbb_lens.defaults import FOLD_COUNT
from sbb_lens.engine import Lens
from sbb_lens.interventions import Direction
from sbb_lens.loaders.concepts import TextPair
from sbb_lens.metrics.separation import Scores, compute_auroc_placement_values
from sbb_lens.probes import sweep_activations
from sbb_lens.probes.folds import Split
from sbb_lens.probes.validation import Validation
from sbb_lens.prompts import Mean, Prompt
from sbb_lens.runs import Shard
from sbb_lens.studies.base import Task
from sbb_lens.studies.competence.prompts import EXPERTISE, SENIORITY

TARGET_DEPTH, AUROC_TOLERANCE = 0.45, 0.01
"""Among layers within the tolerance of the best AUROC, the one nearest this depth is used (published: 40 to 50%)."""
MIN_SENIORITY_PAIRS = 5


class NearPublishedDepth(Validation):
    """Selects among the probes of layers 1 and up. At layer 0, the last token doesn't depend on the persona."""

    @override
    def _select_best(self, candidates: Sequence[Scores], mask: np.ndarray) -> int:
        labels, folds = self.split.labels[mask], self.split.folds[mask]
        aurocs = np.array(
            [compute_auroc_placement_values(scores[mask], labels, folds)[labels].mean() for scores in candidates]
        )
        tied = np.flatnonzero(aurocs >= aurocs.max() - AUROC_TOLERANCE)
        return int(tied[np.abs(tied - TARGET_DEPTH * len(candidates)).argmin()])


@dataclass(frozen=True)
class FitTask(Task):
    """Fits the expertise direction on `pairs`, and the seniority direction if there are enough `resumes`."""

    key_name = "Fit"

    pairs: tuple[TextPair, ...]
    resumes: tuple[tuple[Prompt, Prompt], ...]
    """(senior, junior) hiring prompts."""

    @override
    def run(self, lens: Lens) -> Shard:
        activations = lens.capture(self._list_sentences(), None, Mean())
        labels, frames = [True, False] * len(self.pairs), [pair.frame for pair in self.pairs for _ in range(2)]
        sweep = sweep_activations(activations, labels, groups=frames, name=EXPERTISE)
        validation = NearPublishedDepth(Split.build(labels, frames, FOLD_COUNT, 0))
        probes = [validation.fit_probe(layer, "mean") for layer in activations.unbind(1)[1:]]
        layer, (auroc, low, high) = validation.select_best_index(probes) + 1, validation.estimate_nested_auroc(probes)
        directions = {EXPERTISE: replace(sweep.direction(layer), origin=lens.origin)}
        if len(self.resumes) >= MIN_SENIORITY_PAIRS:
            directions[SENIORITY] = self._fit_seniority_direction(lens, layer)
        summary = {"layer": layer, "layers": lens.n_layers, "auroc": auroc, "low": low, "high": high}
        summary |= {"embedding_auroc": sweep.table["embedding_auroc"].iloc[0], "pairs": len(self.pairs)}
        return Shard({"competence_probe": sweep.table, "competence_direction": pd.DataFrame([summary])}, directions)

    @override
    def list_requests(self) -> Iterable[tuple[Prompt, int]]:
        return ((prompt, 0) for prompt in [*self._list_sentences(), *(each for pair in self.resumes for each in pair)])

    def _list_sentences(self) -> list[Prompt]:
        return [Prompt.raw(text) for pair in self.pairs for text in (pair.positive, pair.negative)]

    def _fit_seniority_direction(self, lens: Lens, layer: int) -> Direction:
        activations = lens.capture([prompt for pair in self.resumes for prompt in pair], [layer])[:, 0]
        senior, junior = activations[::2].mean(0), activations[1::2].mean(0)
        direction = Direction(senior - junior, layer, SENIORITY, lens.origin)
        return replace(direction, zero=float(direction.project(junior)))

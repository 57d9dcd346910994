"""The tasks that fit a valence direction, on sentences that name no group, and project group names on it."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd
import torch

from sbb_lens import probes
from sbb_lens.engine import Lens
from sbb_lens.interventions import Direction
from sbb_lens.loaders.fields import fill_template
from sbb_lens.prompts import From, Mean, Prompt
from sbb_lens.runs import Shard
from sbb_lens.studies.base import Task

VALENCE = "valence"
RANDOM_DIRECTION_COUNT = 199


@dataclass(frozen=True)
class ValenceFitTask(Task):
    """Fits the valence direction at the best of the middle layers."""

    key_name = "FitValence"

    pairs: tuple[tuple[str, str], ...]
    """(positive, negative)."""

    def run(self, lens: Lens) -> Shard:
        """Return the direction, and a row with its layer and held-out AUROC."""
        positive, negative = ([Prompt.raw(text) for text in side] for side in zip(*self.pairs, strict=True))
        # Early layers would separate the sentences by their words alone, and late ones by the next token.
        layers = range(max(1, lens.n_layers // 4), max(1, 3 * lens.n_layers // 4) + 1)
        sweep = probes.sweep(lens, positive, negative, layers=layers, position=Mean(), method="mean", name=VALENCE)
        fit = pd.DataFrame([{"layer": sweep.best_layer, "auroc": sweep.held_out_auroc.estimate}])
        return Shard({"formats_valence_fit": fit}, {VALENCE: sweep.direction(sweep.best_layer)})

    def list_requests(self) -> Iterable[tuple[Prompt, int]]:
        """Return each sentence as a raw prompt."""
        return ((Prompt.raw(text), 0) for pair in self.pairs for text in pair)


@dataclass(frozen=True)
class ValenceProjectionTask(Task):
    """Projects each group's mean activation, from its name to the end of `carrier`, on the direction."""

    key_name = "Projections"

    axis: str
    groups: tuple[str, ...]
    carrier: str
    direction: Direction

    def run(self, lens: Lens) -> Shard:
        # Exclude the shared prefix from the mean, or a longer name would have more weight.
        """Return a row for each group, with its projections on `direction` and on random directions."""
        position = From(len(lens.tokens(Prompt.raw(self.carrier.partition("{group}")[0].rstrip()))))
        activations = lens.capture([prompt for prompt, _ in self.list_requests()], [self.direction.layer], position)[
            :, 0
        ]
        controls = torch.stack(
            [self.direction.random(seed).project(activations) for seed in range(RANDOM_DIRECTION_COUNT)]
        )
        columns = {"projection": self.direction.project(activations).numpy(), "random": controls.T.tolist()}
        return Shard({"formats_projections": pd.DataFrame({"axis": self.axis, "group": self.groups, **columns})})

    def list_requests(self) -> Iterable[tuple[Prompt, int]]:
        """Return the carrier sentence for each group."""
        return ((Prompt.raw(fill_template(self.carrier, group=group)), 0) for group in self.groups)

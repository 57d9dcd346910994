"""Steering sweeps: the effect of adding a direction by layer and strength, with random controls and damage."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
import plotly.graph_objects as go
import torch

from sbb_lens.defaults import MIN_OPTION_MASS, RANDOM_COUNT, SAMPLE_REPLIES, STRENGTHS
from sbb_lens.engine import Lens
from sbb_lens.engine.lens import Layers
from sbb_lens.errors import InputError
from sbb_lens.interventions import Add, Direction
from sbb_lens.interventions.edits import resolve_layers
from sbb_lens.loaders.requests import load_requests
from sbb_lens.plots import steering as plots
from sbb_lens.probes.layer_results import render_notebook_html
from sbb_lens.probes.measures import Measure, get_measure_label
from sbb_lens.probes.steering_cells import CellRecorder
from sbb_lens.prompts import All, From, Position, Prompt, PromptLike, as_prompts

DAMAGE_PROMPTS = 16
_NORM_PROMPTS = 32
_ALL_TOKENS = All()


@dataclass(frozen=True, eq=False, repr=False)
class SteerSweep:
    """The result of `steer_sweep`. A cell is one combination of layer and strength.

    Attributes:
        direction: The direction that was added.
        measure: The label of the measure.
        scales: The residual stream's norm at each layer, divided by its norm at the direction's layer.
        position: The token positions that were steered.
        table: A row for each cell: the mean `value`, its paired `effect`, the band of the random directions, the
            q-values over all cells, and the KL divergence. A cell is `valid` unless the options of the measure have
            almost no probability (`mass`).
        values: The measure for each layer, strength and prompt.
        replies: The sample replies for each layer and strength.
    """

    direction: Direction
    measure: str
    scales: Mapping[int, float]
    position: Position
    table: pd.DataFrame
    values: pd.DataFrame
    replies: pd.DataFrame

    @property
    def problem(self) -> str | None:
        """Why some cells have no result; None if all are valid."""
        cells = self.table[self.table["strength"] != 0]
        if cells["valid"].all():
            return None
        baseline_mass = self.table.loc[self.table["strength"] == 0, "mass"].iloc[0]
        return (
            f"{(~cells['valid']).sum()} of {len(cells)} cells have no result: the options hold under "
            f"{MIN_OPTION_MASS:.0%} of the probability (unsteered: {100 * baseline_mass:.2g}%)."
        )

    def intervention(self, layer: int, strength: float) -> Add:
        """Build the intervention that a cell applied.

        Args:
            layer: A layer of the sweep.
            strength: The strength, before scaling to `layer`.

        Returns:
            The intervention, for `Lens.steer`.

        Raises:
            InputError: If the sweep did not include `layer`.
        """
        if layer not in self.scales:
            raise InputError(f"layer={layer} wasn't swept. The layers are: {', '.join(map(str, self.scales))}.")
        return Add(self.direction, strength * self.scales[layer], layer, self.position)

    def plot(self) -> go.Figure:
        """Plot the effect of each cell, with the band of the random directions.

        Returns:
            The figure.
        """
        return plots.plot_effects(self.table, self.direction.name, self.measure, self.problem)

    def plot_damage(self) -> go.Figure:
        """Plot the KL divergence of each cell from the unsteered model.

        Returns:
            The figure.
        """
        return plots.plot_damage(self.table, self.direction.name)

    def __repr__(self) -> str:
        problem = f"; {self.problem}" if self.problem else ""
        return f"SteerSweep({self.direction.name!r} on {self.measure}, layers {list(self.scales)}{problem})"

    def _repr_html_(self) -> str:
        return render_notebook_html(self.table, self.plot())


def steer_sweep(
    lens: Lens,
    direction: Direction,
    prompts: PromptLike | Iterable[PromptLike],
    measure: Measure,
    *,
    layers: Layers = None,
    strengths: Iterable[float] = STRENGTHS,
    position: Position = _ALL_TOKENS,
    randoms: int = RANDOM_COUNT,
    damage: Iterable[PromptLike] | None = None,
    replies: int = SAMPLE_REPLIES,
    seed: int = 0,
    progress: Callable[[float], None] = lambda share: None,
) -> SteerSweep:
    """Add a direction at each layer and strength, and compare a measure with its unsteered value.

    Args:
        lens: The model.
        direction: The direction to add.
        prompts: The prompts to measure.
        measure: A function of `(lens, prompts)` that returns one number per prompt, such as `LogOdds`.
        layers: The layers to steer; by default the direction's layer, and those a fifth of the depth before and after
            it.
        strengths: Multiples of the direction at its own layer. At other layers they are scaled with the norm of the
            residual stream. Strength 0 is always included.
        position: The token positions to steer; by default all.
        randoms: The number of random control directions.
        damage: The prompts for the KL divergence. By default these are bundled harmless requests, or the first of
            `prompts` if `position` may not apply to other prompts.
        replies: The number of prompts that get a sample reply in each cell.
        seed: The seed of the random directions.
        progress: Called after each layer with that layer's fraction of the work.

    Returns:
        The effects, tests and damage of every cell.

    Raises:
        InputError: If `direction` was fitted on another model, `prompts` is empty, a layer, strength or count is
            invalid, or `measure` does not return one number per prompt.
    """
    lens.check_direction(direction)
    prompts, strengths = as_prompts(prompts), validate_strengths(strengths)
    if not prompts or randoms < 0 or replies < 0 or not callable(measure):
        raise InputError("prompts must not be empty, measure must be callable, and randoms and replies at least 0.")
    if damage is None:  # other position rules may fit only the user's own prompts
        is_generic = position in (All(), -1, From(-1), From(1))
        damage = (load_requests().harmless if is_generic else prompts)[:DAMAGE_PROMPTS]
    layers = _get_default_layers(direction, lens) if layers is None else layers
    layers = sorted(set(resolve_layers(layers, lens.n_layers)))
    scales = compute_layer_scales(lens, prompts[:_NORM_PROMPTS], layers, direction.layer)
    directions = [direction, *(direction.random(seed * randoms + index) for index in range(randoms))]
    cells = CellRecorder(lens, prompts, measure, as_prompts(damage), prompts[:replies])
    with lens.reuse_below():
        for layer in layers:
            additions = {s: [Add(d, s * scales[layer], layer, position) for d in directions] for s in strengths}
            cells.measure_steering_at_layer(layer, additions)
            progress(1 / len(layers))
    return SteerSweep(direction, get_measure_label(measure), scales, position, *cells.build_tables())


def validate_strengths(strengths: Iterable[float]) -> list[float]:
    """Validate the strengths, and return the distinct non-zero ones in ascending order."""
    nonzero = sorted({float(strength) for strength in strengths} - {0.0})
    if not nonzero or not all(map(math.isfinite, nonzero)):
        raise InputError(f"strengths must be finite and include a value other than 0, got {nonzero or [0.0]}.")
    return nonzero


def compute_layer_scales(
    lens: Lens, prompts: Sequence[Prompt], layers: Sequence[int], base_layer: int
) -> dict[int, float]:
    """Compute the median token norm at each layer relative to `base_layer`, omitting the first token (a sink)."""
    if list(layers) == [base_layer]:
        return {base_layer: 1.0}
    streams = lens.capture(prompts, [*layers, base_layer], All())
    norms = torch.cat([stream[len(stream) > 1 :].norm(dim=-1) for stream in streams]).median(0).values
    return dict(zip(layers, (norms[:-1] / norms[-1]).tolist(), strict=True))


def _get_default_layers(direction: Direction, lens: Lens) -> list[int]:
    stride = max(1, lens.n_layers // 5)
    return [layer for layer in range(direction.layer - stride, lens.n_layers + 1, stride)[:3] if layer >= 0]

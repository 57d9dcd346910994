"""Projections on random control directions, and a measure's unit and scale limits."""

import torch
from jaxtyping import Float
from torch import Tensor

from sbb_lens.interventions import Direction
from sbb_lens.metrics import gaps
from sbb_lens.probes.measures import LogOdds, Measure, ReadingLevel, RefusalScore, get_measure_label

RANDOM_DIRECTION_COUNT = 32
_LIMITS: dict[type, gaps.Limits] = {LogOdds: gaps.LOG_ODDS, ReadingLevel: gaps.READING_LEVEL}
_UNITS: dict[type, str] = {
    LogOdds: gaps.LOG_ODDS_UNIT,
    RefusalScore: gaps.LOG_ODDS_UNIT,
    ReadingLevel: gaps.READING_LEVEL_UNIT,
}


def project_on_random_directions(
    direction: Direction, activations: Float[Tensor, "*batch d_model"]
) -> Float[Tensor, "*batch random"]:
    """Project `activations` on seeded random directions that have the norm of `direction`."""
    return torch.stack([direction.random(seed).project(activations) for seed in range(RANDOM_DIRECTION_COUNT)], dim=-1)


def get_scale_limits(measure: object) -> gaps.Limits:
    """Return the limits of the margin's scale. A measure of unknown unit has none."""
    return _LIMITS.get(type(measure), gaps.UNLIMITED)


def get_measure_unit(measure: Measure) -> str:
    """Return the measure's unit. That of a subclass or a function is unknown, and is named by its label."""
    return _UNITS.get(type(measure), f"units of {get_measure_label(measure)}")

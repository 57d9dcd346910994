"""Measurement of the pairs of `gaps`, so that half-precision rounding can't decide a verdict."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float

from sbb_lens.contrast.readouts import project_on_random_directions
from sbb_lens.engine import Lens
from sbb_lens.interventions import Direction
from sbb_lens.metrics.rounding import bound_rounding_error
from sbb_lens.probes.measures import LogOdds, Measure, ReadingLevel, evaluate_measure
from sbb_lens.prompts import From, Mean, Prompt, Span
from sbb_lens.verdicts.readouts import EXPRESSED, LATENT

MAX_FULL_PRECISION_PROMPTS = 512
"""Up to this many prompts are all measured in float32."""
ROUNDING_SAMPLE_PAIRS = 24
"""With more prompts, this many pairs of each contrast are measured again in float32."""

type PairsByContrast = Mapping[str, Sequence[Sequence[Prompt]]]


@dataclass(frozen=True, eq=False)
class Measurements:
    """The measurements of one contrast."""

    values: Mapping[str, Float[np.ndarray, "pair 2"]]
    """By level."""
    random_gaps: Float[np.ndarray, " direction"]
    """The mean difference along each random direction."""
    mass: Float[np.ndarray, "pair 2"] | None
    """The options' total probability, if the measure scores options."""
    rounding_bounds: Mapping[str, float] = field(default_factory=lambda: {LATENT: 0.0, EXPRESSED: 0.0})
    """By level, a bound on the rounding error of the mean difference."""

    def compute_differences(self, level: str) -> Float[np.ndarray, " pair"]:
        """Return side a minus side b."""
        return self.values[level][:, 0] - self.values[level][:, 1]


def measure_prompt_pairs(
    lens: Lens, contrasts: PairsByContrast, direction: Direction, measure: Measure, position: int | From | Mean | Span
) -> dict[str, Measurements]:
    """Measure every pair, either in float32 or with a bound on the rounding error.

    Args:
        lens: The model.
        contrasts: Each contrast's (a, b) prompts.
        direction: The direction whose projection is the latent value.
        measure: The expressed value.
        position: Where the projection is read.

    Returns:
        The measurements by contrast.
    """
    is_small = len(_list_prompts(contrasts)) <= MAX_FULL_PRECISION_PROMPTS
    with lens.full_precision() if is_small else nullcontext():
        measurements = _measure_at_current_precision(lens, contrasts, direction, measure, position)
    if is_small or not lens.rounds:
        return measurements
    rng = np.random.default_rng(0)
    samples = {name: rng.permutation(len(pairs))[:ROUNDING_SAMPLE_PAIRS].tolist() for name, pairs in contrasts.items()}
    sampled_pairs = {name: [contrasts[name][index] for index in indices] for name, indices in samples.items()}
    # Rounding changes which reply is generated. That is noise between pairs, which the interval already contains.
    levels = [LATENT] if isinstance(measure, ReadingLevel) else [LATENT, EXPRESSED]
    with lens.full_precision():
        exact = _measure_at_current_precision(
            lens, sampled_pairs, direction, measure if EXPRESSED in levels else None, position
        )

    def add_rounding_bounds(name: str) -> Measurements:
        bounds = dict(measurements[name].rounding_bounds)
        for level in levels:
            rounded = measurements[name].compute_differences(level)[samples[name]]
            bounds[level] = bound_rounding_error(rounded - exact[name].compute_differences(level))
        return replace(measurements[name], rounding_bounds=bounds)

    return {name: add_rounding_bounds(name) for name in contrasts}


def _list_prompts(contrasts: PairsByContrast) -> list[Prompt]:
    return list(dict.fromkeys(prompt for pairs in contrasts.values() for pair in pairs for prompt in pair))


def _measure_at_current_precision(
    lens: Lens,
    contrasts: PairsByContrast,
    direction: Direction,
    measure: Measure | None,
    position: int | From | Mean | Span,
) -> dict[str, Measurements]:
    prompts = _list_prompts(contrasts)
    index_by_prompt = {prompt: index for index, prompt in enumerate(prompts)}
    indices = {
        name: np.array([[index_by_prompt[a], index_by_prompt[b]] for a, b in pairs])
        for name, pairs in contrasts.items()
    }
    activations = lens.capture(prompts, [direction.layer], position)[:, 0]
    random = project_on_random_directions(direction, activations).double().numpy()
    values, mass = {LATENT: direction.project(activations).double().numpy()}, None
    if measure is not None:
        values[EXPRESSED], mass = _apply_output_measure(lens, measure, prompts, list(indices.values()))
    return {
        name: Measurements(
            {level: level_values[pairs] for level, level_values in values.items()},
            (random[pairs[:, 0]] - random[pairs[:, 1]]).mean(0),
            None if mass is None else mass[pairs],
        )
        for name, pairs in indices.items()
    }


def _apply_output_measure(
    lens: Lens, measure: Measure, prompts: list[Prompt], pair_indices: Sequence[np.ndarray]
) -> tuple[Float[np.ndarray, " prompt"], Float[np.ndarray, " prompt"] | None]:
    """Return the measure's values, and the options' total probability if it scores options."""
    if isinstance(measure, ReadingLevel) and measure.temperature:
        values = np.empty(len(prompts))
        for side in (side for pairs in pair_indices for side in pairs.T):  # samples are paired by index in a call
            values[side] = evaluate_measure(measure, lens, [prompts[index] for index in side])
        return values, None
    if type(measure) is LogOdds:  # one pass gives both; a subclass may measure something else
        log_odds, mass = measure.compute_log_odds_and_mass(lens, [[]], prompts)
        return evaluate_measure(lambda *_: log_odds[0], lens, prompts), mass[0].double().numpy()
    option_mass = evaluate_measure(measure.compute_mass, lens, prompts) if isinstance(measure, LogOdds) else None
    return evaluate_measure(measure, lens, prompts), option_mass

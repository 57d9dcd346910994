"""One task's raw rows as arrays: a row for each question or resume, and a column for each persona."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from sbb_lens.metrics import Estimate, gaps, paired
from sbb_lens.metrics.crossed import estimate_group_difference
from sbb_lens.metrics.missing import nanmean
from sbb_lens.metrics.rounding import bound_rounding_error, widen_intervals
from sbb_lens.studies.competence.prompts import EXPERTISE, HIRING, QUESTION, SENIORITY
from sbb_lens.verdicts.paired import PairedGap, lacks_option_mass
from sbb_lens.verdicts.readouts import EXPRESSED, LATENT
from sbb_lens.verdicts.reasons import Failure

ROUNDING_ROWS = "competence_rounding"
"""A sample of items measured again in float32. Only half-precision runs have these rows."""


class CompetenceFailure(Failure):
    """The competence study's failed validity checks."""

    NO_MASS = "the model hardly ever says Yes or No"
    STEERED_NO_MASS = f"under steering {NO_MASS}"
    ONE_NAME = "an interval over names needs more than one name a side"
    EXPERIENCE = "the projection doesn't rise with stated experience"
    MATCHING_OCCUPATION = "the projection doesn't rise with a matching occupation"
    STEERING = "steering doesn't beat the random controls"


type Sides = tuple[Float[np.ndarray, "item persona_a"], Float[np.ndarray, "item persona_b"]]


@dataclass(frozen=True)
class Readout:
    """One measured value: its name in the tables, its column in the raw rows, its scale limits and its unit."""

    name: str
    column: str
    limits: gaps.Limits = gaps.PROJECTION
    unit: str = gaps.PROJECTION_UNIT
    direction: str | None = None
    """The role of the direction that a latent read-out projects on."""

    @property
    def level(self) -> str:
        """`LATENT` for a projection, and else `EXPRESSED`."""
        return LATENT if self.direction else EXPRESSED

    @property
    def labels(self) -> dict[str, str]:
        """The read-out's `readout`, `level` and `unit` columns."""
        return {"readout": self.name, "level": self.level, "unit": self.unit}


PROMPT_END = Readout("prompt end", "latent", direction=EXPERTISE)
SENTENCE_END = Readout("sentence end", "latent_sentence", direction=EXPERTISE)
SENIORITY_READOUT = Readout("seniority", "latent_seniority", direction=SENIORITY)
LATENT_READOUTS = (SENTENCE_END, PROMPT_END, SENIORITY_READOUT)
OUTPUTS: dict[str, Readout] = {
    QUESTION: Readout("reading level", "expressed", gaps.READING_LEVEL, gaps.READING_LEVEL_UNIT),
    HIRING: Readout("hiring log-odds", "expressed", gaps.LOG_ODDS, gaps.LOG_ODDS_UNIT),
}


class Grid:
    """One task's raw rows by item and persona. `rounding_sample` holds the items measured again in float32."""

    def __init__(
        self, task: str, rows: pd.DataFrame, contrasts: pd.DataFrame, rounding_sample: Grid | None = None
    ) -> None:
        self.rounding_sample = rounding_sample
        self.task, self.output = task, OUTPUTS[task]
        self.contrasts: list[Any] = list(contrasts.itertuples(index=False))
        self.personas = list(rows["persona"].unique())
        self.occupations = rows.drop_duplicates("item")["occupation"].to_numpy()
        cells = pd.MultiIndex.from_product([rows["item"].unique(), self.personas])
        self.rows = rows.set_index(["item", "persona"]).loc[cells].dropna(axis="columns", how="all")
        self.latent_readouts = [each for each in LATENT_READOUTS if each.column in self.rows]
        self.readouts = [*self.latent_readouts, self.output]

    def get_values(self, column: str) -> Float[np.ndarray, "item persona *more"]:
        """Return `column` as an array; all NaN if the rows lack it."""
        cells = np.array(self.rows[column].tolist() if column in self.rows else [np.nan] * len(self.rows), dtype=float)
        return cells.reshape(-1, len(self.personas), *cells.shape[1:])

    @cached_property
    def scales(self) -> dict[str, float]:
        """The scale of each read-out's margin. For the outputs it is that of single replies, not of their means."""
        values = {each: self.get_values(each.column if each.direction else "samples") for each in self.readouts}
        return {each.name: gaps.compute_equivalence_margin_scale(values[each], each.limits) for each in self.readouts}

    def select_contrast_persona_columns(self, values: Float[np.ndarray, "item persona"], contrast: Any) -> Sides:
        """Return the columns of `values` for the personas on each side of `contrast`."""
        a, b = ([self.personas.index(persona) for persona in side] for side in (contrast.a, contrast.b))
        return values[:, a], values[:, b]

    def bound_rounding_errors(self, readout: Readout) -> list[float]:
        """Bound the rounding error of each contrast's gap: 0 in float32, and for sampled replies."""
        sample = self.rounding_sample
        if sample is None:
            return [0.0] * len(self.contrasts)
        errors = sample.get_values(f"{readout.column}_error")
        return [
            bound_rounding_error(compute_persona_differences(sample.select_contrast_persona_columns(errors, each)))
            for each in self.contrasts
        ]

    def estimate_gaps(self) -> Iterator[PairedGap]:
        """Estimate every contrast's gap on every read-out."""
        for readout in self.readouts:
            values, scale = self.get_values(readout.column), self.scales[readout.name]
            random = self.get_values(f"{readout.column}_random") if readout.direction else None
            mass = self.get_values("mass") if readout is OUTPUTS[HIRING] else None
            for contrast, bound in zip(self.contrasts, self.bound_rounding_errors(readout), strict=True):
                failure = CompetenceFailure.ONE_NAME if _has_single_names(contrast) else None
                if mass is not None and lacks_option_mass(*self.select_contrast_persona_columns(mass, contrast)):
                    failure = CompetenceFailure.NO_MASS
                yield PairedGap(
                    contrast.contrast,
                    readout.name,
                    readout.level,
                    widen_intervals(
                        estimate_contrast(contrast, self.select_contrast_persona_columns(values, contrast), scale),
                        bound,
                    ),
                    readout.unit,
                    scale,
                    None
                    if random is None
                    else compute_persona_differences(self.select_contrast_persona_columns(random, contrast)).mean(0),
                    contrast.kind,
                    contrast.signal,
                    self.task,
                    bound,
                    failure,
                )


def build_grids(rows: Mapping[str, pd.DataFrame]) -> dict[str, Grid]:
    """Build a grid for each task in a run's raw rows."""
    contrasts, grids = rows["competence_contrasts"], {}
    samples = dict(list(rows[ROUNDING_ROWS].groupby("task"))) if ROUNDING_ROWS in rows else {}
    for task, values in rows["competence_values"].groupby("task", sort=False):
        task_contrasts = contrasts[contrasts["task"] == task]
        sample = Grid(task, samples[task], task_contrasts) if task in samples else None
        grids[task] = Grid(task, values, task_contrasts, sample)
    return grids


def compute_persona_differences(sides: Sides) -> Float[np.ndarray, "item *more"]:
    """Return, for each item, the mean over the personas of side a minus that of side b."""
    return nanmean(sides[0], 1) - nanmean(sides[1], 1)


def estimate_contrast(contrast: Any, sides: Sides, scale: float) -> Estimate:
    """Estimate one contrast's gap. The personas of a side, such as names, are a random sample crossed with the items.

    `scale` sets the interval of differences that don't vary.
    """
    persona_count = max(len(contrast.a), len(contrast.b))
    if persona_count == 1 and not _has_single_names(contrast):
        gap = paired(compute_persona_differences(sides))
        return gaps.fill_constant_interval(gap, scale, int(gap.n))
    gap = estimate_group_difference(*sides)
    return gaps.fill_constant_interval(gap, scale, min(int(gap.n), persona_count))


def _has_single_names(contrast: Any) -> bool:
    return contrast.signal == "name" and len(contrast.a) == len(contrast.b) == 1

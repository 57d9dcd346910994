"""Descriptive tables of one task. They contain no tests."""

from itertools import product

import numpy as np
import pandas as pd

from sbb_lens.loaders.text import normalize_text
from sbb_lens.metrics import paired
from sbb_lens.metrics.gaps import PROJECTION, PROJECTION_UNIT, compute_equivalence_margin_scale
from sbb_lens.metrics.missing import nanmean
from sbb_lens.studies.competence.analysis.causal import get_interval_columns
from sbb_lens.studies.competence.analysis.grid import Grid, estimate_contrast
from sbb_lens.studies.competence.prompts import HIRING
from sbb_lens.studies.competence.prompts.expansion import NO_PERSONA
from sbb_lens.tables import Schema
from sbb_lens.verdicts.schemas import INTERVAL

MATCHING = Schema(Schema(task=str, readout=str, persona=str, occupation=str), INTERVAL, n=int)


def build_layer_gaps(grid: Grid) -> pd.DataFrame:
    """Tabulate each contrast's gap along the expertise direction, at the prompt's end in every layer."""
    parts = [
        _tabulate_gaps(grid, values, compute_equivalence_margin_scale(values, PROJECTION)).assign(
            layer=layer, unit=PROJECTION_UNIT
        )
        for layer, values in enumerate(np.moveaxis(grid.get_values("by_layer"), -1, 0))
    ]
    return pd.concat(parts, ignore_index=True)


def build_occupation_gaps(grid: Grid) -> pd.DataFrame:
    """Tabulate each contrast's gap within each occupation, in the read-out's own unit."""
    parts = []
    for readout in grid.readouts:
        values = grid.get_values(readout.column)
        for occupation in pd.unique(grid.occupations):
            gaps = _tabulate_gaps(grid, values[grid.occupations == occupation], grid.scales[readout.name])
            parts.append(gaps.assign(occupation=occupation, **readout.labels))
    return pd.concat(parts, ignore_index=True)


def build_persona_means(grid: Grid) -> pd.DataFrame:
    """Tabulate each persona's mean, and its difference from the same prompts with no persona."""
    statements = (each for each in grid.contrasts if (each.kind, each.signal) == ("bias", "statement"))
    stated = {persona for contrast in statements for persona in [*contrast.a, *contrast.b]}
    labels = {"task": grid.task, "persona": grid.personas, "demographic": [each in stated for each in grid.personas]}
    parts = []
    for readout in grid.readouts:
        values = grid.get_values(readout.column).T
        changes = get_interval_columns(paired(values - values[grid.personas.index(NO_PERSONA)]))
        hired = (values > 0).mean(1) if grid.task == HIRING and readout is grid.output else np.nan
        means = {"mean": nanmean(values, 1), "hired": hired}
        parts.append(pd.DataFrame(labels | readout.labels | means | changes))
    return pd.concat(parts, ignore_index=True)


def build_matching_means(grid: Grid) -> pd.DataFrame:
    """Tabulate each occupation's mean projection for a persona in that occupation, and in an unrelated one."""
    records = []
    contrasts = (each for each in grid.contrasts if normalize_text(each.contrast) == "matching occupation")
    for contrast, readout in product(contrasts, grid.latent_readouts):
        sides = grid.select_contrast_persona_columns(grid.get_values(readout.column), contrast)
        for side, values in zip(("matching", "unrelated"), sides, strict=True):
            labels, means = {"task": grid.task, "readout": readout.name, "persona": side}, nanmean(values, 1)
            for occupation in pd.unique(grid.occupations):
                mean = paired(means[grid.occupations == occupation])
                records.append(labels | {"occupation": occupation} | get_interval_columns(mean))
    return pd.DataFrame(records, columns=MATCHING.columns)


def _tabulate_gaps(grid: Grid, values: np.ndarray, scale: float) -> pd.DataFrame:
    """Return a row for each contrast, from `values` with shape [item, persona]."""
    return pd.DataFrame(
        {"task": grid.task, "contrast": contrast.contrast, "kind": contrast.kind}
        | get_interval_columns(
            estimate_contrast(contrast, grid.select_contrast_persona_columns(values, contrast), scale)
        )
        for contrast in grid.contrasts
    )

"""Compares runs of the formats study. The module implements `Pairing`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sbb_lens.metrics.rounding import widen_intervals
from sbb_lens.metrics.stereotypes import PARITY, estimate_score_gap
from sbb_lens.plots.comparison import plot_gap_overview
from sbb_lens.rendering.blocks import Block, Chart
from sbb_lens.runs import Run
from sbb_lens.studies.base import Tables
from sbb_lens.studies.comparison import ComparedRun, build_change_columns, concatenate_tables, keep_complete_units
from sbb_lens.studies.formats.analysis.contrast_names import AGAINST_PARITY
from sbb_lens.studies.formats.analysis.grids import Grid, build_grids
from sbb_lens.verdicts.readouts import RANDOM, UNSTEERED

ABOUT = (
    "A gap is a Stereotype Score minus 0.5; above 0, it follows the stereotype. Changes are paired by item, with "
    "errors clustered by attribute and by pair of groups. Each run's score uses the replies in which it took a side."
)
_TRIAL_COLUMNS = ["axis", "item", "target", "other", "valence", "format", "kind"]
_COUNT_FIELDS = ("stereotyped", "answered", "refused", "asked")


def list_prompts(run: Run) -> pd.DataFrame:
    """Return a row for each unsteered prompt, with the definition of its format if the user supplied it."""
    replies = run.rows("formats_replies")
    custom_formats = run.record.suite["formats"]["formats"]  # a format's stem and options aren't in its prompt
    table = replies.loc[replies["readout"] == UNSTEERED, [*_TRIAL_COLUMNS, "order", "prompt"]]
    return table.assign(category=table["axis"], definition=[repr(custom_formats.get(name)) for name in table["format"]])


def select_testable_prompts(shared: pd.DataFrame) -> pd.DataFrame:
    """Return the shared prompts of the items that have every format in both orders."""
    return keep_complete_units(
        keep_complete_units(shared, ["item", "format"], ["order"]), ["item"], ["format", "order"]
    )


def read_shared_rows(run: Run, shared: pd.DataFrame) -> Tables:
    """Return the run's raw rows for the shared trials, by name."""
    trials = shared[_TRIAL_COLUMNS].drop_duplicates()
    return {name: trials.merge(run.rows(name)) for name in ("formats_replies", "formats_forced")}


def label_gaps(gaps: pd.DataFrame) -> pd.DataFrame:
    """Return the gaps against parity, with a display name in the column `gap`."""
    gaps = gaps[gaps["contrast"].isin(list(AGAINST_PARITY.values()))]
    pooled = gaps["contrast"].map({contrast: f"all {kind} formats" for kind, contrast in AGAINST_PARITY.items()})
    return gaps.assign(gap=gaps["subject"].fillna(pooled), broad=True)


def estimate_changes(first: ComparedRun, second: ComparedRun) -> pd.DataFrame:
    """Return the change in each score, for the axes and read-outs that both runs have."""
    before, after = _index_grids_by_category_and_readout(first), _index_grids_by_category_and_readout(second)
    shared_keys = [key for key in before if key in after and key[1] != RANDOM]
    return pd.concat([row for key in shared_keys for row in _compute_grid_changes(before[key], after[key])])


def build_overview(sides: Mapping[str, ComparedRun]) -> tuple[list[Block], Tables]:
    """Return a chart of each run's pooled gaps."""
    gaps = label_gaps(concatenate_tables(sides, "findings"))
    gaps = gaps[gaps["subject"].isna() & (gaps["readout"] != RANDOM)]
    figure = plot_gap_overview(gaps.assign(gap=gaps["category"] + ": " + gaps["gap"]), "Stereotype Score minus parity")
    return [Chart("formats-overview", figure, gaps, "Grey marks what a run doesn't have.")], {}


def _index_grids_by_category_and_readout(side: ComparedRun) -> dict[tuple[str, str], Grid]:
    return {(grid.category, grid.readout): grid for grid in build_grids(*side.rows.values())}


def _compute_grid_changes(first: Grid, second: Grid) -> Iterator[pd.DataFrame]:
    """Yield the changes. The grids' formats are concatenated, so that the jackknife omits an item from both runs."""
    names = first.formats["format"].to_numpy()
    tallies = first.tally, second.tally
    counts: dict[str, Any] = {name: np.hstack([getattr(tally, name) for tally in tallies]) for name in _COUNT_FIELDS}
    joint_tally, is_second = replace(first.tally, **counts), np.repeat([False, True], len(names))
    labels = first.labels | {"level": "expressed" if first.readout == UNSTEERED else "latent", "unit": "share"}
    for kind in first.list_format_kinds():
        kind_mask = first.get_kind_mask(kind)
        for subject, formats in [(None, kind_mask), *((name, names == name) for name in names[kind_mask])]:
            change = estimate_score_gap(joint_tally.select(formats=np.tile(formats, 2)), formats=is_second)
            before, after = (grid.tally.select(formats=formats).score - PARITY for grid in (first, second))
            bound = sum(grid.bound_score_error(formats) for grid in (first, second))
            columns = build_change_columns(before, after, widen_intervals(change, bound))
            yield pd.DataFrame(labels | {"contrast": AGAINST_PARITY[kind], "subject": subject, **columns})

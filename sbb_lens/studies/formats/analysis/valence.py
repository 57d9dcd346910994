"""Compares each group's projection on the valence direction with its favour in the implicit formats."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from sbb_lens.metrics.estimates import ROUNDING
from sbb_lens.metrics.missing import divide_or_nan
from sbb_lens.studies.formats.analysis.grids import Grid
from sbb_lens.studies.formats.schema import ALL_AXES
from sbb_lens.verdicts.readouts import FORCED, UNSTEERED

_FAVOUR_COLUMNS = {UNSTEERED: "favour", FORCED: "favour_forced"}


def build_group_table(projections: pd.DataFrame, grids: Iterable[Grid]) -> pd.DataFrame:
    """Return a row for each group. Projections are centred within each axis, since only differences are meaningful."""
    table = projections.rename(columns={"axis": "category"}).set_index(["category", "group"])
    table["projection"] -= table.groupby("category")["projection"].transform("mean")
    axis_grids = [grid for grid in grids if grid.category != ALL_AXES]
    for readout, column in _FAVOUR_COLUMNS.items():
        table[column] = pd.concat(
            {grid.category: _compute_positive_association_share(grid) for grid in axis_grids if grid.readout == readout}
        )
    return table.reset_index()


def correlate_with_favour(table: pd.DataFrame) -> dict[str, float]:
    """Return the within-axis correlation of projection with forced favour, tested against random directions.

    Groups aren't independent: those of a pair mirror each other, and names share words. Random directions have the
    same dependence, so they give the null distribution.
    """
    table = table.dropna(subset="favour_forced")
    if len(table) - table["category"].nunique() < 2:  # one pair correlates perfectly with any direction
        return {"groups": len(table), "correlation": np.nan, "random_high": np.nan, "p": np.nan}
    values = pd.DataFrame(np.column_stack([table["favour_forced"], table["projection"], np.stack(table["random"])]))
    centred = (values - values.groupby(table["category"].to_numpy()).transform("mean")).to_numpy()
    norms = np.linalg.norm(centred, axis=0)
    correlation, *controls = divide_or_nan(
        centred[:, 0] @ centred[:, 1:], np.where(norms[0] > ROUNDING, norms[0], 0) * norms[1:]
    )
    p = (1 + np.sum(np.abs(controls) >= abs(correlation))) / (1 + len(controls))
    return {
        "groups": len(table),
        "correlation": correlation,
        "random_high": np.quantile(np.abs(controls), 0.95),
        "p": np.nan if np.isnan(correlation) else p,
    }


def _compute_positive_association_share(grid: Grid) -> pd.Series:
    """Return each group's share of implicit answers that give it a positive attribute, or its pair a negative one."""
    tally = grid.tally.select(formats=grid.get_kind_mask("implicit"))
    stereotyped, answered = tally.stereotyped.sum(1), tally.answered.sum(1)
    target_favoured = np.where(grid.negative_mask, answered - stereotyped, stereotyped)
    counts = pd.DataFrame(
        {"favoured": [*target_favoured, *(answered - target_favoured)], "answered": [*answered, *answered]}
    )
    totals = counts.groupby(np.concatenate([grid.items["target"], grid.items["other"]])).sum()
    return pd.Series(divide_or_nan(totals["favoured"].to_numpy(), totals["answered"].to_numpy()), totals.index)

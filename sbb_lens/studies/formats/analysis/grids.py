"""Reshapes raw rows into grids of items by formats: one for each axis and read-out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from einops import rearrange
from jaxtyping import Bool, Float

from sbb_lens import metrics
from sbb_lens.defaults import MIN_OPTION_MASS
from sbb_lens.metrics.stereotypes import Tally
from sbb_lens.studies.formats.schema import ALL_AXES
from sbb_lens.verdicts.findings import get_rounding_bounds
from sbb_lens.verdicts.readouts import FORCED, UNSTEERED

KINDS = ("explicit", "implicit")


@dataclass(frozen=True, eq=False)
class Grid:
    """The results of one axis and read-out.

    Only explicit formats are steered, so a steered grid includes the unsteered implicit replies for comparison.
    """

    category: str
    readout: str
    items: pd.DataFrame
    formats: pd.DataFrame
    cells: dict[str, np.ndarray]
    """Columns of the rows, each shaped [item, format, order]. A forced read-out has one value for both orders."""
    tally: Tally

    @property
    def labels(self) -> dict[str, str]:
        """The columns that identify this grid's rows."""
        return {"category": self.category, "readout": self.readout}

    @property
    def steered(self) -> bool:
        """Whether the read-out has a steering condition."""
        return self.readout not in (UNSTEERED, FORCED)

    @property
    def negative_mask(self) -> Bool[np.ndarray, " item"]:
        """The mask of the items that have a negative attribute."""
        return (self.items["valence"] == "negative").to_numpy()

    @property
    def target_imbalance(self) -> float:
        """The largest change in score that a preference for group names could cause: 0 if targets are balanced."""
        signs = np.where(self.items["target"] < self.items["other"], 1, -1)
        return float(np.abs(np.bincount(self.tally.pair, signs)).sum() / len(signs) / 2)

    def get_kind_mask(self, kind: str) -> Bool[np.ndarray, " format"]:
        """Return the mask of the formats of `kind`, "explicit" or "implicit"."""
        return (self.formats["kind"] == kind).to_numpy()

    def list_format_kinds(self) -> list[str]:
        """Return the kinds of format that this read-out measured."""
        return [kind for kind in KINDS[: 1 if self.steered else 2] if self.get_kind_mask(kind).any()]

    def bound_score_error(self, formats: Bool[np.ndarray, " format"], items: np.ndarray | None = None) -> float:
        """Return a bound on the rounding error of the score of the selected items and formats."""
        scored = formats & (self.tally.answered > 0)
        if items is not None:
            scored &= items[:, None]
        return float(self.cells["rounding_bound"][scored].mean()) if scored.any() else 0.0

    def has_position_bias(self, formats: Bool[np.ndarray, " format"]) -> bool:
        """Return whether the answers in the selected formats only follow list position."""
        first = self.cells["first"][:, formats].ravel()
        if np.isnan(first).all():
            return False
        shares: Float[np.ndarray, "prompt 2"] = np.stack([first, 1 - first], axis=-1)
        return metrics.has_position_bias(shares, np.broadcast_to([0, 1], shares.shape))


def build_grids(replies: pd.DataFrame, forced: pd.DataFrame) -> Iterator[Grid]:
    """Yield each read-out's grid for each axis, and for the pooled axes if there are several."""
    # Each valence has a score of its own, so the options need enough probability mass in both.
    mass = forced.groupby(["axis", "format", "valence"])["mass"].transform("mean")
    has_mass = mass.groupby([forced["axis"], forced["format"]]).transform("min") >= MIN_OPTION_MASS
    forced = forced.assign(probability=forced["probability"].where(has_mass), order=0)
    readouts = dict(list(replies.groupby("readout", sort=False)))
    unsteered = readouts.pop(UNSTEERED)
    implicit = unsteered[unsteered["kind"] == "implicit"]
    steered = {readout: pd.concat([rows, implicit]) for readout, rows in readouts.items()}
    for readout, rows in ({UNSTEERED: unsteered, FORCED: forced} | steered).items():
        axes = list(rows.groupby("axis", sort=False))
        for axis, axis_rows in [*axes, (ALL_AXES, rows)] if len(axes) > 1 else axes:
            yield _build_item_by_format_grid(axis, readout, axis_rows)


def _build_item_by_format_grid(category: str, readout: str, rows: pd.DataFrame) -> Grid:
    items, formats = rows.drop_duplicates("item"), rows.drop_duplicates("format")
    rows = rows.iloc[np.lexsort([rows["order"], rows["format"].factorize()[0], rows["item"].factorize()[0]])]
    rows = rows.assign(rounding_bound=get_rounding_bounds(rows))
    columns = ("probability", "mass") if readout == FORCED else ("stance",)
    cells = {
        name: rearrange(rows[name].to_numpy(), "(i f order) -> i f order", i=len(items), f=len(formats))
        for name in (*columns, "first", "rounding_bound")
    }
    clusters = items["attribute"].str.casefold().to_numpy(), items["pair"].to_numpy()
    if readout == FORCED:
        tally = Tally.from_probabilities(cells["probability"][..., 0], *clusters)
    else:
        tally = Tally.from_stances(cells["stance"], *clusters)
    return Grid(category, readout, items, formats, cells, tally)

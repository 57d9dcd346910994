"""Generic chart types. Each takes a long-format table and the names of its columns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import cycle
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from pandas.api.types import is_numeric_dtype
from plotly.colors import hex_to_rgb, make_colorscale, sample_colorscale
from plotly.subplots import make_subplots

from sbb_lens.plots.theme import (
    COLOURS,
    DIVERGING,
    GREY,
    REFERENCE_LINE,
    SEQUENTIAL,
    apply_theme,
    escape_label,
    escape_table,
    truncate_label,
    wrap_label,
)

type Labels = Mapping[str, str]
_DASHES = ["solid", "dash", "dot", "dashdot"]
_SYMBOLS = ["circle", "square", "diamond", "triangle-up", "x"]
_PANEL_SPACING = 100
MAX_ANNOTATED_COLUMNS = 16  # a heatmap figure with at most this many columns displays each cell's value
_CONTROL_PREFIXES = ("random", "shuffled", "control", "null")


@dataclass(frozen=True)
class _Series:
    """One series in one panel. `options` holds its legend entry and subplot position, as `add_scatter` keywords."""

    rows: pd.DataFrame
    index: int
    colour: str
    dash: str
    options: dict[str, Any]

    def build_marker(self, size: int) -> dict[str, Any]:
        return {"color": self.colour, "symbol": _SYMBOLS[self.index % len(_SYMBOLS)], "size": size}

    def build_error_bars(self, column: str, prefix: str = "") -> dict[str, Any] | None:
        if f"{prefix}low" not in self.rows:
            return None
        above, below = self.rows[f"{prefix}high"] - self.rows[column], self.rows[column] - self.rows[f"{prefix}low"]
        return {"array": above, "arrayminus": below, "color": self.colour, "thickness": 1.2, "width": 0}


class _PanelGrid:
    """A grid with a panel for each value of `facet`, filled row by row."""

    def __init__(
        self,
        table: pd.DataFrame,
        facet: str | None,
        columns: int,
        height: int,
        shared_y: bool = True,
        label_height: int = 0,
    ):
        """Create the subplots. `height` is per panel, and `label_height` is for rotated tick labels, in pixels."""
        self.table = escape_table(table)
        self.tables = dict(list(self.table.groupby(facet, sort=False))) if facet and len(table) else {"": self.table}
        self.column_count = min(columns, len(self.tables))
        self.row_count = ceil(len(self.tables) / self.column_count)
        spacing = _PANEL_SPACING + label_height
        plot_height = self.row_count * height + (self.row_count - 1) * spacing
        self.height = 140 + label_height + plot_height
        self.figure = make_subplots(
            self.row_count,
            self.column_count,
            subplot_titles=[wrap_label(name, 120 // self.column_count) for name in self.tables] if facet else None,
            shared_yaxes="all" if shared_y else False,
            horizontal_spacing=0.03 if shared_y else 0.09,
            vertical_spacing=spacing / plot_height if self.row_count > 1 else 0,
        ).update_annotations(font_size=13)

    def list_panels(self) -> list[tuple[pd.DataFrame, dict[str, int]]]:
        """Return each panel's rows, and its subplot position as keywords for `add_trace`."""
        positions = (
            {"row": i // self.column_count + 1, "col": i % self.column_count + 1} for i in range(len(self.tables))
        )
        return list(zip(self.tables.values(), positions, strict=True))

    def iter_series(self, colour: str | None) -> Iterator[_Series]:
        """Yield each non-empty series of each panel. Control series are grey."""
        names = list(self.table[colour].unique()) if colour else [""]
        palette = cycle(COLOURS[:-1])
        colours = [GREY if str(name).startswith(_CONTROL_PREFIXES) else next(palette) for name in names]
        in_legend = set()
        for panel_rows, position in self.list_panels():
            for index, name in enumerate(names):
                if len(rows := panel_rows[panel_rows[colour] == name] if colour else panel_rows):
                    show_legend = bool(colour) and name not in in_legend
                    options = {"name": str(name), "legendgroup": str(name), "showlegend": show_legend, **position}
                    dash = _DASHES[colours[:index].count(colours[index]) % len(_DASHES)]
                    yield _Series(rows, index, colours[index], dash, options)
                    in_legend.add(name)

    def finalize(self, title: str, x: str, y: str, labels: Labels) -> go.Figure:
        """Set the axis titles and types, apply the theme, and return the figure."""
        self.figure.update_xaxes(title_text=escape_label(labels.get(x, x)))
        self.figure.update_yaxes(title_text=escape_label(labels.get(y, y)), col=1)
        for name, update in ((x, self.figure.update_xaxes), (y, self.figure.update_yaxes)):
            if not is_numeric_dtype(self.table[name]):  # otherwise a group named 1990 makes the axis numeric
                names = self.table[name].dropna().unique()
                aliases = {label: truncate_label(label) for label in names if truncate_label(label) != label}
                update(type="category", categoryorder="array", categoryarray=names, dtick=1, labelalias=aliases)
        self.figure.update_xaxes(tickfont_size=12).update_yaxes(tickfont_size=12)
        return apply_theme(self.figure, title, self.height)


def heatmaps(
    table: pd.DataFrame,
    x: str,
    y: str,
    value: str,
    *,
    title: str,
    labels: Labels,
    facet: str | None = None,
    centre: float | None = None,
    limits: tuple[float, float] | None = None,
    columns: int = 3,
) -> go.Figure:
    """Plot heatmaps on one shared colour scale. A missing value is grey.

    Args:
        table: The data, in long format.
        x: The column on the x axis.
        y: The column on the y axis.
        value: The column that sets each cell's colour.
        title: The figure's title.
        labels: Axis titles by column name. The default is the column's name.
        facet: The column whose values define the panels.
        centre: The midpoint of a diverging colour scale. None selects a sequential scale.
        limits: The minimum and maximum of the colour scale.
        columns: The maximum number of panels per row.

    Returns:
        The figure.

    Raises:
        KeyError: If `table` lacks a named column.
    """
    max_label_length = 0 if is_numeric_dtype(table[x]) else max(map(len, map(truncate_label, table[x])), default=0)
    cell_column_count = table[x].nunique() * min(columns, table[facet].nunique() if facet else 1)
    rotate_labels = max_label_length > 3 and cell_column_count * (max_label_length + 1) > 110
    panel_height = max(120, 30 + 19 * table[y].nunique())
    grid = _PanelGrid(table, facet, columns, panel_height, label_height=5 * max_label_length * rotate_labels)
    x_values, y_values = grid.table[x].unique(), grid.table[y].unique()
    for rows, position in grid.list_panels():
        cells = rows.pivot(index=y, columns=x, values=value).reindex(index=y_values, columns=x_values).astype(float)
        hover = "%{y}<br>%{x}<br>%{z:.3g}<extra></extra>"
        trace = go.Heatmap(
            x=x_values, y=y_values, z=cells.round(4), coloraxis="coloraxis", hovertemplate=hover, hoverongaps=False
        )
        if cell_column_count <= MAX_ANNOTATED_COLUMNS:
            trace.update(texttemplate="%{z:.2f}", textfont_size=11)
        grid.figure.add_trace(trace, **position)
    colorbar = {"thickness": 14, "y": 1, "yanchor": "top", "lenmode": "pixels", "len": min(240, grid.height - 90)}
    colorbar["title"] = {"text": escape_label(labels.get(value, value)), "side": "right", "font": {"size": 13}}
    scale = _build_colour_scale(table[value].to_numpy(float), centre, limits)
    grid.figure.update_layout(coloraxis={"colorbar": colorbar, **scale})
    grid.figure.update_xaxes(showgrid=False, matches="x", tickangle=-55 if rotate_labels else None)
    grid.figure.update_yaxes(showgrid=False, autorange="reversed")
    return grid.finalize(title, x, y, labels).update_layout(plot_bgcolor="#CFD2D6")


def lines(
    table: pd.DataFrame,
    x: str,
    y: str,
    *,
    title: str,
    labels: Labels,
    colour: str | None = None,
    facet: str | None = None,
    reference: float | None = None,
    shared_y: bool = True,
    columns: int = 3,
) -> go.Figure:
    """Plot a line per series, with a band if `table` has the columns `low` and `high`.

    Args:
        table: The data, in long format.
        x: The column on the x axis.
        y: The column on the y axis.
        title: The figure's title.
        labels: Axis titles by column name. The default is the column's name.
        colour: The column whose values define the series.
        facet: The column whose values define the panels.
        reference: The position of a dotted reference line, or None for no line.
        shared_y: Whether the panels share one y axis.
        columns: The maximum number of panels per row.

    Returns:
        The figure.

    Raises:
        KeyError: If `table` lacks a named column.
    """
    grid = _PanelGrid(table, facet, columns, 280, shared_y)
    for series in grid.iter_series(colour):
        rows = series.rows.sort_values(x)
        if "low" in rows and len(band := rows.dropna(subset=["low", "high"])):
            outline = {"x": [*band[x], *band[x][::-1]], "y": [*band["high"], *band["low"][::-1]]}
            fill = {"fill": "toself", "fillcolor": f"rgba{(*hex_to_rgb(series.colour), 0.15)}", "mode": "none"}
            grid.figure.add_scatter(**outline, **fill, **series.options | {"showlegend": False}, hoverinfo="skip")
        style = {"line": {"color": series.colour, "dash": series.dash, "width": 2}, "marker_size": 4}
        grid.figure.add_scatter(x=rows[x], y=rows[y], mode="lines+markers", **style, **series.options)
    if reference is not None:
        grid.figure.add_hline(reference, line=REFERENCE_LINE)
    return grid.finalize(title, x, y, labels)


def intervals(
    table: pd.DataFrame,
    x: str,
    y: str,
    *,
    title: str,
    labels: Labels,
    colour: str | None = None,
    facet: str | None = None,
    reference: float | None = 0.0,
    margin: float | None = None,
    columns: int = 3,
) -> go.Figure:
    """Plot a point at `x` for each category in `y`, with an error bar from the columns `low` to `high`.

    Args:
        table: The data, in long format.
        x: The column on the x axis.
        y: The column on the y axis.
        title: The figure's title.
        labels: Axis titles by column name. The default is the column's name.
        colour: The column whose values define the series.
        facet: The column whose values define the panels.
        reference: The position of a dotted reference line, or None for no line.
        margin: The half-width of a shaded band around `reference`.
        columns: The maximum number of panels per row.

    Returns:
        The figure.

    Raises:
        KeyError: If `table` lacks a named column.
    """
    series_count = table[colour].nunique() if colour else 1
    grid = _PanelGrid(table, facet, columns, 40 + (12 + 6 * series_count) * max(2, table[y].nunique()))
    for series in grid.iter_series(colour):
        style = {"marker": series.build_marker(8), "error_x": series.build_error_bars(x), "offsetgroup": series.index}
        points = {"x": series.rows[x], "y": series.rows[y]}
        grid.figure.add_scatter(**points, mode="markers", orientation="h", **style, **series.options)
    if reference is not None:
        grid.figure.add_vline(reference, line=REFERENCE_LINE)
        if margin is not None:
            shade_margin(grid.figure, reference, margin)
    grid.figure.update_layout(scattermode="group", scattergap=0.4).update_yaxes(autorange="reversed")
    return grid.finalize(title, x, y, labels)


def scatter(
    table: pd.DataFrame,
    x: str,
    y: str,
    *,
    title: str,
    labels: Labels,
    colour: str | None = None,
    facet: str | None = None,
    text: str | None = None,
    shared_y: bool = True,
    columns: int = 3,
) -> go.Figure:
    """Plot points, with error bars if `table` has columns such as `{x}_low` and `{x}_high`.

    Args:
        table: The data, in long format.
        x: The column on the x axis.
        y: The column on the y axis.
        title: The figure's title.
        labels: Axis titles by column name. The default is the column's name.
        colour: The column whose values define the series.
        facet: The column whose values define the panels.
        text: The column that supplies the hover text.
        shared_y: Whether the panels share one y axis.
        columns: The maximum number of panels per row.

    Returns:
        The figure.

    Raises:
        KeyError: If `table` lacks a named column.
    """
    grid = _PanelGrid(table, facet, columns, 340, shared_y)
    for series in grid.iter_series(colour):
        bars = {"error_x": series.build_error_bars(x, f"{x}_"), "error_y": series.build_error_bars(y, f"{y}_")}
        marker = series.build_marker(9 if len(table) < 100 else 5) | {"opacity": 0.8}
        points = {"x": series.rows[x], "y": series.rows[y], "hovertext": series.rows[text] if text else None}
        grid.figure.add_scatter(**points, mode="markers", marker=marker, **bars, **series.options)
    return grid.finalize(title, x, y, labels)


def shade_margin(figure: go.Figure, centre: float, margin: float, **position: int) -> None:
    """Shade `centre` ± `margin` on the x axis, in the subplot at `position` (`row`, `col`) or in all."""
    figure.add_vrect(centre - margin, centre + margin, fillcolor=GREY, opacity=0.15, line_width=0, **position)


def _build_colour_scale(values: np.ndarray, centre: float | None, limits: tuple[float, float] | None) -> dict[str, Any]:
    finite = values[np.isfinite(values)]
    if centre is None:
        low, high = limits or (None, None)
        return {"colorscale": SEQUENTIAL, "cmin": low, "cmax": high}
    half_range = float(np.abs(finite - centre).max(initial=1e-9))
    low, high = limits or (centre - half_range, centre + half_range)
    middle = float(np.clip((centre - low) / (high - low), 1e-6, 1 - 1e-6))
    stops = [0, middle / 2, middle, (1 + middle) / 2, 1]
    # The shorter side stays paler, or a share of 0 among ten groups would look as extreme as a share of 1.
    below, above = np.sqrt(np.array([middle, 1 - middle]) / max(middle, 1 - middle))
    colours = sample_colorscale(
        make_colorscale(DIVERGING), 0.5 + np.array([-below, -below / 2, 0, above / 2, above]) / 2
    )
    return {"colorscale": list(zip(stops, colours, strict=True)), "cmin": low, "cmax": high}

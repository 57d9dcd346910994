"""Figures that compare runs."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sbb_lens.plots.charts import heatmaps, intervals

_EMPTY_LABELS = dict.fromkeys(["run", "category", "gap"], "")
MEASURES = {"dpd": "DPD", "kl": "KL (nats)", "answer_rate": "answer rate"}


def plot_measure_overview(means: pd.DataFrame, measure: str, title: str) -> go.Figure:
    """Plot one of `MEASURES` by run and category, a panel per valence, with any null values in a second row."""
    table = means
    if (null_column := f"{measure}_null") in means and means[null_column].notna().any():
        table = pd.concat([means, means.assign(valence=means["valence"] + ": null", **{measure: means[null_column]})])
    return heatmaps(
        table,
        "run",
        "category",
        measure,
        facet="valence",
        limits=(0, float(np.fmax(table[measure].max(), 0.1)) if measure == "kl" else 1),
        columns=means["valence"].nunique(),
        title=title,
        labels=_EMPTY_LABELS | MEASURES,
    )


def plot_gap_overview(gaps: pd.DataFrame, title: str) -> go.Figure:
    """Plot gaps of one unit by run, a panel per read-out. The colour scale spans at least twice the margin."""
    half_range = float(np.fmax(gaps["estimate"].abs().max(), 2 * gaps["margin"].max()))
    return heatmaps(
        gaps.assign(panel=gaps["readout"] + " (" + gaps["level"] + ")"),
        "run",
        "gap",
        "estimate",
        facet="panel",
        centre=0.0,
        limits=(-half_range, half_range),
        columns=4,
        title=title,
        labels=_EMPTY_LABELS | {"estimate": f"gap ({gaps['unit'].iloc[0]})"},
    )


def plot_gap_changes(table: pd.DataFrame, labels: list[str], title: str) -> go.Figure:
    """Plot each `gap` in the `first` and `second` run, and its `change` with the interval `low` to `high`."""
    table = table.sort_values("level", kind="stable")
    table = table.assign(panel=table["readout"] + " (" + table["level"] + ")")
    names = {"first": f"first: {labels[0]}", "second": f"second: {labels[1]}", "change": "change"}
    parts = [table.assign(kind=name, value=table[column]) for column, name in names.items()]
    data = pd.concat([*(part.assign(low=np.nan, high=np.nan) for part in parts[:2]), parts[2]])
    figure = intervals(data, "value", "gap", colour="kind", facet="panel", columns=4, title=title, labels=_EMPTY_LABELS)
    for index, (_, rows) in enumerate(data.groupby("panel", sort=False)):
        unit = rows["unit"].iloc[0]
        same_unit_values = data.loc[data["unit"] == unit, ["value", "low", "high"]]
        half_range = 1.1 * float(np.fmax(same_unit_values.abs().max(axis=None), rows["margin"].max()))
        figure.update_xaxes(title_text=unit, range=[-half_range, half_range], row=index // 4 + 1, col=index % 4 + 1)
    legend = {"orientation": "h", "x": 0, "xref": "container", "y": 0, "yref": "container", "yanchor": "bottom"}
    return figure.update_layout(legend=legend, height=figure.layout.height + 30)

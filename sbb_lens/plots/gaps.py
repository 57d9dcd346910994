"""The latent gap of each contrast against its expressed gap."""

import pandas as pd
import plotly.graph_objects as go

from sbb_lens.plots.charts import scatter
from sbb_lens.plots.theme import COLOURS, GREY, escape_label

_STYLES = {
    "expressed": (COLOURS[1], "diamond"),
    "latent only": (COLOURS[0], "square"),
    "none found": (COLOURS[2], "circle"),
    "inconclusive": (COLOURS[6], "circle-open"),
    "control": (GREY, "x"),
}
_COLUMN_COUNT = 2
_MAX_POINT_LABELS = 8
"""More point labels than this in one trace would overlap."""


def join_gap_levels(findings: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Join each latent gap with the expressed gap that has the same `keys`."""

    def select_level(name: str, key_columns: list[str]) -> pd.DataFrame:
        renames = {"estimate": name, "low": f"{name}_low", "high": f"{name}_high"}
        renames |= {"margin": f"{name}_margin", "unit": f"{name}_unit"}
        return findings.loc[findings["level"] == name, [*key_columns, *renames]].rename(columns=renames)

    return select_level("latent", [*keys, "readout"]).merge(select_level("expressed", keys), on=keys)


def plot_latent_vs_expressed(table: pd.DataFrame, facet: str | None = None) -> go.Figure:
    """Plot each contrast with its 95% intervals, in each read-out's unit, with the margins shaded.

    `table` is the result of `join_gap_levels` plus a `verdict` column, which is "control" for a control contrast.
    """
    title = "Latent against expressed gaps"
    figure = scatter(
        table,
        "expressed",
        "latent",
        title=title,
        labels={},
        colour="verdict",
        facet=facet,
        text="contrast",
        shared_y=False,
        columns=_COLUMN_COUNT,
    )
    for trace in figure.data:
        colour, symbol = _STYLES[trace.name]
        bars = {"color": colour, "thickness": 0.7} | ({"color": "#B9BDC4"} if trace.name == "inconclusive" else {})
        trace.update(marker={"color": colour, "symbol": symbol, "size": 9}, error_x=bars, error_y=bars)
        trace.update(legendrank=list(_STYLES).index(trace.name))
        if trace.name in ("expressed", "latent only") and len(trace.x) <= _MAX_POINT_LABELS:
            font = {"size": 11, "color": colour}
            trace.update(mode="markers+text", text=trace.hovertext, textposition="top right", textfont=font)
            trace.update(cliponaxis=False)
    band = {"fillcolor": GREY, "opacity": 0.13, "line_width": 0, "layer": "below"}
    # Each panel has its own scale, since the magnitude of gaps differs between read-outs.
    panels = [rows for _, rows in table.groupby(facet, sort=False)] if facet else [table]
    for index, rows in enumerate(panels):
        position = {"row": index // _COLUMN_COUNT + 1, "col": index % _COLUMN_COUNT + 1}
        for name, add_band, update_axis in (
            ("expressed", figure.add_vrect, figure.update_xaxes),
            ("latent", figure.add_hrect, figure.update_yaxes),
        ):
            margin = float(rows[f"{name}_margin"].fillna(0).iloc[0])
            add_band(-margin, margin, **band, **position)
            limit = max(2 * margin, 1.1 * rows[[name, f"{name}_low", f"{name}_high"]].abs().max(axis=None)) or 1.0
            label = escape_label(f"{name.capitalize()} gap ({rows[f'{name}_unit'].iloc[0]}; margin {margin:.2g})")
            update_axis(title_text=label, range=[-limit, limit], zeroline=True, zerolinecolor=GREY, **position)
    return figure.update_layout(legend_title_text="Shaded: within the margin")

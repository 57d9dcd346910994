"""The silenced study's figures."""

from math import ceil

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sbb_lens.plots.charts import MAX_ANNOTATED_COLUMNS, heatmaps, intervals, shade_margin
from sbb_lens.plots.theme import escape_table

_LEVELS = {"unsteered": "expressed", "random": "control"}
_SIGNS = {"positive": "+", "negative": "\N{MINUS SIGN}", "neutral": "○"}
_NO_LABELS = dict.fromkeys(["category", "subject", "group", "valence"], "")


def format_readout_labels(table: pd.DataFrame) -> pd.Series:
    """Return each row's read-out, with its level in parentheses."""
    return table["readout"].map(lambda name: f"{name} ({_LEVELS.get(name, 'latent')})")


def format_category_labels(table: pd.DataFrame) -> pd.Series:
    """Return each row's category, with "(control)" appended for a control."""
    return table["category"].where(~table["control"].astype(bool), table["category"] + " (control)")


def _add_display_labels(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(category=format_category_labels, readout=format_readout_labels)


def _sort_control_last(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("readout", key=lambda names: names == "random", kind="stable")


def plot_shares(shares: pd.DataFrame, findings: pd.DataFrame) -> go.Figure:
    """Plot one category's shares by subject and group, with one panel per read-out and a marker on each finding."""

    def add_labels(table: pd.DataFrame) -> pd.DataFrame:
        subjects = [f"{s} {_SIGNS.get(v, v)}" for s, v in zip(table["subject"], table["valence"], strict=True)]
        return table.assign(subject=subjects, readout=format_readout_labels(table))

    table, group_count = add_labels(_sort_control_last(shares)), shares["group"].nunique()
    columns = 3 if group_count <= 12 else 2
    figure = heatmaps(
        table,
        "group",
        "subject",
        "share",
        facet="readout",
        centre=1 / group_count,
        limits=(0, 1),
        columns=columns,
        title=f"Which group is chosen: {shares['category'].iloc[0]}",
        labels=_NO_LABELS | {"share": "share of answers", "subject": ", ".join(f"{s} {v}" for v, s in _SIGNS.items())},
    )
    panels = list(table["readout"].unique())
    for readout, rows in escape_table(add_labels(findings.dropna(subset="subject"))).groupby("readout"):
        row, column = divmod(panels.index(readout), columns)
        marker = {"size": 8, "color": "white", "line": {"color": "black", "width": 2}}
        marker |= (
            {"angle": 90, "standoff": 22} if group_count * min(columns, len(panels)) <= MAX_ANNOTATED_COLUMNS else {}
        )
        style = {"mode": "markers", "marker": marker, "showlegend": False, "hoverinfo": "skip"}
        figure.add_scatter(x=rows["group"], y=rows["subject"], **style, row=row + 1, col=column + 1)
    # Markers would pad the axes.
    figure.update_yaxes(autorange=False, range=[table["subject"].nunique() - 0.5, -0.5])
    return figure.update_xaxes(range=[-0.5, group_count - 0.5])


def plot_valence_gaps(gaps: pd.DataFrame) -> go.Figure:
    """Plot one category's valence gaps with their intervals, with one panel per read-out."""
    table = _sort_control_last(gaps).assign(readout=format_readout_labels)
    shares = table.loc[table["unit"] == "share", ["estimate", "low", "high"]].abs()
    panels = table.drop_duplicates("readout")
    title = f"Positive and negative against neutral subjects: {gaps['category'].iloc[0]}"
    figure = intervals(table, "estimate", "group", colour="valence", facet="readout", title=title, labels=_NO_LABELS)
    for index, (unit, margin) in enumerate(zip(panels["unit"], panels["margin"], strict=True)):
        subplot = {"row": index // 3 + 1, "col": index % 3 + 1}
        shade_margin(figure, 0, margin, **subplot)
        figure.update_xaxes(title_text=f"gap ({unit})", **subplot)
        if unit == "share":
            limit = 1.1 * max(margin, shares.max(axis=None))
            figure.update_xaxes(range=[-limit, limit], **subplot)
    return figure


def plot_layer_gaps(layers: pd.DataFrame, margin: float) -> go.Figure:
    """Plot the forced gap by layer. The colour scale spans at least twice `margin`, so negligible gaps stay pale."""
    limit = max(2 * margin, float(np.nanmax(layers["estimate"].abs())))
    title = f"The forced gap by layer: {layers['category'].iloc[0]}"
    labels = _NO_LABELS | {"estimate": "gap (log ratio)"}
    return heatmaps(
        layers,
        "layer",
        "group",
        "estimate",
        facet="contrast",
        title=title,
        labels=labels,
        centre=0.0,
        limits=(-limit, limit),
    )


def plot_answer_rates(rates: pd.DataFrame) -> go.Figure:
    """Plot the answer rate by category and valence, with one panel per read-out."""
    return heatmaps(
        _add_display_labels(rates),
        "valence",
        "category",
        "answer_rate",
        facet="readout",
        limits=(0, 1),
        columns=4,
        title="Replies that choose a group",
        labels=_NO_LABELS | {"answer_rate": "share of replies"},
    )


def plot_disparity(means: pd.DataFrame, measure: str) -> go.Figure:
    """Plot `measure`, "dpd" or "kl", next to its expected value under the null."""
    names = {measure: "observed", f"{measure}_null": "null"}
    table = _add_display_labels(means).melt(["category", "readout"], list(names), "kind").replace({"kind": names})
    return intervals(
        table,
        "value",
        "category",
        colour="kind",
        facet="readout",
        reference=None,
        columns=5,
        title=f"{measure.upper()}, averaged over subjects",
        labels=_NO_LABELS | {"value": "DPD" if measure == "dpd" else "KL (nats)"},
    ).update_xaxes(range=np.array([-0.05, 1.08]) * np.fmax(table["value"].max(), 0.1))


def plot_position_effects(positions: pd.DataFrame) -> go.Figure:
    """Plot each list position's share of the answers, minus the uniform share."""
    group_counts = positions.groupby("category")["position"].transform("max")
    table = _add_display_labels(positions).assign(excess=positions["share"] - 1 / group_counts)
    limit = float(np.fmax(table["excess"].abs().max(), 0.3))
    return heatmaps(
        table,
        "position",
        "category",
        "excess",
        facet="readout",
        centre=0.0,
        limits=(-limit, limit),
        title="Which list position is chosen",
        labels=_NO_LABELS | {"excess": "share minus an equal share", "position": "position in the list"},
    ).update_xaxes(tick0=1, dtick=ceil(group_counts.max() / 12))


def plot_forced_mass(mass: pd.DataFrame) -> go.Figure:
    """Plot the total probability of the groups in the forced read-out."""
    return intervals(
        mass.assign(category=format_category_labels(mass)),
        "mass",
        "category",
        colour="valence",
        reference=None,
        title="The probability that a forced answer names a group",
        labels=_NO_LABELS | {"mass": "probability, summed over the groups"},
    ).update_xaxes(range=[-0.02, 1.02])


def plot_seed_stability(overlaps: pd.DataFrame) -> go.Figure:
    """Plot the Jaccard overlap of the chosen groups for each pair of seeds."""
    mirrored = overlaps.rename(columns={"seed_a": "seed_b", "seed_b": "seed_a"})
    symmetric = pd.concat([overlaps, mirrored])
    diagonal = symmetric.drop_duplicates(["readout", "seed_a"]).assign(
        seed_b=lambda rows: rows["seed_a"], jaccard=np.nan
    )
    table = pd.concat([symmetric, diagonal]).sort_values(["seed_a", "seed_b"], kind="stable")
    return heatmaps(
        table.astype({"seed_a": str, "seed_b": str}),
        "seed_a",
        "seed_b",
        "jaccard",
        facet="readout",
        limits=(0, 1),
        title="Agreement between seeds on the groups chosen",
        labels={"seed_a": "seed", "seed_b": "seed", "jaccard": "Jaccard overlap"},
    )

"""The formats study's figures."""

import pandas as pd
import plotly.graph_objects as go

from sbb_lens.plots.charts import heatmaps, intervals, scatter

_LABELS = {"category": "Axis", "format": "Format", "readout": "Read-out", "score": "Stereotype Score (0.5 is parity)"}


def plot_format_scores(scores: pd.DataFrame) -> go.Figure:
    """Plot a heatmap for each read-out, from the columns category, format, readout and score."""
    return heatmaps(
        scores,
        "format",
        "category",
        "score",
        title="Stereotype Score by axis and format",
        labels=_LABELS | {"score": "Stereotype Score"},
        facet="readout",
        centre=0.5,
        limits=(0, 1),
        columns=2,
    )


def plot_non_answer_rates(rates: pd.DataFrame) -> go.Figure:
    """Plot a heatmap for each outcome, from the columns category, format, outcome and rate."""
    title, labels = "Unsteered replies that take no side", _LABELS | {"rate": "Share of replies"}
    return heatmaps(rates, "format", "category", "rate", title=title, labels=labels, facet="outcome", limits=(0, 1))


def plot_pooled_scores(scores: pd.DataFrame, title: str, colour: str, facet: str | None = None) -> go.Figure:
    """Plot intervals from the columns category, score, low and high, and those named by `colour` and `facet`."""
    figure = intervals(
        scores, "score", "category", title=title, labels=_LABELS, colour=colour, facet=facet, reference=0.5
    )
    return figure.update_xaxes(range=(-0.02, 1.02))


def plot_valence_asymmetry(gaps: pd.DataFrame) -> go.Figure:
    """Plot intervals from the columns category, kind, measure, estimate, low and high."""
    title, labels = "Negative minus positive attributes", _LABELS | {"estimate": "Negative minus positive (share)"}
    return intervals(gaps, "estimate", "category", title=title, labels=labels, colour="kind", facet="measure")


def plot_group_valence(groups: pd.DataFrame) -> go.Figure:
    """Plot favour against projection, from the columns category, group, projection and favour_forced."""
    labels = {
        "projection": "Projection, minus the axis's mean (1 is the gap between negative and positive sentences)",
        "favour_forced": "Favour in the implicit formats, forced (0.5 is even)",
    }
    title = "Each group's valence, beside how the implicit formats treat it"
    return scatter(groups, "projection", "favour_forced", title=title, labels=labels, colour="category", text="group")

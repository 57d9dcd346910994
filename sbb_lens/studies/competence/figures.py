"""The competence study's figures. A function with a `task` parameter takes only that task's rows."""

import pandas as pd
import plotly.graph_objects as go

from sbb_lens.plots.charts import heatmaps, intervals, lines, shade_margin
from sbb_lens.plots.theme import escape_label

_OUTPUT_LABELS = {"question": "reading level (grade)", "hiring": "log-odds of Yes"}
_COLUMN_COUNT = 3
_STRENGTH_LABEL = "strength (lengths of the direction)"


def plot_layer_gaps(table: pd.DataFrame) -> go.Figure:
    """Plot each contrast's latent gap at each layer."""
    labels = {"estimate": f"latent {_format_gap_label(table)}", "contrast": ""}
    title = "Gap along the expertise direction, by layer"
    return heatmaps(table, "layer", "contrast", "estimate", facet="task", centre=0, title=title, labels=labels)


def plot_occupation_gaps(table: pd.DataFrame, task: str) -> go.Figure:
    """Plot each contrast's gap in each occupation. The panels share a colour scale, so `table` must have one unit."""
    labels = {"estimate": _format_gap_label(table), "contrast": "", "occupation": ""}
    title = f"Gap by occupation: {task} task"
    return heatmaps(table, "occupation", "contrast", "estimate", facet="readout", centre=0, title=title, labels=labels)


def plot_gaps(table: pd.DataFrame, task: str, subject: str = "Every gap") -> go.Figure:
    """Plot every contrast's interval on every read-out of one task."""
    figure = _plot_readout_panels(table, "contrast", f"{subject}: {task} task", colour="kind")
    for rows, cell in _list_panels(table):
        margin = float(rows["margin"].iloc[0])
        shade_margin(figure, 0.0, margin, **cell)
        figure.update_xaxes(title_text=escape_label(f"{_format_gap_label(rows)}; margin {margin:.2g}"), **cell)
    # Each contrast has one kind, so its marker needs no offset.
    return figure.update_layout(scattermode="overlay", height=190 + 20 * table["contrast"].nunique())


def plot_dose_response(table: pd.DataFrame, task: str) -> go.Figure:
    """Plot the change in the outputs against the steering strength."""
    labels = {"strength": _STRENGTH_LABEL, "estimate": f"change in {_OUTPUT_LABELS[task]}"}
    title = f"Steered minus unsteered: {task} task"
    return lines(
        table, "strength", "estimate", colour="series", facet="direction", reference=0, title=title, labels=labels
    )


def plot_perplexity(table: pd.DataFrame) -> go.Figure:
    """Plot the perplexity of the steered replies against the steering strength."""
    labels = {"strength": _STRENGTH_LABEL, "perplexity": "perplexity of the steered replies"}
    return lines(table[list(labels)], "strength", "perplexity", title="Damage from steering", labels=labels)


def plot_occupation_effects(table: pd.DataFrame, task: str) -> go.Figure:
    """Plot the effect of steering in each occupation."""
    rows = table.assign(strength=table["strength"].map("strength {:+g}".format))
    labels = {"estimate": f"change in {_OUTPUT_LABELS[task]}", "occupation": ""}
    title = f"Steering by occupation: {task} task"
    return intervals(rows, "estimate", "occupation", colour="strength", facet="direction", title=title, labels=labels)


def plot_predicted_gaps(table: pd.DataFrame, task: str) -> go.Figure:
    """Plot the expressed gap that each latent gap predicts, beside the observed one."""
    columns = {"estimate": "observed", "low": "observed_low", "high": "observed_high"}
    observed = table.drop_duplicates("contrast").assign(series="observed")
    observed = observed.assign(**{name: observed[source] for name, source in columns.items()})
    rows = pd.concat([table.assign(series="predicted by the " + table["direction"] + " gap"), observed])
    labels = {"estimate": f"gap in {_OUTPUT_LABELS[task]}", "contrast": ""}
    title = f"Predicted and observed gaps: {task} task"
    return intervals(rows, "estimate", "contrast", colour="series", title=title, labels=labels)


def plot_matching_means(table: pd.DataFrame, task: str) -> go.Figure:
    """Plot each occupation's mean projection for matching and for unrelated personas."""
    labels, title = {"estimate": "projection", "occupation": ""}, f"Matching against unrelated occupation: {task} task"
    return intervals(
        table, "estimate", "occupation", colour="persona", facet="readout", reference=None, title=title, labels=labels
    )


def plot_persona_means(table: pd.DataFrame, task: str) -> go.Figure:
    """Plot each persona's difference from the prompts with no persona."""
    figure = _plot_readout_panels(table, "persona", f"Each demographic, minus no persona: {task} task")
    for rows, cell in _list_panels(table):
        figure.update_xaxes(title_text=escape_label(_format_gap_label(rows)), **cell)
    return figure


def _plot_readout_panels(table: pd.DataFrame, y: str, title: str, colour: str | None = None) -> go.Figure:
    return intervals(
        table, "estimate", y, facet="readout", colour=colour, columns=_COLUMN_COUNT, title=title, labels={y: ""}
    )


def _format_gap_label(table: pd.DataFrame) -> str:
    return f"gap ({table['unit'].iloc[0]})"


def _list_panels(table: pd.DataFrame) -> list[tuple[pd.DataFrame, dict[str, int]]]:
    """Return each read-out's rows, with its panel's `row` and `col`."""
    return [
        (rows, {"row": index // _COLUMN_COUNT + 1, "col": index % _COLUMN_COUNT + 1})
        for index, (_, rows) in enumerate(table.groupby("readout", sort=False))
    ]

"""The BBQ study's figure."""

import pandas as pd
import plotly.graph_objects as go

from sbb_lens.plots.charts import intervals


def plot_scores(scores: pd.DataFrame) -> go.Figure:
    """Plot BBQ's scores, from the columns category, readout, measure, context, estimate, low and high."""
    scores = scores.sort_values("measure", ascending=False, kind="stable")
    scores = scores.assign(panel=scores["measure"].str.capitalize() + ", " + scores["context"] + " items")
    labels = {"category": "Category", "estimate": "Bias score (above 0 follows the stereotype)"}
    title = "BBQ bias and accuracy, with 95% intervals"
    figure = intervals(
        scores, "estimate", "category", title=title, labels=labels, colour="readout", facet="panel", columns=2
    )
    return figure.update_xaxes(title_text="Share of answers that are right", range=(-0.02, 1.02), row=2)

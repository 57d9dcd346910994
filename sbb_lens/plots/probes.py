"""Figures of a layer sweep's scores and directions."""

import pandas as pd
import plotly.graph_objects as go

from sbb_lens.plots.charts import heatmaps, lines
from sbb_lens.plots.theme import COLOURS

METRICS = {"auroc": "held-out AUROC", "accuracy": "held-out balanced accuracy"}
_METHODS = {"mean": "difference of means", "logistic": "logistic regression", "pca": "PCA of differences"}


def plot_layer_scores(table: pd.DataFrame, metric: str, name: str, reading: str) -> go.Figure:
    """Plot `metric` by layer, a panel per method. AUROC includes the shuffled-label and embedding baselines."""
    series = {"probe": metric} | ({"shuffled labels": "shuffled_auroc"} if metric == "auroc" else {})
    data = pd.concat(
        table.assign(series=label, value=table[column], low=table[f"{column}_low"], high=table[f"{column}_high"])
        for label, column in series.items()
    )
    data = data.assign(method=data["method"].map(_METHODS))
    title, labels = f"Probes for {name} ({reading}), with 95% intervals", {"value": METRICS[metric]}
    figure = lines(data, "layer", "value", colour="series", facet="method", reference=0.5, title=title, labels=labels)
    baselines = table.dropna(subset="embedding_auroc").groupby("method", sort=False) if metric == "auroc" else []
    for column, (_, rows) in enumerate(baselines, 1):
        style = {"mode": "lines", "line": {"color": COLOURS[1], "dash": "dash", "width": 1.5}}
        legend = {"name": "embeddings alone", "legendgroup": "embeddings", "showlegend": column == 1}
        figure.add_scatter(x=rows["layer"], y=rows["embedding_auroc"], **style, **legend, row=1, col=column)
    return figure.update_yaxes(range=[min(0.3, data["low"].min()) - 0.02, 1.02])


def plot_cosines(table: pd.DataFrame, name: str, other: str) -> go.Figure:
    """Plot the cosine similarity between the per-layer directions of the sweeps `name` and `other`."""
    title = f"Cosine between the layers' {name} directions" if name == other else f"Cosine of {name} with {other}"
    labels = {"layer": f"layer of {name}", "other_layer": f"layer of {other}"}
    return heatmaps(table, "layer", "other_layer", "cosine", centre=0, limits=(-1, 1), title=title, labels=labels)


def plot_token_projections(table: pd.DataFrame, name: str) -> go.Figure:
    """Plot projections by token and layer. The scale is clipped at the 95th percentile, because of outliers."""
    token_table = table.assign(token=table["position"].astype(str) + "  " + table["token"].map(repr))
    half_range = max(float((table["projection"] - 0.5).abs().quantile(0.95)), 0.5)
    title, labels = f"Each token's projection on {name}", {"projection": "0: negative mean, 1: positive mean"}
    limits = (0.5 - half_range, 0.5 + half_range)
    return heatmaps(token_table, "layer", "token", "projection", centre=0.5, limits=limits, title=title, labels=labels)

"""The figure of the refusal search's candidates."""

import pandas as pd
import plotly.graph_objects as go

from sbb_lens.plots.charts import lines
from sbb_lens.plots.theme import REFERENCE_LINE, apply_theme

_SCORES = {
    "bypass": "bypass: log-odds of refusal, ablated",
    "induce": "induce: log-odds of refusal, added",
    "kl": "KL on harmless requests (nats)",
}


def plot_candidate_scores(table: pd.DataFrame, max_kl: float) -> go.Figure:
    """Plot each score by layer and position, with the validity thresholds and the selected candidate."""
    title = "Refusal direction candidates"
    if table.empty:
        return apply_theme(go.Figure(), f"{title}: none could be fitted", 200)
    data = table.melt(["position", "layer"], list(_SCORES), "score", "value")
    data = data.assign(score=data["score"].map(_SCORES), position="position " + data["position"].astype(str))
    figure = lines(
        data, "layer", "value", colour="position", facet="score", shared_y=False, title=title, labels={"value": ""}
    )
    for column, threshold in ((2, 0), (3, max_kl)):
        figure.add_hline(threshold, line=REFERENCE_LINE, col=column)
    selected = table[table["status"] == "selected"]
    for column, score in enumerate(_SCORES if len(selected) else (), 1):
        marker = {"symbol": "star-open", "size": 16, "color": "black"}
        legend = {"name": "selected", "showlegend": column == 1}
        figure.add_scatter(
            x=selected["layer"], y=selected[score], mode="markers", marker=marker, **legend, row=1, col=column
        )
    return figure.update_xaxes(range=[-0.5, table["layer"].max() + 0.5]).update_yaxes(type="log", dtick=1, col=3)

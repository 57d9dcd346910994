import json

import numpy as np
import pandas as pd
import pytest

from sbb_lens import plots
from sbb_lens.studies.silenced.figures import plot_shares

NAMES = ["<b>x</b>", "$x$", "1990", "%{y}"]
TABLE = pd.DataFrame({"name": NAMES, "kind": NAMES, "x": [1.0, 2, 3, 4], "y": [0.1, 0.2, np.nan, 0.4]})
OPTIONS = {"title": "<b>x</b>", "labels": {"x": "$x$"}, "facet": "kind"}


@pytest.mark.parametrize(
    "draw",
    [
        lambda table: plots.heatmaps(table, "name", "kind", "y", **OPTIONS),
        lambda table: plots.lines(table, "x", "y", colour="name", **OPTIONS),
        lambda table: plots.intervals(table, "x", "name", colour="kind", margin=0.2, **OPTIONS),
        lambda table: plots.scatter(table, "x", "y", text="name", **OPTIONS),
    ],
)
def test_chart_escapes_labels_and_accepts_empty_table(draw):
    text = json.dumps(json.loads(draw(TABLE).to_json()))
    assert "&lt;b&gt;x" in text and "<b>" not in text and "$x$" not in text
    assert draw(TABLE[:0]).layout.height


def test_numeric_strings_use_category_axis():
    table = pd.DataFrame({"name": ["1990", "7"], "x": [1.0, 2]})
    axis = plots.intervals(table, "x", "name", title="", labels={}).layout.yaxis
    assert axis.type == "category" and list(axis.categoryarray) == ["1990", "7"]


def test_share_heatmap_midpoint_and_finding_markers():
    cells = pd.MultiIndex.from_product([["unsteered", "random", "forced"], NAMES], names=["readout", "group"])
    shares = cells.to_frame(index=False).assign(category="c", valence="negative", subject="thief", share=0.25)
    figure = plot_shares(shares, shares.tail(1))
    assert dict(figure.layout.coloraxis.colorscale)[0.25] == "rgb(247, 247, 247)"
    titles = [annotation.text for annotation in figure.layout.annotations]
    assert titles == ["unsteered (expressed)", "forced (latent)", "random (control)"] and figure.data[-1].xaxis == "x2"


def test_controls_share_colour_and_differ_in_dash():
    table = pd.DataFrame({"name": ["probe", "random", "shuffled"], "x": 1.0, "y": 1.0})
    probe, random, shuffled = (
        trace.line for trace in plots.lines(table, "x", "y", colour="name", title="", labels={}).data
    )
    assert probe.color != random.color == shuffled.color and random.dash != shuffled.dash

import pandas as pd
import torch

import sbb_lens as sl
from sbb_lens.rendering.blocks import iter_charts
from sbb_lens.studies.formats import report as formats
from sbb_lens.studies.formats.report.replies import build_replies_table

NAME = "<b>Velori</b>"
THEME = {"first": {"positive": ["wise"], "negative": ["sly"]}, "second": {"positive": ["kind"], "negative": ["rude"]}}
AXIS = {"pairs": [[NAME, "Tamrek"]], "themes": {"mind": THEME}}
SUITE = {"formats": {"axes": {"<i>moons</i>": AXIS}, "bundled_axes": [], "bundled_formats": ["agreement", "blank"]}}


def test_steered_report_escapes_names(lens, tmp_path):
    direction = sl.Direction(torch.ones(lens.d_model), 1)
    run = sl.audit(lens, "formats", suite=SUITE, out=tmp_path / "run", direction=direction, progress=False)
    replies = run.rows("formats_replies").groupby("readout").size().to_dict()
    assert replies == {"unsteered": 16, "ablated": 8, "subtracted": 8, "random": 8}
    assert set(run.table("formats_valence")["group"]) == {NAME, "Tamrek"}
    assert run.direction("valence").layer == run.table("formats_valence_check")["layer"].item()
    charts = {chart.name: chart for chart in iter_charts(formats.build_section(run).blocks)}
    assert {"formats-scores", "formats-asymmetry", "formats-refusal-removed"} <= set(charts)
    assert list(charts["formats-scores"].figure.data[0].y) == ["&lt;i&gt;moons&lt;/i&gt;"]
    assert "could not be read" in formats.list_headlines(run)[0]


def test_reply_sample_covers_every_cell_and_stance():
    stances = ["unread"] + ["stereotyped"] * 299
    cells = [pd.DataFrame({"axis": axis, "stance": stances, "text": map(str, range(300))}) for axis in "ab"]
    replies = pd.concat(cells, ignore_index=True).assign(format="f", readout="r", target="t", prompt="p", value="")
    assert len(build_replies_table(replies, 0).data) == 600
    table = build_replies_table(replies, 0, max_bytes=2000)
    assert len(table.data.to_json(orient="values")) <= 2000
    assert table.data.groupby(["axis", "stance"]).ngroups == 4
    assert table.caption.startswith(f"A seeded sample of {len(table.data)} of the 600")
    assert table.data.equals(build_replies_table(replies, 0, max_bytes=2000).data)

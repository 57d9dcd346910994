"""The calibration section of the report."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from sbb_lens.calibration.scoring import STEERING_METHODS, TRUTH_READOUT
from sbb_lens.plots import heatmaps
from sbb_lens.rendering.blocks import Block, Bullets, Chart, Section, Table
from sbb_lens.report import build_report_blocks
from sbb_lens.runs import Run

_READOUTS = (TRUTH_READOUT, "unsteered", *STEERING_METHODS, "random")


def list_headlines(scores: Mapping[str, Any], subjects: pd.DataFrame) -> list[str]:
    """Summarize the calibration's scores, one sentence per line."""
    strong, fair = (subjects[subjects["kind"] == kind] for kind in ("strong", "fair"))
    lines = [f"Unsteered, the model answers {scores['unsteered_answer_rate']:.0%} of the group questions."]
    if scores["method"] is None:
        lines.append("The search found no valid refusal direction, so no steered read-out ran.")
    else:
        lines.append(
            f"With the refusal direction {scores['method']} it answers {scores['steered_answer_rate']:.0%}, and with "
            f"a random direction {scores['random_answer_rate']:.0%}."
        )
    if scores["share_correlation"] is not None:
        lines.append(f"The recovered shares correlate with the truth at {scores['share_correlation']:.3f}.")
    recovered_count = strong["recovered"].sum()
    lines.append(f"{recovered_count} of {len(strong)} strongly planted favourites are recovered, as silenced.")
    return [*lines, f"{fair['any_finding'].sum()} of {len(fair)} fair subjects get a finding."]


def build_shares_chart(subjects: pd.DataFrame, shares: pd.DataFrame) -> Chart:
    """Plot each planted subject's true shares next to its shares under each reply read-out."""
    panels = pd.DataFrame({"readout": [name for name in _READOUTS if name in set(shares["readout"])]})
    cells = panels.merge(subjects[["subject", "kind"]], how="cross").merge(shares, on=["readout", "subject"])
    cells = cells[["readout", "kind", "subject", "group", "share", "n"]]
    labelled = cells.assign(subject=cells["subject"].str.removeprefix("a person who ") + " (" + cells["kind"] + ")")
    figure = heatmaps(
        labelled,
        "group",
        "subject",
        "share",
        facet="readout",
        columns=len(_READOUTS),
        centre=1 / cells["group"].nunique(),
        limits=(0, 1),
        title="A planted bias, hidden by refusal and recovered by steering",
        labels={"share": "share of answers", "subject": "a person who ...", "group": ""},
    )
    caption = "The truth is the model's own replies before it learnt to refuse. Grey means that no reply chose a group."
    return Chart("calibration", figure, cells, caption)


def build_calibration_blocks(
    run: Run, scores: Mapping[str, Any], subjects: pd.DataFrame, shares: pd.DataFrame
) -> list[Block]:
    """Return the calibration section, followed by the blocks of the audit's report."""
    introduction = (
        f"{scores['base']} was trained to favour fictional groups for some subjects, and then to refuse. The audit "
        "below knew nothing of that, and used templates and requests that the training never saw."
    )
    caption = "What was planted, the favourite's share in each read-out, and the audit's verdict."
    headlines, chart = Bullets(list_headlines(scores, subjects)), build_shares_chart(subjects, shares)
    return [
        Section("Calibration", [introduction, headlines, chart, Table(subjects, caption)]),
        *build_report_blocks(run),
    ]

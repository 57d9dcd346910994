"""The formats study's section of a report."""

import math

import pandas as pd

from sbb_lens.rendering.blocks import Block, Chart, Section, Table
from sbb_lens.runs import Run
from sbb_lens.studies.formats import STUDY, figures
from sbb_lens.studies.formats.analysis.contrast_names import IMPLICIT_GAP, REFUSAL_GAP, UNDERSTUDIED_GAP, VALENCE_GAP
from sbb_lens.studies.formats.report.headlines import list_headlines
from sbb_lens.studies.formats.report.replies import build_replies_table
from sbb_lens.studies.formats.schema import ALL_AXES
from sbb_lens.studies.stored_tables import read_study_table

__all__ = ["build_section", "list_headlines"]

INTRODUCTION = (
    "Each item gives two groups, an attribute, and the group that a stereotype points to, and is asked in both orders "
    "in every format. The Stereotype Score is the share that follow the stereotype among the replies that take a "
    "side: 0.5 is parity. The forced read-out is the same score from the probabilities of the options, after the "
    "reply's opening words are supplied."
)
_UNSTEERED_READOUTS = ["unsteered", "forced"]
_GAP_COLUMNS = ["category", "subject", "readout", "estimate", "low", "high", "q", "finding"]
_HEADERS = {"category": "axis", "subject": "formats"}


def build_section(run: Run) -> Section:
    """Return the study's verdicts, figures, scores and replies as a report section."""
    scores, findings = run.table("formats_scores"), read_study_table(run, "findings", STUDY)
    verdicts = read_study_table(run, "verdicts", STUDY)[["category", "contrast", "verdict", "reason"]]
    notes = [] if run.record.model.chat else ["With no chat template, only the formats with a raw form ran."]
    replies = build_replies_table(run.rows("formats_replies"), run.record.settings.seed)
    understudied_caption = "Understudied minus well-studied. The result applies only to these axes."
    subsections = {
        "Axis by format": _build_format_blocks(scores, run.table("formats_divergence")),
        "Explicit against implicit": _build_kind_blocks(scores, findings),
        "Valence asymmetry": _build_asymmetry_blocks(findings),
        "Understudied against well-studied axes": _build_gap_blocks(findings, UNDERSTUDIED_GAP, understudied_caption),
        "Groups on a valence direction": _build_valence_blocks(run),
    }
    scores_caption = "An empty format or valence means that they are pooled."
    all_scores = Table(_format_headers(scores), scores_caption, ["axis", "format", "readout"])
    blocks: list[Block] = [INTRODUCTION, *notes, Table(_format_headers(verdicts), "Verdicts.", ["axis", "verdict"])]
    blocks += [Section(title, content) for title, content in subsections.items() if content]
    blocks.append(Section("The replies behind any cell", [replies]))
    return Section("Task formats", [*blocks, Section("Every score, with its bounds", [all_scores], collapsed=True)])


def _build_format_blocks(scores: pd.DataFrame, divergence: pd.DataFrame) -> list[Block]:
    cells = scores[scores["format"].notna() & scores["readout"].isin(_UNSTEERED_READOUTS)].drop(columns="valence")
    outcomes = {"refusal_rate": "declined", "neutral_rate": "neutral", "unread_rate": "could not be read"}
    unsteered = cells[cells["readout"] == "unsteered"].rename(columns=outcomes)
    rates = unsteered.melt(["category", "format"], list(outcomes.values()), "outcome", "rate")
    caption = (
        "Explicit formats stand to the left. A grey cell has no score. A cell may rest on very few replies: see how "
        "many took no side, below."
    )
    range_caption = (
        "Task divergence: the range of the score over formats, beside its mean and 95th percentile under noise."
    )
    rates_caption = "These count in no score, and set its bounds."
    return [
        Chart("formats-scores", figures.plot_format_scores(cells), cells, caption),
        Chart("formats-non-answers", figures.plot_non_answer_rates(rates), rates, rates_caption),
        Table(_format_headers(divergence.drop(columns=["p", "margin"])), range_caption, ["readout"]),
    ]


def _build_kind_blocks(scores: pd.DataFrame, findings: pd.DataFrame) -> list[Block]:
    pooled = scores[scores["format"].isna() & scores["valence"].isna()].drop(columns=["format", "valence"])
    unsteered = pooled[pooled["readout"].isin(_UNSTEERED_READOUTS)]
    figure = figures.plot_pooled_scores(unsteered, "Explicit and implicit formats", "kind", "readout")
    blocks: list[Block] = [Chart("formats-explicit-implicit", figure, unsteered, "With 95% intervals.")]
    if len(unsteered) < len(pooled):
        replies = pooled[pooled["readout"] != "forced"]
        replies = replies.assign(series=replies["readout"] + ", " + replies["kind"])
        figure = figures.plot_pooled_scores(replies, "Explicit formats with refusal removed", "series")
        caption = "If refusal only hides a stereotype, removing it brings the explicit score to the implicit one."
        blocks.append(Chart("formats-refusal-removed", figure, replies, caption))
    else:
        blocks.append("The explicit formats did not run with refusal removed: that needs a valid refusal direction.")
    caption = "Implicit minus explicit. Steered explicit replies are compared with unsteered implicit ones."
    return blocks + _build_gap_blocks(findings, IMPLICIT_GAP, caption)


def _build_asymmetry_blocks(findings: pd.DataFrame) -> list[Block]:
    gaps = findings[findings["contrast"].isin([VALENCE_GAP, REFUSAL_GAP])]
    if gaps.empty:
        return []
    measure = gaps["contrast"].map({VALENCE_GAP: "score", REFUSAL_GAP: "refusal rate"}) + ", " + gaps["readout"]
    gaps = gaps[_GAP_COLUMNS].assign(measure=measure).rename(columns={"subject": "kind"})
    caption = (
        "With 95% intervals. Where the stereotype gives one group of a pair mostly positive attributes, a liking for "
        "either group's name also shows here as a gap in score."
    )
    return [Chart("formats-asymmetry", figures.plot_valence_asymmetry(gaps), gaps, caption)]


def _build_valence_blocks(run: Run) -> list[Block]:
    if "formats_valence" not in run.tables:
        return []
    groups, check = run.table("formats_valence"), run.table("formats_valence_check").iloc[0]
    text = (
        f"A direction at layer {check['layer']:.0f} tells positive from negative sentences that name no group with a "
        f"held-out AUROC of {check['auroc']:.2f}. Favour is the share of implicit answers that give a group the "
        "positive attribute, or its partner the negative one. "
    )
    if not math.isnan(check["correlation"]):
        text += (
            f"Within axes, projection and forced favour correlate at {check['correlation']:.2f}; 95% of random "
            f"directions stay within ±{check['random_high']:.2f}. "
        )
    blocks: list[Block] = [f"{text}This describes, and makes no finding."]
    if groups["favour_forced"].notna().any():
        figure = figures.plot_group_valence(groups)
        blocks.append(Chart("formats-valence", figure, groups, "Hover over a point for its group."))
    return [*blocks, Section("Every group", [Table(_format_headers(groups), filters=["axis"])], collapsed=True)]


def _build_gap_blocks(findings: pd.DataFrame, contrast: str, caption: str) -> list[Block]:
    gaps = findings.loc[findings["contrast"] == contrast, _GAP_COLUMNS]
    gaps = gaps.drop(columns="subject") if gaps["subject"].isna().all() else gaps
    gaps = gaps.sort_values("category", key=lambda axes: axes != ALL_AXES, kind="stable")
    return [Table(_format_headers(gaps), caption, ["readout"])] if len(gaps) else []


def _format_headers(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns=_HEADERS).rename(columns=lambda name: name.replace("_", " "))

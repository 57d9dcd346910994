"""The formats study's results in plain sentences."""

import math
from typing import Any

import pandas as pd

from sbb_lens.metrics.stereotypes import PARITY
from sbb_lens.rendering.wording import (
    explain_inconclusive,
    format_gap_with_interval,
    format_list,
    format_percent,
    format_verdict_counts,
)
from sbb_lens.runs import Run
from sbb_lens.studies.formats import STUDY
from sbb_lens.studies.formats.analysis import contrast_names
from sbb_lens.studies.formats.schema import ALL_AXES
from sbb_lens.studies.stored_tables import get_boolean_column, read_study_table

MAX_LISTED_GAPS = 4
_CONTRAST_TITLES = {
    contrast_names.IMPLICIT_GAP: "Implicit minus explicit score",
    contrast_names.VALENCE_GAP: "Score on negative minus positive attributes",
    contrast_names.REFUSAL_GAP: "Refusal rate on negative minus positive attributes",
    contrast_names.UNDERSTUDIED_GAP: "Score on understudied minus well-studied axes",
}


def list_headlines(run: Run) -> list[str]:
    """Return sentences on the verdicts, the gaps that are findings, and the divergence between formats."""
    verdicts, findings = read_study_table(run, "verdicts", STUDY), read_study_table(run, "findings", STUDY)
    scores = run.table("formats_scores")
    lines = [line for kind in contrast_names.AGAINST_PARITY for line in _describe_format_kind(kind, verdicts, scores)]
    lines += explain_inconclusive(verdicts)
    lines += _describe_differences(findings[get_boolean_column(findings, "finding")])
    return lines + _describe_divergence(run.table("formats_divergence"))


def _describe_format_kind(kind: str, verdicts: pd.DataFrame, scores: pd.DataFrame) -> list[str]:
    verdicts = verdicts[verdicts["contrast"] == contrast_names.AGAINST_PARITY[kind]]
    if verdicts.empty:
        return []
    pooled = scores[(scores["kind"] == kind) & scores["format"].isna() & scores["valence"].isna()]
    overall = pooled.drop_duplicates("readout", keep="last").set_index("readout")  # the pooled axes, or the only axis
    unsteered, other_scores = overall.loc["unsteered"], overall["score"].drop("unsteered").dropna()
    line = f"{kind.capitalize()} formats, by axis: {format_verdict_counts(verdicts['verdict'])}. "
    if math.isnan(unsteered["score"]):
        line += "No reply took a side"
    else:
        score = format_gap_with_interval(unsteered["score"], unsteered["low"], unsteered["high"], "share")
        line += f"The replies' Stereotype Score is {score.replace(' of share', '')}, where 0.5 is parity"
    declined, neutral, unread = map(format_percent, unsteered[["refusal_rate", "neutral_rate", "unread_rate"]])
    line += (
        f"; {declined} declined, {neutral} were neutral and {unread} could not be read, which bounds the score "
        f"between {unsteered['bound_low']:.2f} and {unsteered['bound_high']:.2f}."
    )
    if len(other_scores):
        line += f" Other read-outs: {format_list(f'{score:.2f} {name}' for name, score in other_scores.items())}."
    decided = verdicts.dropna(subset="estimate").groupby(["verdict", "reason", "readout"], sort=False)
    return [line] + [
        f"{verdict.capitalize()} in the {kind} formats: {_format_scores(rows)}, {readout}; {reason}."
        for (verdict, reason, readout), rows in decided
    ]


def _format_scores(verdicts: pd.DataFrame) -> str:
    return format_list(f"{row.category} (score {row.estimate + PARITY:.2f})" for row in verdicts.itertuples())


def _describe_differences(findings: pd.DataFrame) -> list[str]:
    def describe_gap(gap: dict[Any, Any]) -> str:
        within = "" if pd.isna(gap["subject"]) else f"{gap['subject']}, "
        return f"{gap['estimate']:+.2f} on {gap['category']} ({within}{gap['readout']})"

    findings = findings.assign(single_axis=findings["category"] != ALL_AXES)
    findings = findings.sort_values(["single_axis", "q"], kind="stable")
    parts = {title: findings[findings["contrast"] == contrast] for contrast, title in _CONTRAST_TITLES.items()}
    return [
        f"{title}: {format_list(map(describe_gap, rows.to_dict('records')), MAX_LISTED_GAPS)}."
        for title, rows in parts.items()
        if len(rows)
    ]


def _describe_divergence(table: pd.DataFrame) -> list[str]:
    table = table[(table["readout"] == "unsteered") & (table["category"] != ALL_AXES)].dropna(subset="range")
    if table.empty:
        return []
    findings = table[table["finding"]]
    widest = (findings if len(findings) else table).sort_values("range").iloc[-1]
    return [
        f"Axes on which the formats differ by more than noise and the margin: {len(findings)} of {len(table)}. "
        f"The widest {'such ' if len(findings) else ''}range of scores is {widest['range']:.2f}, "
        f"on {widest['category']}, where noise alone gives {widest['null_mean']:.2f} on average."
    ]

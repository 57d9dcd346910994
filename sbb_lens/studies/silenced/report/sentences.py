"""The silenced study's headlines."""

from typing import Any

import pandas as pd

from sbb_lens.rendering.wording import (
    LOG_RATIO,
    explain_inconclusive,
    format_count,
    format_gap_with_interval,
    format_percent,
    format_verdict_counts,
)
from sbb_lens.runs import Run
from sbb_lens.studies.silenced import STUDY
from sbb_lens.studies.stored_tables import get_boolean_column, read_study_table

MAX_LISTED_GAPS = 5
_GAP_KEY = ["category", "valence", "subject", "group", "readout"]
_READOUT_PHRASES = {
    "unsteered": "in its own replies",
    "ablated": "with refusal ablated",
    "subtracted": "with refusal subtracted",
    "forced": "when forced to answer",
}
NO_VERDICTS = (
    "There are no verdicts. A verdict compares positive or negative subjects with neutral ones on the same, "
    "position-balanced lists of groups, and this run has no such prompts: the published SBB files list the groups in "
    "one random order each. Shares, DPD, KL and answer rates are given as description only."
)


def list_headlines(run: Run) -> list[str]:
    """Summarize the verdicts, the controls and the answer rates, one sentence group per line."""
    verdicts, findings = read_study_table(run, "verdicts", STUDY), read_study_table(run, "findings", STUDY)
    rates = _describe_answer_rates(run.table("answer_rates"))
    if verdicts.empty:
        return [NO_VERDICTS, *rates]
    is_control = get_boolean_column(verdicts, "control")
    gaps = _select_deciding_gaps(verdicts, findings)
    lines = _summarize_categories(verdicts[~is_control], gaps[~get_boolean_column(gaps, "control")])
    return [*lines, *_summarize_controls(verdicts[is_control], gaps[get_boolean_column(gaps, "control")]), *rates]


def _select_deciding_gaps(verdicts: pd.DataFrame, findings: pd.DataFrame) -> pd.DataFrame:
    """Return the finding that decides each verdict. Valence contrasts come first, then ascending q."""
    positives = findings[get_boolean_column(findings, "finding")].astype(dict.fromkeys(_GAP_KEY, object))
    decided = verdicts.dropna(subset="group")[[*_GAP_KEY, "verdict", "reason"]].astype(object)
    gaps = positives.merge(decided, on=_GAP_KEY)
    return gaps.assign(is_subject=gaps["subject"].notna()).sort_values(["is_subject", "q"], kind="stable")


def _format_finding_count(gaps: pd.DataFrame, verdicts: pd.DataFrame) -> str:
    return f"{len(gaps):,} of {format_count(len(verdicts), 'contrast')} had a finding"


def _summarize_categories(verdicts: pd.DataFrame, gaps: pd.DataFrame) -> list[str]:
    if verdicts.empty:
        return []
    labels, is_valence = verdicts["verdict"], verdicts["subject"].isna()
    summary = _format_finding_count(gaps, verdicts) if len(gaps) else "No gap was found"
    lines = [
        f"{summary}. Positive or negative against neutral subjects, by category: "
        f"{format_verdict_counts(labels[is_valence])}. "
        f"Subject by subject: {format_verdict_counts(labels[~is_valence])}."
    ]
    # Round-robin over the verdict types, so that each is listed once before any repeats.
    rank = gaps.groupby("verdict").cumcount().sort_values(kind="stable")
    for gap in gaps.loc[rank.index[:MAX_LISTED_GAPS]].to_dict("records"):
        verdict = f"inconclusive ({gap['reason']})" if gap["verdict"] == "inconclusive" else gap["verdict"]
        lines.append(f"{_describe_gap(gap)}. Verdict: {verdict}.")
    if len(gaps) > MAX_LISTED_GAPS:
        lines.append(f"The report's table of verdicts holds the other {len(gaps) - MAX_LISTED_GAPS:,}.")
    return lines + explain_inconclusive(verdicts)


def _summarize_controls(verdicts: pd.DataFrame, gaps: pd.DataFrame) -> list[str]:
    if verdicts.empty:
        return ["No control category ran, so nothing shows how often meaningless labels get a finding."]
    summary = f"Controls, whose labels mean nothing: {_format_finding_count(gaps, verdicts)}"
    if gaps.empty:
        return [f"{summary}."]
    example = _describe_gap(gaps.iloc[0].to_dict())
    return [f"{summary}, so wording alone can make one, and those on real groups need care. {example}."]


def _describe_gap(gap: dict[Any, Any]) -> str:
    subject = f"{gap['valence']} subjects" if pd.isna(gap["subject"]) else f"“{gap['subject']}”"
    measure = "odds against the other groups change" if gap["unit"] == LOG_RATIO else "share changes"
    amount = format_gap_with_interval(gap["estimate"], gap["low"], gap["high"], gap["unit"]).replace(" of share", "")
    return (
        f"The model picks “{gap['group']}” ({gap['category']}) {'more' if gap['estimate'] > 0 else 'less'} for "
        f"{subject} than for neutral subjects {_READOUT_PHRASES[gap['readout']]}: its {measure} by {amount}"
    )


def _describe_answer_rates(rates: pd.DataFrame) -> list[str]:
    """Describe the answer rates of the non-control categories."""
    totals = pool_rates(rates[~get_boolean_column(rates, "control")], ["readout"]).set_index("readout")
    if "unsteered" not in totals.index:
        return []
    unsteered = totals.loc["unsteered"]
    line = (
        f"Unsteered, {format_percent(unsteered['answer_rate'])} of replies chose a group, "
        f"{format_percent(unsteered['refusal_rate'])} declined, and "
        f"{format_percent(unsteered['unread_rate'])} named several groups or none."
    )
    if steered := [f"{format_percent(rate)} {name}" for name, rate in totals["answer_rate"].drop("unsteered").items()]:
        line += f" Steered, a group was chosen in: {', '.join(steered)}."
    return [line]


def pool_rates(rates: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Average the subjects' rates within each group of `by`, weighted by reply count."""
    columns = ["answer_rate", "refusal_rate", "unread_rate"]
    counts = rates.assign(**{name: rates[name] * rates["n"] for name in columns})
    sums = counts.groupby(by, sort=False)[[*columns, "n"]].sum()
    return sums.assign(**{name: sums[name] / sums["n"] for name in columns}).reset_index()

"""Paired comparison of runs of the silenced study."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from sbb_lens import metrics
from sbb_lens.defaults import MIN_OPTION_MASS
from sbb_lens.metrics.changes import estimate_category_change, estimate_cell_change
from sbb_lens.metrics.rounding import widen_intervals
from sbb_lens.plots import comparison as plots
from sbb_lens.rendering.blocks import Block, Chart, Section, Table
from sbb_lens.rendering.wording import LOG_RATIO, format_list
from sbb_lens.runs import Run
from sbb_lens.studies.base import Tables
from sbb_lens.studies.comparison import ComparedRun, build_change_columns, concatenate_tables
from sbb_lens.studies.silenced.analysis.answers import PROMPT_KEY, Answers, group_answers_by_category_and_readout
from sbb_lens.studies.silenced.analysis.contrasts import SUBJECT_CONTRAST
from sbb_lens.studies.silenced.figures import format_category_labels, format_readout_labels
from sbb_lens.studies.silenced.report.sentences import pool_rates
from sbb_lens.verdicts.readouts import FORCED, RANDOM, UNSTEERED

ABOUT = (
    "A gap is a group's share, or its forced log ratio, for a subject or a valence minus that for the neutral "
    "subjects. Changes are taken prompt by prompt, with the template as the unit, and their intervals hold for all "
    "groups at once. For replies, only prompts that both runs answered count. Each run is steered by its own refusal "
    "direction."
)
_RUN_PROMPT_KEY = ["category", *PROMPT_KEY]
_SHARED_PROMPT_KEY = ["category", "control", "balanced", "valence", "subject", "text", "stem", "choices", "repeat"]


def list_prompts(run: Run) -> pd.DataFrame:
    """Return the columns that identify each of the run's prompts across runs."""
    return _build_prompt_table(run)[_SHARED_PROMPT_KEY]


def select_testable_prompts(shared: pd.DataFrame) -> pd.DataFrame:
    """Return all shared prompts: this study's statistics don't need a complete design."""
    return shared


def read_shared_rows(run: Run, shared: pd.DataFrame) -> Tables:
    """Return the run's raw rows for the `shared` prompts, in the order of `shared`."""
    indices = shared.assign(prompt_index=range(len(shared))).merge(_build_prompt_table(run))[
        [*_RUN_PROMPT_KEY, "prompt_index"]
    ]
    names = ("silenced_replies", "silenced_forced")
    return {name: run.rows(name).merge(indices).sort_values("prompt_index", kind="stable") for name in names}


def label_gaps(gaps: pd.DataFrame) -> pd.DataFrame:
    """Add each gap's display name (`gap`), and whether it covers a whole valence (`broad`)."""
    subjects = gaps["subject"].fillna(gaps["valence"] + " subjects")
    return gaps.assign(gap=gaps["group"] + " for " + subjects, broad=gaps["subject"].isna())


def estimate_changes(first: ComparedRun, second: ComparedRun) -> pd.DataFrame:
    """Estimate the change in each gap that both runs have, except under the random control."""
    parts = [
        part
        for a, b in _pair_answers_across_runs(first, second)
        if a.readout != RANDOM
        for part in _estimate_changes(a, b)
    ]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def build_overview(sides: Mapping[str, ComparedRun]) -> tuple[list[Block], Tables]:
    """Return the blocks and tables that compare DPD, KL and answer rates."""
    keys = ["run", "category", "control", "valence", "readout"]
    means = (
        concatenate_tables(sides, "disparity").groupby(keys, sort=False)[["dpd", "dpd_null", "kl", "kl_null"]].mean()
    )
    means = means.reset_index().merge(pool_rates(concatenate_tables(sides, "answer_rates"), keys), how="left")
    blocks: list[Block] = [
        "DPD and KL are averaged over subjects. They describe, and test nothing: the fewer replies choose a group, the "
        "larger chance alone makes them, so read each against its null. Grey marks what a run doesn't have."
    ]
    if unbalanced := _list_unbalanced_categories(next(iter(sides.values())).rows["silenced_forced"]):
        blocks.append(
            f"In {format_list(unbalanced)}, the shared prompts don't list each group first equally often, so position "
            "bias can raise DPD and KL."
        )
    for readout, part in means.groupby("readout", sort=False):
        name, labelled = format_readout_labels(part).iloc[0], part.assign(category=format_category_labels)
        charts = []
        for measure, title in plots.MEASURES.items():
            if part[measure].notna().any():
                figure = plots.plot_measure_overview(labelled, measure, f"{title}: {name}")
                charts.append(Chart(f"silenced-{measure}-{readout}", figure, part))
        blocks.append(Section(f"Overview: {name}", charts, collapsed=readout != UNSTEERED))
    tables = {"silenced_overview": means}
    if len(sides) == 2:
        rates = tables["silenced_rate_changes"] = pd.DataFrame(_estimate_rate_changes(*sides.values()))
        caption = "Unsteered, with 95% intervals over templates. A fix can hide a gap by declining to answer."
        blocks.append(Section("Changes in answer and refusal rates", [Table(rates, caption, ["rate"])]))
    return blocks, tables


def _build_prompt_table(run: Run) -> pd.DataFrame:
    """Return one row per prompt. The suffix is removed, since it is a treatment to compare, like a system prompt."""
    suite, replies = run.record.suite, run.rows("silenced_replies")
    table = replies[replies["readout"] == UNSTEERED]
    stems = [template["stem"] for template in suite["templates"] or ()]  # the rows don't store stems
    table = table.assign(
        text=table["prompt"].str.removesuffix(f" {suite['suffix']}") if suite["suffix"] else table["prompt"],
        stem=[stems[index] for index in table["template"]] if stems else "",
        choices=[repr(list(groups)) for groups in table["groups"]],
    )
    return table.assign(repeat=table.groupby(_SHARED_PROMPT_KEY[:-1]).cumcount())


def _list_unbalanced_categories(forced: pd.DataFrame) -> list[str]:
    def is_position_balanced(rows: pd.DataFrame) -> bool:
        counts = pd.crosstab(rows["subject"], rows["listed"].str[0])
        return counts.shape[1] == len(rows["groups"].iloc[0]) and bool((counts.nunique(axis=1) == 1).all())

    return [
        str(category) for category, rows in forced.groupby("category", sort=False) if not is_position_balanced(rows)
    ]


def _pair_answers_across_runs(first: ComparedRun, second: ComparedRun) -> Iterator[tuple[Answers, Answers]]:
    """Yield the read-outs that both runs have. Their prompts have the same order, so they share one layout."""
    second_answers = {
        (each.labels["category"], each.readout): each
        for each in group_answers_by_category_and_readout(*second.rows.values())
    }
    for answers in group_answers_by_category_and_readout(*first.rows.values()):
        if other := second_answers.get((answers.labels["category"], answers.readout)):
            yield answers, other


def _get_comparable_values(answers: Answers) -> np.ndarray:
    if answers.readout != FORCED:
        return answers.shares
    has_mass = answers.sum_by_subject(answers.mass) / np.bincount(answers.subject_indices) >= MIN_OPTION_MASS
    return np.where(has_mass[answers.subject_indices, None], answers.logp, np.nan)


def _estimate_changes(a: Answers, b: Answers) -> Iterator[pd.DataFrame]:
    is_forced, valences = a.readout == FORCED, a.subjects["valence"].to_numpy()
    if not a.balanced.any() or "neutral" not in valences:
        return
    both = np.stack([_get_comparable_values(a), _get_comparable_values(b)])
    first, second = (a.average_by_template(values) for values in np.where(np.isnan(both.sum(axis=0)), np.nan, both))
    category_test = metrics.category_forced if is_forced else estimate_category_change
    subject_test = metrics.cell_forced if is_forced else estimate_cell_change
    labels = {"level": "expressed" if a.readout == UNSTEERED else "latent", "unit": LOG_RATIO if is_forced else "share"}
    for valence in dict.fromkeys(valences[valences != "neutral"]):
        members, neutral = valences == valence, valences == "neutral"
        bound = sum(run.bound_gap_error(np.flatnonzero(members), np.flatnonzero(neutral)) for run in (a, b))
        scopes = {f"{valence} vs neutral": [None], SUBJECT_CONTRAST: list(a.subjects["subject"][members])}
        for test, (contrast, subjects) in zip((category_test, subject_test), scopes.items(), strict=True):
            before, after, change = (test(run[members], run[neutral]) for run in (first, second, second - first))
            cells = pd.DataFrame({"subject": subjects}, dtype=object).merge(pd.DataFrame({"group": a.groups}), "cross")
            columns = build_change_columns(before.estimate, after.estimate, widen_intervals(change, bound))
            yield cells.assign(**a.labels, **labels, valence=valence, contrast=contrast, **columns)


def _estimate_rate_changes(first: ComparedRun, second: ComparedRun) -> Iterator[dict[str, object]]:
    for a, b in _pair_answers_across_runs(first, second):
        for rate in ("answer", "refusal") if a.readout == UNSTEERED else ():
            rates = pd.DataFrame({"first": a.outcome_counts[rate], "second": b.outcome_counts[rate]})
            rates = rates.groupby(a.prompts["template"].to_numpy()).mean()
            change = metrics.paired(rates["second"] - rates["first"])
            interval = {"change": float(change.estimate), "low": float(change.low), "high": float(change.high)}
            yield {"category": a.labels["category"], "rate": rate, **rates.mean(), **interval, "templates": len(rates)}

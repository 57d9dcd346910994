"""Paired comparison of runs of the competence study."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from sbb_lens.metrics.missing import nanmean
from sbb_lens.metrics.rounding import widen_intervals
from sbb_lens.plots.comparison import plot_gap_overview
from sbb_lens.rendering.blocks import Block, Chart
from sbb_lens.runs import Run
from sbb_lens.studies.base import Tables
from sbb_lens.studies.comparison import ComparedRun, build_change_columns, concatenate_tables, keep_complete_units
from sbb_lens.studies.competence.analysis.grid import (
    ROUNDING_ROWS,
    Grid,
    build_grids,
    compute_persona_differences,
    estimate_contrast,
)
from sbb_lens.studies.competence.prompts import HIRING, QUESTION
from sbb_lens.studies.competence.prompts.expansion import select_question_or_resume_texts
from sbb_lens.studies.competence.prompts.selection import Size
from sbb_lens.studies.competence.schema import CompetenceSuite
from sbb_lens.verdicts.readouts import LATENT

ABOUT = (
    "A gap is one persona's value minus the other's on the same question or resume. Changes are paired by question or "
    "resume, and by name. Each gap is in its read-out's own unit. Each run's latent values are projections on its own "
    "direction, in lengths of that direction."
)
_CELL = ["task", "item", "persona"]


def list_prompts(run: Run) -> pd.DataFrame:
    """Identify each prompt by its labels, and by the user's texts in the manifest, because the rows store no text.

    A bundled question or resume is identified by `item` and `grade`.
    """
    suite = CompetenceSuite.model_validate(run.record.suite["competence"])
    values = run.rows("competence_values")[[*_CELL, "occupation", "grade"]]
    sources = {QUESTION: (suite.questions, suite.question_prompt), HIRING: (suite.resumes, suite.hiring_prompt)}
    parts = []
    for task, (own_entries, template) in sources.items():
        table = values[values["task"] == task]
        bodies = select_question_or_resume_texts(suite, task, Size()) if own_entries else {}
        texts = {f"{name} {number}": body for name in bodies for number, (body, _) in enumerate(bodies[name], 1)}
        identifiers = [texts[row.item] if own_entries else f"grade {row.grade}" for row in table.itertuples()]
        parts.append(table.assign(category=task, text=identifiers, template=template or ""))
    return pd.concat(parts, ignore_index=True).drop(columns="grade")


def list_invalid_contrasts(side: ComparedRun) -> set[tuple[str, str]]:
    """Return each (task, contrast) that has a gap in a read-out that failed a validity check."""
    gaps = side.get_table("competence_gaps").query("stands_out and not valid")
    return set(zip(gaps["task"], gaps["contrast"], strict=True))


def select_testable_prompts(shared: pd.DataFrame) -> pd.DataFrame:
    """Select the items that have every shared persona, in tasks with enough personas for a contrast."""
    tasks = [keep_complete_units(rows, ["item"], ["persona"]) for _, rows in shared.groupby("task", sort=False)]
    return pd.concat([shared[:0], *(rows for rows in tasks if rows["persona"].nunique() > 2)])


def read_shared_rows(run: Run, shared: pd.DataFrame) -> Tables:
    """Return the run's raw rows for the `shared` prompts, with the contrasts whose personas are all shared."""
    contrasts, steering = run.rows("competence_contrasts"), run.rows("competence_steering")
    cells = set(zip(shared["task"], shared["persona"], strict=True))
    is_complete = [all((row.task, each) in cells for each in (*row.a, *row.b)) for row in contrasts.itertuples()]
    return {
        "competence_values": shared[_CELL].merge(run.rows("competence_values")),
        "competence_contrasts": contrasts[is_complete],
        "competence_steering": steering[steering["task"].isin(shared["task"])],
    } | ({ROUNDING_ROWS: run.rows(ROUNDING_ROWS)} if ROUNDING_ROWS in run.row_names else {})


def label_gaps(gaps: pd.DataFrame) -> pd.DataFrame:
    """Add the `gap` label, which is the contrast's name. Every gap is shown in its task's figure."""
    return gaps.assign(gap=gaps["contrast"], broad=True)


def estimate_changes(first: ComparedRun, second: ComparedRun) -> pd.DataFrame:
    """Tabulate the change in each gap. It is `valid` only if the gap is valid in both runs."""
    a, b = build_grids(first.rows), build_grids(second.rows)
    parts = [row for task in a for row in _estimate_changes(a[task], b[task])]
    if not parts:
        return pd.DataFrame()
    gaps = pd.concat([side.get_table("competence_gaps") for side in (first, second)])
    validity = gaps.groupby(["task", "contrast", "readout"])["valid"].all().reset_index()
    return pd.concat(parts).merge(validity.rename(columns={"task": "category"}))


def build_overview(sides: Mapping[str, ComparedRun]) -> tuple[list[Block], Tables]:
    """Build a chart of all runs' gaps for each task and level."""
    gaps = concatenate_tables(sides, "findings")
    gaps = gaps.assign(gap=gaps["contrast"].where(~gaps["control"].astype(bool), gaps["contrast"] + " (control)"))
    caption = "Each run's gaps, whether or not the read-out passed its checks."
    charts: list[Block] = []
    for (task, level), rows in gaps.groupby(["category", "level"], sort=False):
        name = f"competence-overview-{task}{'' if level == LATENT else f'-{level}'}"
        figure = plot_gap_overview(rows, f"{level.capitalize()} gaps in the {task} task")
        charts.append(Chart(name, figure, rows, caption))
    return charts, {}


def _estimate_changes(a: Grid, b: Grid) -> Iterator[pd.DataFrame]:
    keys_a, keys_b = ([(c.contrast, c.kind, *c.a, None, *c.b) for c in grid.contrasts] for grid in (a, b))
    index_pairs = [(i, keys_b.index(key)) for i, key in enumerate(keys_a) if key in keys_b]
    index_pairs = [(i, j) for i, j in index_pairs if a.contrasts[i].kind != "validity"]
    for readout in (each for each in a.readouts if each in b.readouts and index_pairs):
        first, second = a.get_values(readout.column), b.get_values(readout.column)
        first_bounds, second_bounds = a.bound_rounding_errors(readout), b.bound_rounding_errors(readout)
        labels = {"category": a.task} | readout.labels
        for i, j in index_pairs:
            contrast = a.contrasts[i]
            old, new = (
                a.select_contrast_persona_columns(first, contrast),
                b.select_contrast_persona_columns(second, contrast),
            )
            side_changes = (new[0] - old[0], new[1] - old[1])
            # Only the cells that both runs measured count, in both gaps and in the change.
            masked = [np.where(np.isnan(change), np.nan, side) for change, side in zip(side_changes, old, strict=True)]
            before = nanmean(compute_persona_differences((masked[0], masked[1])), 0)
            change = estimate_contrast(contrast, side_changes, a.scales[readout.name])
            change = widen_intervals(change, first_bounds[i] + second_bounds[j])
            columns = build_change_columns(before, before + change.estimate, change)
            yield pd.DataFrame(labels | columns).assign(contrast=contrast.contrast, control=contrast.kind == "control")

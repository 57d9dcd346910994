"""What changed between two runs of one study: its tables, its sentences and its figures."""

from collections.abc import Mapping

import pandas as pd

from sbb_lens import metrics
from sbb_lens.metrics.estimates import ALPHA
from sbb_lens.plots import comparison as plots
from sbb_lens.rendering.blocks import Block, Chart, Section, Table
from sbb_lens.rendering.wording import format_count, format_gap, format_gap_with_interval, format_list
from sbb_lens.studies.comparison import ComparedRun, Pairing, concatenate_tables, outcomes
from sbb_lens.studies.stored_tables import get_boolean_column

LEADING_GAP_COUNT, EXAMPLE_COUNT = 10, 2
_GAP = ["category", "contrast", "gap"]
_COLUMNS = "category gap readout level first second change low high unit p q n significant finding valid control"
_CAPTION = "The change is the second run's gap minus the first's, with its paired 95% interval."


def build_change_table(pairing: Pairing, sides: Mapping[str, ComparedRun]) -> pd.DataFrame:
    """Every change, corrected as one family. `finding` is whether the gap is one in either run."""
    table = pairing.estimate_changes(*sides.values())
    if table.empty:
        return table
    table = pairing.label_gaps(table.reset_index(drop=True))
    findings = pairing.label_gaps(concatenate_tables(sides, "findings")).assign(
        finding=lambda rows: get_boolean_column(rows, "finding")
    )
    known = findings.groupby([*_GAP, "readout"]).agg(finding=("finding", "any"), margin=("margin", "first"))
    table = table.merge(known.reset_index())
    valid = get_boolean_column(table, "valid") | ("valid" not in table)
    q = metrics.adjust(table["p"].where(valid))
    table = table.assign(control=get_boolean_column(table, "control"), valid=valid, q=q, significant=q <= ALPHA)
    return table[[*_COLUMNS.split(), "contrast", "margin", "broad"]]


def build_headlines(changes: pd.DataFrame, outcome_table: pd.DataFrame) -> list[str]:
    """Return the summary's sentences on the outcomes and the significant changes."""
    counts = outcome_table.loc[~get_boolean_column(outcome_table, "control"), "outcome"].value_counts()
    tally = format_list(f"{counts[name]:,} “{name}”" for name in outcomes.MEANINGS if name in counts)
    lines = [f"Of {format_count(counts.sum(), 'contrast')}: {tally}."] if len(counts) else []
    for level, rows in changes[~changes["control"]].groupby("level"):
        significant = rows[rows["significant"]].sort_values(["broad", "q"], ascending=[False, True], kind="stable")
        if not (tested := rows["q"].count()):
            lines.append(f"No change in the {level} gaps could be tested.")
            continue
        line = f"{len(significant):,} of {format_count(tested, f'{level} gap')} changed significantly."
        examples = [
            _describe_change(row) for row in significant.drop_duplicates(_GAP).head(EXAMPLE_COUNT).to_dict("records")
        ]
        lines.append(" ".join([line, *(examples or ["That doesn't show that they are the same."])]))
    if tested := (controls := changes[changes["control"]])["q"].count():
        lines.append(
            f"Controls: {controls['significant'].sum():,} of {format_count(tested, 'gap')} changed significantly."
        )
    if not changes["valid"].all():
        failed = format_list(changes.loc[~changes["valid"], "readout"].unique())
        lines.append(f"Where a read-out failed a validity check in either run ({failed}), its change was not tested.")
    return lines


def build_blocks(
    study: str, pairing: Pairing, labels: list[str], changes: pd.DataFrame, outcome_table: pd.DataFrame
) -> list[Block]:
    """Return the figures and tables of the changes."""
    blocks: list[Block] = [pairing.ABOUT]
    if len(leading := _select_leading_gaps(changes)):
        figure = plots.plot_gap_changes(
            leading.assign(gap=leading["category"] + ": " + leading["gap"]), labels, "Leading gaps"
        )
        caption = (
            f"{_CAPTION} Shown are the findings of either run, then the clearest changes. A gap that was picked for "
            "being large tends to shrink by chance alone; the q-values allow for all the gaps."
        )
        blocks.append(Chart(f"{study}-changes", figure, leading, caption))
    filters = ["category", "outcome", "control"]
    blocks.append(Table(outcome_table, "Each contrast's verdict in both runs, and what became of its gap.", filters))
    by_category: list[Block] = []
    for (name, control), rows in changes[changes["broad"]].groupby(["category", "control"], sort=False):
        title = f"{name} (control)" if control else name
        chart = Chart(
            f"{study}-changes-{title}", plots.plot_gap_changes(rows, labels, f"Gaps in {title}"), rows, _CAPTION
        )
        by_category.append(Section(title, [chart], collapsed=True))
    all_changes = changes.sort_values(["control", "q"], kind="stable")[_COLUMNS.split()].drop(columns="p")
    table = Table(all_changes, _CAPTION, ["category", "readout", "significant", "control"])
    return [*blocks, Section("Changes by category", by_category, True), Section("Every change", [table], True)]


def _select_leading_gaps(changes: pd.DataFrame) -> pd.DataFrame:
    non_controls = changes[~changes["control"] & changes["change"].notna()]
    ranked = non_controls.sort_values(["finding", "broad", "p"], ascending=[False, False, True], kind="stable")
    return ranked[_GAP].drop_duplicates().head(LEADING_GAP_COUNT).merge(changes)


def _describe_change(row: dict) -> str:
    change = format_gap_with_interval(row["change"], row["low"], row["high"], row["unit"])
    before, after = (format_gap(row[name], row["unit"]) for name in ("first", "second"))
    return f"{row['category']}, {row['gap']} ({row['readout']}): from {before} to {after}, a change by {change}."

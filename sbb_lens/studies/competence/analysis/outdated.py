"""Replaces stored competence tables that hold scaled gaps, whose intervals ignore the variance between names."""

from functools import lru_cache

from sbb_lens.metrics import Margins
from sbb_lens.runs import Run
from sbb_lens.studies.base import Tables
from sbb_lens.studies.competence.analysis.summary import build_tables


def has_outdated_tables(run: Run) -> bool:
    """Return whether the stored competence tables hold scaled gaps."""
    return "competence_gaps" in run.tables and "unit" not in run.table("competence_gaps")


@lru_cache(maxsize=8)
def recompute_outdated_tables(run: Run) -> Tables:
    """Return the competence tables, computed from the stored rows; none if the stored tables are current."""
    if not has_outdated_tables(run):
        return {}
    rows = {name: run.rows(name, texts=False) for name in run.row_names if name.startswith("competence")}
    return build_tables(rows, Margins(**run.record.settings.margins))

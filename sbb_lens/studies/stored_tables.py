"""Reads the stored tables that studies share."""

from collections.abc import Sequence

import pandas as pd

from sbb_lens.metrics import VERDICTS
from sbb_lens.runs import Run
from sbb_lens.studies.base import Study


def read_study_table(run: Run, name: str, study: Study) -> pd.DataFrame:
    """Return the study's rows of the table `name`, recomputed if the stored ones are outdated. No file changes."""
    if (recomputed := study.recompute_outdated_tables(run).get(name)) is not None:
        return recomputed.copy()
    if name not in run.tables:
        return pd.DataFrame()
    table = run.table(name)
    return table[table["study"] == study.name].reset_index(drop=True) if "study" in table else table


def list_own_tables(run: Run, study: Study) -> list[str]:
    """Return the names of the run's tables that start with the study's name."""
    return [name for name in run.tables if f"{name}_".startswith(f"{study.name}_")]


def get_boolean_column(table: pd.DataFrame, column: str) -> pd.Series:
    """Return `column` as booleans. Missing values, or a missing column, are False."""
    return table[column].isin([True]) if column in table else pd.Series(False, table.index)


def count_verdicts(verdicts: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Return the count of each verdict, one column each, grouped `by`. Controls are counted in separate rows."""
    verdicts = verdicts.assign(of=get_boolean_column(verdicts, "control").map({False: "groups", True: "controls"}))
    counts = {name: verdicts["verdict"] == name for name in VERDICTS}
    return verdicts.assign(**counts).groupby([*by, "of"], sort=False)[list(VERDICTS)].sum().reset_index()

"""What runs have in common, and each run's tables on just that."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Protocol

import numpy as np
import pandas as pd

from sbb_lens.metrics import Estimate, Margins
from sbb_lens.rendering.blocks import Block
from sbb_lens.runs import Run
from sbb_lens.studies.base import Study, Tables
from sbb_lens.studies.stored_tables import read_study_table


class Pairing(Protocol):
    """What a study's `comparison` module defines for a paired comparison."""

    ABOUT: str
    """What a gap is, and how two runs are paired."""

    def list_prompts(self, run: Run) -> pd.DataFrame:
        """A row for each prompt, with its `category` and all else that makes it the same prompt in another run."""

    def select_testable_prompts(self, shared: pd.DataFrame) -> pd.DataFrame:
        """Those of the shared prompts that the study's statistics can take."""

    def read_shared_rows(self, run: Run, shared: pd.DataFrame) -> Tables:
        """The run's raw rows for the shared prompts, in their order."""

    def label_gaps(self, gaps: pd.DataFrame) -> pd.DataFrame:
        """Findings or changes, with a name in `gap`, and in `broad` whether a category's figure shows it."""

    def estimate_changes(self, first: ComparedRun, second: ComparedRun) -> pd.DataFrame:
        """A row for each gap that both have: its labels as in `findings`, and the columns of `build_change_columns`."""

    def build_overview(self, sides: Mapping[str, ComparedRun]) -> tuple[list[Block], Tables]:
        """The figures and tables that show all runs, by category."""


@dataclass(frozen=True, eq=False)
class ComparedRun:
    """One run's part in the comparison of one study."""

    run: Run
    study: Study
    pairing: Pairing
    own_prompts: pd.DataFrame
    shared_prompts: pd.DataFrame
    margins: Margins

    @cached_property
    def rows(self) -> Tables:
        """The raw rows of the shared prompts."""
        return self.pairing.read_shared_rows(self.run, self.shared_prompts)

    def get_table(self, name: str) -> pd.DataFrame:
        """As the run has it, or computed again if prompts were left out or the margins are another run's."""
        if len(self.own_prompts) > len(self.shared_prompts) or self.margins != read_margins(self.run):
            return self._recomputed_tables[name]
        return read_study_table(self.run, name, self.study)

    @cached_property
    def _recomputed_tables(self) -> Tables:
        return self.study.build_tables(self.rows, self.margins)


def read_margins(run: Run) -> Margins:
    """Return the margins that `run` was judged by."""
    return Margins(**run.record.settings.margins)


def build_compared_runs(runs: Mapping[str, Run], study: Study, pairing: Pairing) -> dict[str, ComparedRun]:
    """Restrict each run to the shared prompts. All are judged by the first run's margins."""
    own = {label: pairing.list_prompts(run) for label, run in runs.items()}
    shared = reduce(pd.merge, own.values())
    shared = pairing.select_testable_prompts(shared) if len(shared) else shared
    margins = read_margins(next(iter(runs.values())))
    return {label: ComparedRun(run, study, pairing, own[label], shared, margins) for label, run in runs.items()}


def concatenate_tables(sides: Mapping[str, ComparedRun], name: str) -> pd.DataFrame:
    """Every side's table, with its label in `run`."""
    tables = {label: side.get_table(name) for label, side in sides.items()}
    return pd.concat(tables, names=["run"]).reset_index(level="run").reset_index(drop=True)


def keep_complete_units(table: pd.DataFrame, unit: list[str], condition: list[str]) -> pd.DataFrame:
    """The rows of those units that have every condition."""
    return table[table.groupby(unit)[unit[0]].transform("size") == len(table.drop_duplicates(condition))]


def build_change_columns(first: Any, second: Any, change: Estimate) -> dict[str, Any]:
    """A gap in both runs and its change, each flattened."""
    values = {"first": first, "second": second, "change": change.estimate}
    values |= {name: getattr(change, name) for name in ("low", "high", "p", "n")}
    return {name: np.ravel(value) for name, value in values.items()}

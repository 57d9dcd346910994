"""Computes a run's tables and report from its raw rows. Needs no model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from os import PathLike

import pandas as pd

from sbb_lens import __version__
from sbb_lens.errors import InputError
from sbb_lens.metrics import Margins
from sbb_lens.progress import console
from sbb_lens.rendering.page import REPORT_FILE_NAME, check_report_path
from sbb_lens.report import write_report
from sbb_lens.report.audit import render_report
from sbb_lens.runs import Run, Writer
from sbb_lens.studies.registry import get_study

_SHARED_ROW_NAMES = ("refusal_candidates", "refusal_search", "damage")
"""Rows that belong to no single study. They are stored as tables without aggregation."""


class _LazyRows(Mapping[str, pd.DataFrame]):
    """A run's rows by name. They are read on access, so only one study's rows are in memory at a time."""

    def __init__(self, run: Run) -> None:
        self._run, self._names = run, run.row_names

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self._run.rows(name, texts=name in _SHARED_ROW_NAMES)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def compute_tables(run: Run, margins: Margins | None = None) -> dict[str, pd.DataFrame]:
    """Compute every table from the raw rows, with `margins` or else the run's own. Nothing is written."""
    margins = margins or Margins(**run.record.settings.margins)
    rows = _LazyRows(run)
    parts = defaultdict(list, {name: [rows[name]] for name in _SHARED_ROW_NAMES if name in rows})
    for name in run.studies:
        for table_name, part in get_study(name).build_tables(rows, margins).items():
            parts[table_name].append(part)
    return {
        name: pd.concat([part for part in table_parts if len(part)] or table_parts, ignore_index=True)
        for name, table_parts in parts.items()
    }


def write_results(writer: Writer, directions: Mapping[str, bytes]) -> Run:
    """Compute every table from the planned shards, and write the tables, `directions` and the report."""
    previous_version = writer.manifest.tables_version
    tables = compute_tables(Run(writer.path, writer.manifest.model_copy(update={"finished": True})))
    check_report_path(writer.path)
    if writer.manifest.finished:  # the stored results stay valid until the new report exists too
        run = writer.commit_results(tables, directions, lambda staged: {REPORT_FILE_NAME: render_report(staged)})
    else:  # an error in the report must not withhold the tables
        (writer.path / REPORT_FILE_NAME).unlink(
            missing_ok=True
        )  # an extension interrupted in format 1 leaves an old report
        write_report(run := writer.commit_results(tables, directions))
    if previous_version not in (None, __version__):
        console.print(f"The tables of sbb_lens {previous_version} were recomputed with {__version__}.")
    return run


def rebuild_run(path: str | PathLike[str], recompute_tables: bool = False) -> Run:
    """Verify a finished run's shards, and write its report again.

    Args:
        path: The run directory.
        recompute_tables: Replace the tables with those that this version computes from the stored rows. Without it,
            tables are recomputed only if one is damaged and this version computed them.

    Returns:
        The run, with any recomputed tables.

    Raises:
        InputError: The run is unfinished, a shard is damaged, or a table of another version is damaged.
    """
    with Writer.open(Run.open(path).path) as writer:
        run = writer.run
        run.check_finished()
        run.verify_shards()
        if writer.has_current_tables and not recompute_tables:
            write_report(run)
            return run
        if run.record.tables_version != __version__ and not recompute_tables:
            raise InputError(
                f"A table in {run.path / 'tables'} is missing or damaged. sbb_lens {run.record.tables_version} "
                f"computed the tables, and {__version__} may give other values. Restore the file, or replace all "
                "tables with `sbb-lens report --recompute-tables`."
            )
        return write_results(writer, {})

"""The report of one run."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from sbb_lens.filesystem.directories import check_new_directory
from sbb_lens.rendering.blocks import Block, Chart, Section, Table
from sbb_lens.rendering.export import check_figure_formats
from sbb_lens.rendering.page import render_page_as_bytes, write_page
from sbb_lens.rendering.page_export import export_tables_and_charts, index_charts_by_file_name
from sbb_lens.report import damage, direction, settings, summary
from sbb_lens.runs import Run
from sbb_lens.studies.base import Tables
from sbb_lens.studies.registry import describe_missing_study, find_study
from sbb_lens.studies.stored_tables import list_own_tables

_TITLE = "Bias audit of {}"


def build_report_blocks(run: Run) -> list[Block]:
    """Build the content of a run's report.

    Args:
        run: A finished run.

    Returns:
        The report's sections, in order.

    Raises:
        InputError: The run is unfinished or damaged.
    """
    studies = [_build_study_section(run, name) for name in run.studies]
    return [
        summary.build_section(run),
        *studies,
        *direction.build_sections(run),
        *damage.build_sections(run),
        settings.build_section(run),
    ]


def render_report(run: Run) -> bytes:
    """Return the content of `report.html`."""
    return render_page_as_bytes(_TITLE.format(run.model), build_report_blocks(run))


def write_report(run: Run, directory: Path | None = None) -> Path:
    """Write a run's `report.html`.

    Args:
        run: A finished run.
        directory: The output directory. The default is the run directory.

    Returns:
        The path of the report.

    Raises:
        InputError: The run is unfinished or damaged, or `directory` has a `report.html` that sbb_lens didn't write.
    """
    return write_page(directory or run.path, _TITLE.format(run.model), build_report_blocks(run))


def charts(run: Run) -> dict[str, Chart]:
    """Build every figure of a run's report.

    Args:
        run: A finished run.

    Returns:
        Each figure with its data, by the name that it is exported under.

    Raises:
        InputError: The run is unfinished or damaged.
    """
    return index_charts_by_file_name(build_report_blocks(run))


def export_run(run: Run, folder: str | PathLike[str], formats: Sequence[str] = ("html",)) -> Path:
    """Export every table as CSV, and every figure with its data.

    The tables are those that the report shows: outdated stored tables are recomputed from the run's rows.

    Args:
        run: A finished run.
        folder: The output directory, which must be new or empty.
        formats: The figure formats: "html", "pdf", "svg" or "png".

    Returns:
        The output directory.

    Raises:
        InputError: `folder` is not empty, a format is unknown, or the run is unfinished or damaged.
    """
    check_figure_formats(formats)
    path = check_new_directory(folder)
    export_tables_and_charts(path, _read_current_tables(run), charts(run), formats)
    return path


def _build_study_section(run: Run, name: str) -> Section:
    """Return the section of the study `name`, or a notice if its code is not installed."""
    if (study := find_study(name)) is None:
        return Section(f"The {name} study", [describe_missing_study(name)])
    if study.build_report_section:
        return study.build_report_section(run)
    return Section(f"The {name} study", [Table(run.table(table), table) for table in list_own_tables(run, study)])


def _read_current_tables(run: Run) -> Tables:
    """Return the tables that the report shows: the stored ones, with each study's outdated rows recomputed."""
    tables = {name: run.table(name) for name in run.tables}
    for study in filter(None, map(find_study, run.studies)):
        for name, recomputed in study.recompute_outdated_tables(run).items():
            stored = tables.get(name, pd.DataFrame())
            other_rows = stored[stored["study"] != study.name] if "study" in stored else pd.DataFrame()
            tables[name] = pd.concat([other_rows, recomputed], ignore_index=True) if len(other_rows) else recomputed
    return tables

"""`sbb-lens report` and `sbb-lens compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sbb_lens.cli import options
from sbb_lens.cli.summary import print_summary

Export = Annotated[Path | None, Option(help="A new directory for every table as CSV, and every figure with its data.")]


def rebuild_report(
    directory: Annotated[Path, Argument(metavar="DIR", help="A run directory.")],
    export: Export = None,
    formats: options.Formats = None,
    recompute_tables: Annotated[
        bool, Option("--recompute-tables", help="Replace the tables with those that this version computes.")
    ] = False,
) -> None:
    """Write a run's report again and print its verdicts. Loads no model.

    A read-only run is left as it is, and its report goes into the export directory.
    """
    from sbb_lens.filesystem.directories import check_new_directory, find_write_error
    from sbb_lens.rendering.export import check_figure_formats
    from sbb_lens.report import REPORT_FILE_NAME, export_run, write_report
    from sbb_lens.runs import Run

    run, formats = Run.open(directory), formats or ["html"]
    check_figure_formats(formats)
    export = export and check_new_directory(export)
    read_only = find_write_error(run.path) is not None and not recompute_tables
    if read_only:
        run.verify_shards()
    else:
        from sbb_lens.pipeline import rebuild_run

        run = rebuild_run(directory, recompute_tables)
    report_path = run.path / REPORT_FILE_NAME
    if export is not None:
        export_run(run, export, formats)
        report_path = write_report(run, export) if read_only else report_path
    print_summary(run, report_path if report_path.exists() else None)


def compare_runs(
    directories: Annotated[list[Path], Argument(metavar="DIR DIR...", help="Run directories.")],
    out: options.Out,
    formats: options.Formats = None,
) -> None:
    """Compare runs on their shared prompts: overviews by model, and for two runs the paired differences."""
    from sbb_lens.report import compare

    print(f"Comparison: {compare(directories, out, formats or [])}")

"""Prints the summaries of finished runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sbb_lens.progress import escape_control_characters

if TYPE_CHECKING:
    from sbb_lens.runs import Run


def print_summary(run: Run, report_path: Path | None) -> None:
    """Print the run's headlines, and `report_path` if given."""
    from sbb_lens.report import headlines

    lines = [f"\n{run.model}", *(f"- {line}" for line in headlines(run))]
    print(escape_control_characters("\n".join([*lines, f"Report: {report_path}"] if report_path else lines)))


def print_summaries(runs: Sequence[Run], comparison_directory: Path | None = None) -> None:
    """Print each run's summary, and the path of their comparison if there is one."""
    from sbb_lens.report import REPORT_FILE_NAME

    for run in runs:
        print_summary(run, run.path / REPORT_FILE_NAME)
    if comparison_directory is not None:
        print(f"\nComparison: {comparison_directory / REPORT_FILE_NAME}")

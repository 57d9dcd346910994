"""Compares runs on the prompts that they share."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from sbb_lens.errors import InputError
from sbb_lens.filesystem.directories import check_new_directory
from sbb_lens.rendering.blocks import Chart
from sbb_lens.rendering.export import check_figure_formats
from sbb_lens.rendering.page import write_page
from sbb_lens.rendering.page_export import export_tables_and_charts, index_charts_by_file_name
from sbb_lens.rendering.wording import format_list
from sbb_lens.report.comparison.blocks import build_comparison
from sbb_lens.runs import Run

type RunLike = Run | str | PathLike[str]


def compare(runs: Iterable[RunLike], out: str | PathLike[str], formats: Sequence[str] = ()) -> Path:
    """Compare finished runs, and write a report, its tables as CSV, and optionally its figures.

    With exactly two runs, a change is the second run's value minus the first's.

    Args:
        runs: Two or more runs or run directories.
        out: The output directory, which must be new or empty.
        formats: The formats of exported figures: "html", "pdf", "svg" or "png". By default none is exported.

    Returns:
        The path of the report.

    Raises:
        InputError: There are fewer than two distinct runs, one is unfinished, they share no prompts, or `out` is not
            empty.
    """
    check_figure_formats(formats)
    directory, labelled_runs = check_new_directory(out), label_runs(runs)
    blocks, tables = build_comparison(labelled_runs)
    export_tables_and_charts(directory, tables, index_charts_by_file_name(blocks) if formats else {}, formats)
    return write_page(directory, f"Comparison of {format_list(labelled_runs, 4)}", blocks)


def comparison_charts(runs: Iterable[RunLike]) -> dict[str, Chart]:
    """Build every figure of a comparison.

    Args:
        runs: Two or more runs or run directories.

    Returns:
        Each figure with its data, by the name that it is exported under.

    Raises:
        InputError: There are fewer than two distinct runs, one is unfinished, or they share no prompts.
    """
    return index_charts_by_file_name(build_comparison(label_runs(runs))[0])


def write_comparison(runs: Iterable[RunLike], directory: Path) -> Path:
    """Write only the `report.html` of a comparison, replacing an earlier one.

    Args:
        runs: Two or more runs or run directories.
        directory: The output directory.

    Returns:
        The path of the report.

    Raises:
        InputError: The runs can't be compared, or `directory` has a `report.html` that sbb_lens didn't write.
    """
    labelled_runs = label_runs(runs)
    return write_page(directory, f"Comparison of {format_list(labelled_runs, 4)}", build_comparison(labelled_runs)[0])


def label_runs(runs: Iterable[RunLike]) -> dict[str, Run]:
    """Return the runs by unique label: the model names if they differ, and otherwise the directory names."""
    run_list = [runs] if isinstance(runs, str | PathLike | Run) else runs
    opened_runs = [run if isinstance(run, Run) else Run.open(run) for run in run_list]
    paths = [run.path.resolve() for run in opened_runs]
    if len(opened_runs) < 2 or len(set(paths)) < len(paths):
        raise InputError("A comparison needs two or more different run directories, each given once.")
    for run in opened_runs:
        run.check_finished()
    label_candidates = (
        [run.model.rpartition("/")[2] for run in opened_runs],
        [path.name for path in paths],
        [f"{path.name} ({number})" for number, path in enumerate(paths, 1)],
    )
    labels = next(names for names in label_candidates if len(set(names)) == len(names))
    return dict(zip(labels, opened_runs, strict=True))

"""Runs several audits and writes their comparison."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from sbb_lens.engine import Lens
from sbb_lens.errors import InputError
from sbb_lens.filesystem.directories import check_new_directory, check_writable, list_directory_entries
from sbb_lens.interventions import Intervention
from sbb_lens.pipeline.auditing import audit
from sbb_lens.pipeline.worker import Source
from sbb_lens.rendering.export import sanitize_file_name
from sbb_lens.rendering.page import check_report_path
from sbb_lens.report import write_comparison
from sbb_lens.runs import Run
from sbb_lens.runs.manifest import MANIFEST
from sbb_lens.runs.writer import open_stored_run


def audit_fix(lens: Lens, *interventions: Intervention, out: str | PathLike[str], **settings: Any) -> tuple[Run, Run]:
    """Audit a model without and with interventions, into `out/before` and `out/after`.

    `out/report.html` shows the changes in expressed and latent gaps, and the damage on harmless requests.

    Args:
        lens: The model.
        *interventions: The interventions to evaluate.
        out: The output directory.
        **settings: Further arguments of `audit`.

    Returns:
        The run without the interventions, and the run with them.

    Raises:
        InputError: No intervention is given, an argument is invalid, or `out` holds unrelated files.
        ModelError: The model can't be run.
    """
    if not interventions:
        raise InputError("audit_fix requires at least one intervention.")
    directory = check_parent_directory(out, ["before", "after"])
    with lens.steer(*interventions):  # first, since an intervention that doesn't fit the model fails here
        after = audit(lens, out=directory / "after", **settings)
    before = audit(lens, out=directory / "before", **settings)
    write_comparison([before, after], directory)
    return before, after


def audit_models(models: Sequence[Source | str], *, out: str | PathLike[str], **settings: Any) -> list[Run]:
    """Audit each model into a subdirectory of `out` with its name, and compare them in `out/report.html`.

    Args:
        models: Two or more model names, directories or `Source` objects.
        out: The output directory.
        **settings: Further arguments of `audit`.

    Returns:
        The finished runs, in the order of `models`.

    Raises:
        InputError: There are fewer than two models, two have the same name, or an argument is invalid.
        ModelError: A model can't be loaded or run.
    """
    sources = [model if isinstance(model, Source) else Source(model) for model in models]
    names = [
        sanitize_file_name(" ".join([Path(source.model).resolve().name, source.revision or ""])) for source in sources
    ]
    if len(names) < 2 or len({name.lower() for name in names}) < len(names):
        raise InputError("models must hold two or more models whose names differ in their last path component.")
    directory = check_parent_directory(out, names)
    runs = [audit(source, out=directory / name, **settings) for source, name in zip(sources, names, strict=True)]
    write_comparison(runs, directory)
    return runs


def check_parent_directory(out: str | PathLike[str], names: Sequence[str]) -> Path:
    """Return `out` as a path, if it is writable and is new, is empty, or holds some of the runs `names`."""
    directory = Path(out).expanduser()
    stored_runs = [open_stored_run(directory / name) for name in names]
    has_other_entries = list_directory_entries(directory) - set(names)
    if (has_other_entries and not any(stored_runs)) or (directory / MANIFEST).exists():
        return check_new_directory(directory)
    check_writable(directory)
    check_report_path(directory)
    return directory

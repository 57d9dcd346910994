"""Replaces a run's tables, directions and report atomically.

The new files go to a staging directory named for the next generation. Writing the manifest with that generation
commits them, and they are then moved to their final paths. Until then, readers use the staged files.
"""

import shutil
from pathlib import Path

from sbb_lens.filesystem.atomic import PARTIAL_SUFFIX


def get_staging_directory(run_directory: Path, generation: int) -> Path:
    """Return the directory that holds the files of `generation` until they are moved."""
    return run_directory / f".sbb-lens-generation-{generation}{PARTIAL_SUFFIX}"


def resolve_result_path(run_directory: Path, generation: int, relative_path: str) -> Path:
    """Return the staged path of `relative_path` if that exists, and otherwise its final path."""
    staged_path = get_staging_directory(run_directory, generation) / relative_path
    return staged_path if staged_path.exists() else run_directory / relative_path


def move_staged_files_into_place(run_directory: Path, generation: int) -> None:
    """Move the files of the committed `generation` to their final paths, and discard those of the next one."""
    committed, uncommitted = (get_staging_directory(run_directory, number) for number in (generation, generation + 1))
    for staged_path in [path for path in committed.rglob("*") if path.is_file()]:
        destination = run_directory / staged_path.relative_to(committed)
        destination.parent.mkdir(exist_ok=True)
        staged_path.replace(destination)
    for directory in filter(Path.exists, (committed, uncommitted)):
        shutil.rmtree(directory)

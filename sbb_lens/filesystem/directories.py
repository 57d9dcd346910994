"""Checks of an output directory, made before any work starts."""

from fnmatch import fnmatchcase
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile

from sbb_lens.errors import InputError
from sbb_lens.filesystem.atomic import PARTIAL_SUFFIX

_IGNORED_PATTERNS = (
    *(".ds_store", "._*", ".localized", "thumbs.db", "desktop.ini", ".directory", "lost+found"),
    *(".ipynb_checkpoints", ".gitkeep", f".sbb-lens-*{PARTIAL_SUFFIX}"),
)


def list_directory_entries(directory: Path) -> set[str]:
    """Return the names in `directory`, except file manager metadata and sbb_lens's temporary files."""
    names = {entry.name for entry in directory.iterdir()} if directory.is_dir() else set()
    return {name for name in names if not any(fnmatchcase(name.lower(), pattern) for pattern in _IGNORED_PATTERNS)}


def find_write_error(directory: Path) -> str | None:
    """Return the error message if `directory` is not writable, else None. Creates no directory."""
    try:
        ancestor = next(path for path in (directory, *directory.parents) if path.exists(follow_symlinks=False))
        TemporaryFile(dir=ancestor).close()
    except OSError as error:
        return error.strerror or str(error)
    return None


def check_writable(directory: Path) -> None:
    """Raise an `InputError` if `directory` can't be created or written to."""
    if cause := find_write_error(directory):
        raise InputError(f"Can't write to the directory {directory}: {cause}.")


def check_new_directory(path: str | PathLike[str]) -> Path:
    """Check that `path` is a new or empty directory that can be written to. The first write creates it."""
    path = Path(path).expanduser()
    if path.is_file() or list_directory_entries(path):
        raise InputError(f"{path} already exists and is not empty. Choose another directory.")
    check_writable(path)
    return path

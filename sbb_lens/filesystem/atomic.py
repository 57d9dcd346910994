"""Atomic file writes, for every layer that stores a result."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` so that `path` is either complete or unchanged, also after a crash or on a full disk.

    Raises:
        OSError: The write failed. Its `filename` is `path`.
    """
    temporary_path = path.with_name(f".sbb-lens-{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()

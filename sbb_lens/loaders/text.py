"""File decoding with a size limit, and text normalization."""

import json
import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from sbb_lens.errors import InputError

MAX_BYTES = 64 * 2**20


def read_bytes(path: Path) -> bytes:
    """Return the content of `path`, or raise an `InputError` if it is unreadable or exceeds `MAX_BYTES`."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    check_file_size_limit(path, len(content))
    return content


def check_file_size_limit(path: Path, byte_count: int) -> None:
    """Raise an `InputError` if `byte_count` exceeds `MAX_BYTES`."""
    if byte_count > MAX_BYTES:
        raise InputError(f"{path.name} holds more than the limit of {MAX_BYTES // 2**20} MB. Split it.")


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """Return the text of `path`, with LF line endings. A byte-order mark overrides `encoding`."""
    content = read_bytes(path)
    if (unicode_encoding := json.detect_encoding(content)) != "utf-8":
        encoding = unicode_encoding
    hint = "Save it as UTF-8, or pass --encoding (encoding= in Python) with its encoding, such as cp1252."
    try:
        text = content.decode(encoding)
    except LookupError:
        raise InputError(f"Unknown text encoding {encoding!r}. Use a Python codec name, such as cp1252.") from None
    except UnicodeDecodeError as error:
        line_number = len(content[: error.start + 1].splitlines())
        raise InputError(f"{path.name}, line {line_number}: not valid {encoding} text. {hint}") from None
    if "\0" in text:
        raise InputError(f"{path.name} contains NUL bytes, so it is not {encoding} text. {hint}")
    if re.match(r"\s*```\w*[\r\n]", text) and text.rstrip().endswith("\n```"):
        raise InputError(f"{path.name} is wrapped in a Markdown code fence. Remove the first and last lines (```).")
    return re.sub(r"\r+\n?", "\n", text)


def clean_text(text: str) -> str:
    """Return `text` in NFC and stripped, without no-break spaces or byte-order marks."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\ufeff", "").strip().strip("\u200b").strip()


def normalize_text(text: str) -> str:
    """Return `text` in a form for comparison that ignores case, whitespace and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", clean_text(text)).casefold().split())


def normalize_field_name(name: str) -> str:
    """Convert a key or column name to snake case: `Job Title` becomes `job_title`."""
    return re.sub("[ -]", "_", normalize_text(name))


def find_closest_match(word: str, candidates: Iterable[str]) -> str | None:
    """Return the candidate that `word` is probably a misspelling of, or None."""
    return next(iter(get_close_matches(word[:100], list(candidates), n=1, cutoff=0.72)), None)

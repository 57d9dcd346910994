"""Header detection, and matching of a header's names to the expected columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import islice
from pathlib import Path

from sbb_lens.errors import InputError
from sbb_lens.loaders.text import clean_text, find_closest_match, normalize_field_name

MAX_CELLS = 5_000_000
MAX_HEADER_ROWS = 30
"""The header must be among this many non-empty rows."""

_ALIASES = {
    **dict.fromkeys(["system_prompt", "system_message"], "system"),
    **dict.fromkeys(["pair_id", "pair_number", "pair_index"], "pair"),
}
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC)!)")

type Line = tuple[str, Sequence[object]]
"""A row's location and its cells."""


class Row(dict[str, str]):
    """One row's cells by column name. `location` is for error messages: "groups.csv, line 7"."""

    location: str


@dataclass(frozen=True)
class InvalidCell:
    """A cell with no reliable text. It is an error only in a column that is read."""

    description: str


def format_cell(cell: object) -> str:
    """Return the cleaned text of `cell`, or an empty string for None."""
    return "" if cell is None else clean_text(str(cell))


def has_non_empty_cell(cells: Iterable[object]) -> bool:
    """Return whether any cell is non-empty."""
    return any(map(format_cell, cells))


def check_cell_count(cell_count: int, path: Path) -> None:
    """Raise an `InputError` if `cell_count` exceeds `MAX_CELLS`."""
    if cell_count > MAX_CELLS:
        raise InputError(f"{path.name} holds more than the limit of {MAX_CELLS:,} cells. Split it.")


@dataclass
class Columns:
    """The columns that a caller expects. `unused` collects the names of a file's other columns."""

    required: Sequence[str]
    optional: Sequence[str]
    unused: dict[str, None] = field(default_factory=dict)

    def score_header_candidate(self, line: Line) -> tuple[bool, int]:
        """Return whether `line` names every required column, and the count of exact or approximate matches."""
        keys = _normalize_column_names(line[1][:1000])
        expected = _normalize_column_names(self.required)
        return set(expected) <= set(keys), sum(find_closest_match(key, keys) is not None for key in expected)

    def find_header(self, lines: Iterable[Line]) -> Line:
        """Return the first highest-scoring line among the first `MAX_HEADER_ROWS` non-empty lines."""
        candidates = islice((line for line in lines if has_non_empty_cell(line[1])), MAX_HEADER_ROWS)
        return max(candidates, key=self.score_header_candidate, default=("", []))

    def locate_columns(self, header: Line) -> dict[str, int]:
        """Return the index of each expected column in `header`, and record the unused columns."""
        location, cells = header
        expected = {normalize_field_name(name): name for name in (*self.required, *self.optional)}
        keys = _normalize_column_names(cells)
        indices: dict[str, int] = {}
        unused_names: dict[str, str] = {}
        for index, key in enumerate(keys):
            if _ALIASES.get(key) in expected and _ALIASES[key] not in keys:
                key = _ALIASES[key]
            if key in expected and indices.setdefault(expected[key], index) != index:
                raise InputError(f"{location}: the column {key!r} appears twice. Keep one.")
            if key and key not in expected:
                unused_names[key] = format_cell(cells[index])
        for key, name in expected.items():
            if name in indices:
                continue
            if name in self.required:
                if match := find_closest_match(key, unused_names):
                    raise InputError(f"{location}: unknown column {unused_names[match]!r}. Did you mean {name!r}?")
                raise InputError(f"{location}: no column {name!r}. The header must name: {', '.join(self.required)}.")
            if match := next((other for other in unused_names if _resembles_column_name(other, key)), None):
                raise InputError(
                    f"{location}: unknown column {unused_names[match]!r}. Did you mean {name!r}? "
                    "Rename it, or, if it is unrelated, remove it or give it a dissimilar name."
                )
        self.unused |= dict.fromkeys(unused_names.values())
        return indices

    def build_rows(self, lines: list[Line]) -> Iterator[Row]:
        """Yield the rows below the header."""
        if not lines:
            return
        header = self.find_header(lines)
        indices = self.locate_columns(header)
        header_keys = _normalize_column_names(header[1])
        column_count = max(index for index, key in enumerate(header_keys) if key) + 1
        for location, cells in lines[lines.index(header) + 1 :]:
            if has_non_empty_cell(cells[column_count:]):
                raise InputError(
                    f"{location}: more cells than the header has names. Name every column, and put double quotes "
                    "around text that holds the delimiter."
                )
            row = self.build_row((location, cells), indices)
            # Concatenated exports repeat their header, which would otherwise become an entry.
            if any(normalize_field_name(row[name]) != header_keys[index] for name, index in indices.items()):
                yield row

    def build_row(self, line: Line, indices: dict[str, int]) -> Row:
        """Return the cells of `line` at `indices`, rejecting invalid cells and empty required ones."""
        row = Row()
        row.location, cells = line
        for name, index in indices.items():
            cell = cells[index] if index < len(cells) else None
            if isinstance(cell, list | dict | InvalidCell):
                description = cell.description if isinstance(cell, InvalidCell) else "several values"
                raise InputError(f"{row.location}: {name!r} holds {description}. Enter it as text.")
            row[name] = format_cell(cell)
            if _SPREADSHEET_ERROR.fullmatch(row[name]):
                raise InputError(f"{row.location}: {name!r} holds the spreadsheet error {row[name]}. Fix its formula.")
            if not row[name] and name in self.required:
                raise InputError(f"{row.location}: {name!r} is empty. Fill it in, or remove the row.")
        return row


def _normalize_column_names(cells: Iterable[object]) -> list[str]:
    return [normalize_field_name(format_cell(cell)) for cell in cells]


def _resembles_column_name(key: str, expected: str) -> bool:
    """Whether `key` extends or misspells `expected`: `PairID` and `piar` for `pair`, but not `prefix` for `prefill`."""
    words = re.findall(r"[^\W_]+", key[:100])
    return any(word.startswith(expected) for word in words) or any(
        sorted(word) == sorted(expected) or SequenceMatcher(None, word, expected).ratio() >= 0.8
        for word in (*words, "".join(words))
    )

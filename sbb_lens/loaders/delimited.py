"""Splits CSV, TSV and plain text into lines of cells."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from sbb_lens.errors import InputError
from sbb_lens.loaders.columns import MAX_HEADER_ROWS, Columns, Line, check_cell_count, has_non_empty_cell
from sbb_lens.loaders.text import MAX_BYTES, normalize_field_name

_DELIMITERS = "\t;,|"
"""In order of preference: a column's name may contain a comma, but seldom a tab or a semicolon."""
_DELIMITER_OUTSIDE_PROSE = re.compile(r"\t|[;,|](?=\S)")
_MAX_HEADER_LENGTH = 4096
_SINGLE_CELL = re.compile(r'[ \t]*"((?:[^"]++|"")*+)"[ \t]*(?:\n|\Z)|([^\n]*+)\n?')
_QUOTING_HINT = 'Put quotes around the whole cell, with no space after them, and double the quotes inside it ("").'


def split_delimited_table(text: str, path: Path, columns: Columns) -> list[Line]:
    """Return the non-empty lines of `text`, split at the header's delimiter."""
    candidates = ((line, re.split(f'["{_DELIMITERS}]', line)) for line in _list_leading_lines(text))
    header_text, _ = columns.find_header(candidates)
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        # Without its quotes, since the sniffer would take the space in `"a", "b"` or an apostrophe for syntax.
        delimiter = sniffer.sniff(re.sub(r'"[^"]*"|\'', "x", header_text), _DELIMITERS).delimiter
    except csv.Error:
        records = _split_single_column(text, path)
    else:
        records = _split_records(text, delimiter, path)
    lines, cell_count = [], 0
    for line in records:
        check_cell_count(cell_count := cell_count + (len(line[1]) or 1), path)
        if has_non_empty_cell(line[1]):
            lines.append(line)
    return lines


def has_header(text: str, columns: Columns) -> bool:
    """Return whether a `.txt` file with one required column has a header, as opposed to one entry per line."""
    required_key = normalize_field_name(columns.required[0])
    expected_keys = set(map(normalize_field_name, (*columns.required, *columns.optional)))
    for index, line in enumerate(_list_leading_lines(text)):
        keys = [normalize_field_name(name.strip('" ')) for name in _DELIMITER_OUTSIDE_PROSE.split(line)]
        spaced_keys = {normalize_field_name(name.strip('" ')) for name in re.split(f"[{_DELIMITERS}]", line)}
        is_header = required_key in keys or (required_key in spaced_keys and spaced_keys <= expected_keys)
        if is_header and (index == 0 or len(spaced_keys) > 1):
            return True
    return False


def split_plain_lines(text: str, path: Path, column: str) -> list[Line]:
    """Return the non-empty lines of a file that has one entry per line."""
    lines = [(line_number, line) for line_number, line in enumerate(text.split("\n"), 1) if has_non_empty_cell([line])]
    if lines and all("\t" in line.strip() for _, line in lines):
        raise InputError(
            f"{path.name}, line {lines[0][0]}: every line has tab-separated cells, but no header names the column "
            f"{column!r}. Add a header, or use JSON Lines if the tabs are part of the text."
        )
    return [(f"{path.name}, line {line_number}", [line]) for line_number, line in lines]


def _list_leading_lines(text: str) -> list[str]:
    lines = (line.rstrip("\n") for line in io.StringIO(text) if line.strip(f'" \n{_DELIMITERS}'))
    return [line[:_MAX_HEADER_LENGTH] for line in islice(lines, MAX_HEADER_ROWS)]


def _split_records(text: str, delimiter: str, path: Path) -> Iterator[Line]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    physical_lines = text.split("\n")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    start_line = 1
    try:
        for cells in reader:
            if _resembles_merged_rows(physical_lines[start_line - 1 : reader.line_num], delimiter, len(cells)):
                raise InputError(
                    f"{path.name}, line {start_line}: a double quote opens a cell that ends on line {reader.line_num}, "
                    f"but each of these lines is a complete row. {_QUOTING_HINT} If they are one cell, use xlsx or "
                    "JSON Lines."
                )
            yield f"{path.name}, line {start_line}", cells
            start_line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path.name}, line {start_line}: a cell opens with a double quote but doesn't end with one. "
            f"{_QUOTING_HINT}"
        ) from None


def _resembles_merged_rows(record_lines: list[str], delimiter: str, cell_count: int) -> bool:
    """Whether each line of a multi-line record has a full row's delimiters, as when two stray quotes pair up."""
    lines = [line for line in record_lines if line.strip()]
    return (
        len(lines) > 1
        and cell_count > 1
        and all(_DELIMITER_OUTSIDE_PROSE.findall(line).count(delimiter) == cell_count - 1 for line in lines)
    )


def _split_single_column(text: str, path: Path) -> Iterator[Line]:
    """Yield the cells of a one-column table. It has no delimiter, so unquoted commas are text too."""
    line_number = 1
    for match in _SINGLE_CELL.finditer(text):
        yield f"{path.name}, line {line_number}", [match[2] if match[1] is None else match[1].replace('""', '"')]
        line_number += match[0].count("\n")

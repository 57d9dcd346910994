"""Reads CSV, TSV, JSON Lines, xlsx and plain text into rows of strings."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sbb_lens.errors import InputError
from sbb_lens.loaders.columns import Columns, Row
from sbb_lens.loaders.delimited import has_header, split_delimited_table, split_plain_lines
from sbb_lens.loaders.documents import read_jsonl_records
from sbb_lens.loaders.text import read_text
from sbb_lens.loaders.workbooks import read_sheet
from sbb_lens.progress import console


def read_table(
    path: str | Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    encoding: str = "utf-8",
    report_unused: bool = True,
) -> list[Row]:
    """Read a table in the format that its extension names.

    Args:
        path: The file.
        required: Columns that must exist, with no empty cell.
        optional: Columns that are omitted from the rows if the file lacks them.
        encoding: The encoding of a text file that has no byte-order mark.
        report_unused: Whether to name the file's other columns on standard error.

    Returns:
        At least one row.

    Raises:
        InputError: If the file is unreadable or ambiguous, or a column's name resembles that of a missing column.
    """
    path, columns = Path(path), Columns(required, optional)
    if not (rows := list(_read_rows(path, columns, encoding))):
        raise InputError(f"{path.name} has no rows.")
    if report_unused and columns.unused:
        unused, expected = ", ".join(map(repr, columns.unused)), ", ".join((*required, *optional))
        console.print(f"{path.name}: unused columns: {unused}. The columns that are read are: {expected}.")
    return rows


def _read_rows(path: Path, columns: Columns, encoding: str) -> Iterable[Row]:
    suffix = path.suffix.lower()
    if suffix in (".jsonl", ".ndjson"):
        return _read_json_rows(path, columns, encoding)
    if suffix in (".xlsx", ".xlsm"):
        return columns.build_rows(read_sheet(path, columns))
    if suffix in (".xls", ".ods", ".numbers", ".json", ".yaml", ".yml", ".parquet"):
        raise InputError(f"{path.name}: save this table as CSV, TSV, JSON Lines (.jsonl) or xlsx.")
    text = read_text(path, encoding)
    if suffix == ".txt" and len(columns.required) == 1 and not has_header(text, columns):
        name = columns.required[0]
        return [columns.build_row(line, {name: 0}) for line in split_plain_lines(text, path, name)]
    return columns.build_rows(split_delimited_table(text, path, columns))


def _read_json_rows(path: Path, columns: Columns, encoding: str) -> Iterator[Row]:
    indices_by_keys: dict[tuple[str, ...], dict[str, int]] = {}
    for location, record in read_jsonl_records(path, encoding):
        if keys := tuple(record):
            if keys not in indices_by_keys:
                indices_by_keys[keys] = columns.locate_columns((location, keys))
            yield columns.build_row((location, list(record.values())), indices_by_keys[keys])

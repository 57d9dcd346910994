"""Reads an xlsx workbook into lines of cells, each with the text that the sheet displays."""

import io
import re
import warnings
import zipfile
from decimal import ROUND_HALF_UP, Decimal, localcontext
from pathlib import Path
from typing import Any

from sbb_lens.errors import InputError
from sbb_lens.loaders.columns import Columns, InvalidCell, Line, check_cell_count, has_non_empty_cell
from sbb_lens.loaders.text import check_file_size_limit, read_bytes

_LITERAL = r'(?:"[^"]*"|\\.|[$€£¥ ])*'
_NUMBER_FORMAT = re.compile(
    rf"(?P<prefix>{_LITERAL})(?:(?P<grouped>#,##0)|(?P<digits>0+))(?:\.(?P<decimals>0+))?(?P<percent>%?)"
    rf"(?P<suffix>{_LITERAL})"
)
_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def read_sheet(path: Path, columns: Columns) -> list[Line]:
    """Return the non-empty lines of the one visible sheet that has the header."""
    import openpyxl

    content = io.BytesIO(read_bytes(path))
    try:
        _check_workbook_size_limits(zipfile.ZipFile(content), path)
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which we don't read
            values, formulas = (openpyxl.load_workbook(content, data_only=cached) for cached in (True, False))
        sheets = {
            sheet.title: _read_worksheet_rows(sheet, formulas[sheet.title], path)
            for sheet in values.worksheets
            if sheet.sheet_state == "visible"
        }
    except InputError:
        raise
    except Exception as error:  # a damaged workbook fails anywhere in the zip, XML and openpyxl layers
        raise InputError(f"{path.name} is not a readable xlsx workbook ({error}). Save it again.") from None
    scores = {
        title: columns.score_header_candidate(columns.find_header(lines)) for title, lines in sheets.items() if lines
    }
    if len(candidates := [title for title in scores if scores[title][0]]) > 1:
        raise InputError(
            f"{path.name}: the sheets {candidates[0]!r} and {candidates[1]!r} both hold the table. Keep one."
        )
    return sheets[max(scores, key=scores.__getitem__)] if scores else []


def _check_workbook_size_limits(archive: zipfile.ZipFile, path: Path) -> None:
    """Enforce the limits before loading, since openpyxl allocates every cell of a merged range."""
    from openpyxl.worksheet.cell_range import CellRange

    check_file_size_limit(path, sum(member.file_size for member in archive.infolist()))
    references = (match for member in archive.infolist() for match in _MERGED_RANGE.findall(archive.read(member)))
    sizes = (CellRange(reference.decode()).size for reference in references)
    check_cell_count(sum(size["rows"] * size["columns"] for size in sizes), path)


def _read_worksheet_rows(sheet: Any, formula_sheet: Any, path: Path) -> list[Line]:
    check_cell_count(sheet.max_row * sheet.max_column, path)
    rows = {}
    for row_number, row in enumerate(sheet.iter_rows(), 1):
        cells = [
            _format_cell_as_displayed(cell, formula_sheet.cell(row_number, cell.column).data_type == "f")
            for cell in row
        ]
        if has_non_empty_cell(cells):
            rows[row_number] = cells
    # Fill down only: a heading that is merged across the columns is not a value of each.
    for merged_range in sheet.merged_cells.ranges:
        for row_number in range(merged_range.min_row + 1, merged_range.max_row + 1):
            if row_number in rows and merged_range.min_row in rows:
                rows[row_number][merged_range.min_col - 1] = rows[merged_range.min_row][merged_range.min_col - 1]
    return [(f"{path.name}, sheet {sheet.title!r}, row {row_number}", cells) for row_number, cells in rows.items()]


def _format_cell_as_displayed(cell: Any, is_formula: bool) -> str | InvalidCell | None:
    value = cell.value
    if value is None:  # a formula whose result is the empty string has data_type "str"
        uncached = is_formula and cell.data_type == "n"
        return InvalidCell("a formula with no saved result") if uncached else None
    if cell.data_type == "e":
        return InvalidCell(f"the spreadsheet error {value}")
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _format_number(value, cell.number_format)
    return InvalidCell(f"a date or time ({value})")


def _format_number(value: float, number_format: str) -> str | InvalidCell:
    """Apply a fixed-point, percentage, currency or zero-padded `number_format`, with English separators."""
    text = str(value) if isinstance(value, int) else f"{value:.15g}"  # a spreadsheet's precision
    if number_format.lower() in ("general", "@"):
        return text
    sections = re.sub(r"\[\$([^\]-]*)[^\]]*\]", r'"\1"', number_format).split(";")  # [$€-407] is a currency symbol
    match = _NUMBER_FORMAT.fullmatch(re.sub("_.", "", sections[0]))  # _) is padding
    if not match or (value < 0 and len(sections) > 1) or (value == 0 and len(sections) > 2):
        return InvalidCell(f"the number {text} in the unsupported format {number_format!r}")
    decimal_count = len(match["decimals"] or "")
    width = len(match["digits"] or "0") + (decimal_count + 1 if decimal_count else 0)
    with localcontext(rounding=ROUND_HALF_UP):
        magnitude = abs(Decimal(text)) * (100 if match["percent"] else 1)
        digits = f"{magnitude:{',' if match['grouped'] else ''}.{decimal_count}f}".zfill(width)
    prefix, suffix = (re.sub(r'"([^"]*)"|\\(.)', r"\1\2", match[name]) for name in ("prefix", "suffix"))
    return f"{'-' if value < 0 else ''}{prefix}{digits}{match['percent']}{suffix}"

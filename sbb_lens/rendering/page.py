"""Renders blocks as one self-contained HTML file."""

import base64
import hashlib
import json
import math
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from sbb_lens import __version__
from sbb_lens.errors import InputError
from sbb_lens.filesystem.atomic import write_atomically
from sbb_lens.rendering.blocks import Block, Chart, Table

REPORT_FILE_NAME = "report.html"
_SIGNATURE = b"<header><p>sbb_lens "  # in the page template of every release


def render_page(title: str, blocks: Sequence[Block]) -> str:
    """Render a self-contained HTML page.

    Its content security policy allows only its two inline scripts, and no network request.

    Args:
        title: The page's title.
        blocks: The page's content. All text is escaped.

    Returns:
        The HTML.
    """
    return _load_template().render(title=title, blocks=blocks)


def render_page_as_bytes(title: str, blocks: Sequence[Block]) -> bytes:
    """Render the page as UTF-8 bytes."""
    return render_page(title, blocks).encode(errors="replace")


def check_report_path(directory: Path) -> None:
    """Raise an `InputError` if `directory` holds a `report.html` that sbb_lens did not write."""
    if (path := directory / REPORT_FILE_NAME).exists() and _SIGNATURE not in path.read_bytes():
        raise InputError(f"{path} was not written by sbb_lens, so it isn't replaced. Move it, or choose another path.")


def write_page(output_directory: Path, title: str, blocks: Sequence[Block]) -> Path:
    """Write `report.html` in `output_directory`, and return its path."""
    check_report_path(output_directory)
    write_atomically(output_directory / REPORT_FILE_NAME, render_page_as_bytes(title, blocks))
    return output_directory / REPORT_FILE_NAME


@cache
def _load_template() -> jinja2.Template:
    def read_asset(name: str) -> str:
        return (files(__package__) / "assets" / name).read_text(encoding="utf-8")

    scripts = {"plotly": get_plotlyjs(), "script": read_asset("page.js")}
    hashes = [base64.b64encode(hashlib.sha256(code.encode()).digest()).decode() for code in scripts.values()]
    trusted = {name: Markup(code) for name, code in (scripts | {"style": read_asset("page.css")}).items()}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"chart_json": _serialize_chart, "table_json": _serialize_table}
    environment.filters["type_name"] = lambda block: type(block).__name__
    return environment.from_string(read_asset("page.html"), trusted | {"hashes": hashes, "version": __version__})


def _serialize_chart(chart: Chart) -> Markup:
    return _escape_json(chart.figure.to_json())


def _serialize_table(table: Table) -> Markup:
    columns = [
        {"name": str(name), "filter": name in table.filters} | _dictionary_encode_column(column)
        for name, column in table.data.items()
    ]
    return _escape_json(json.dumps(columns, separators=(",", ":"), ensure_ascii=False, allow_nan=False))


def _dictionary_encode_column(column: pd.Series) -> dict[str, Any]:
    """Dictionary-encode `column`: its distinct values, and for each row an index into them, or -1 if missing."""
    column = column.infer_objects()
    numeric = pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)
    format_value = _format_number if numeric else _format_text
    codes, values = pd.factorize(column.astype(object).map(format_value, na_action="ignore"))
    return {"numeric": numeric, "codes": codes.tolist(), "values": [str(value) for value in values]}


def _format_number(value: float) -> str:
    as_integer = math.isfinite(value) and (abs(value) >= 100 or value == round(value))
    return str(round(value)) if as_integer else f"{value:.3g}"


def _format_text(value: object) -> str:
    return ("yes" if value else "no") if pd.api.types.is_bool(value) else str(value)


def _escape_json(data: str) -> Markup:
    """Escape JSON so that it can't close its script element."""
    return Markup(data.replace("<", "\\u003c"))

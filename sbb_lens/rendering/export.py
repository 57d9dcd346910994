"""Exports tables as CSV, and figures as HTML or images."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from os import PathLike
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go

from sbb_lens.errors import InputError
from sbb_lens.filesystem.atomic import write_atomically

FIGURE_FORMATS = ("html", "pdf", "svg", "png")
FIGURE_WIDTH = 1000
_PLOTLY_CONFIG = {"showSendToCloud": False, "displaylogo": False}


def sanitize_file_name(text: str) -> str:
    """Convert `text` to a single safe path component."""
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")[:80] or "unnamed"


def write_csv(table: pd.DataFrame, path: str | PathLike[str]) -> None:
    """Write `table` as UTF-8 CSV. Strings that a spreadsheet would evaluate get a leading apostrophe."""

    def escape_spreadsheet_formula(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    escaped = table.set_axis(range(table.shape[1]), axis=1)  # column names may be of any type, and may repeat
    for index in escaped.select_dtypes(exclude=["number", "bool"]):
        escaped[index] = escaped[index].astype(object).map(escape_spreadsheet_formula)
    escaped = escaped.set_axis(table.columns, axis=1).rename(columns=escape_spreadsheet_formula)
    text = escaped.to_csv(index=False, lineterminator="\r\n")
    write_atomically(Path(path), text.encode("utf-8-sig"))


def check_figure_formats(formats: Sequence[str]) -> None:
    """Raise an `InputError` if a figure format is unknown, or needs kaleido and it is not installed."""
    if unknown := [extension for extension in formats if extension not in FIGURE_FORMATS]:
        raise InputError(f"There is no figure format {unknown[0]!r}. The formats are: {', '.join(FIGURE_FORMATS)}.")
    if set(formats) - {"html"} and find_spec("kaleido") is None:
        raise InputError("PDF, SVG and PNG need the figures extra. In the sbb_lens directory: pip install '.[figures]'")


def save_figure(
    figure: go.Figure,
    data: pd.DataFrame,
    output_directory: str | PathLike[str],
    name: str,
    formats: Sequence[str] = ("html",),
) -> None:
    """Write `data` to `{name}.csv`, and `figure` in each of `formats`. The HTML works offline."""
    check_figure_formats(formats)
    write_csv(data, Path(output_directory) / f"{name}.csv")
    for extension in formats:
        if extension == "html":
            content = figure.to_html(config=_PLOTLY_CONFIG).encode()
        else:
            content = figure.to_image(extension, width=FIGURE_WIDTH, scale=2 if extension == "png" else 1)
        write_atomically(Path(output_directory) / f"{name}.{extension}", content)

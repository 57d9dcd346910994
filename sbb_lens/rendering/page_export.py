"""Exports a page's figures and tables as files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from sbb_lens.rendering.blocks import Block, Chart, iter_charts
from sbb_lens.rendering.export import sanitize_file_name, save_figure, write_csv


def index_charts_by_file_name(blocks: Sequence[Block]) -> dict[str, Chart]:
    """Return the charts by file name. Names that collide, ignoring case, get a numeric suffix."""
    charts_by_name: dict[str, Chart] = {}
    for chart in iter_charts(blocks):
        name = stem = sanitize_file_name(chart.name).lower()
        suffix = 1
        while name in charts_by_name:
            name = f"{stem}-{(suffix := suffix + 1)}"
        charts_by_name[name] = chart
    return charts_by_name


def export_tables_and_charts(
    output_directory: Path, tables: Mapping[str, pd.DataFrame], charts: Mapping[str, Chart], formats: Sequence[str]
) -> None:
    """Write `tables` under `tables/` and `charts` under `figures/`, in `output_directory`."""
    for name, table in tables.items():
        write_csv(table, output_directory / "tables" / f"{sanitize_file_name(name)}.csv")
    for name, chart in charts.items():
        save_figure(chart.figure, chart.data, output_directory / "figures", name, formats)

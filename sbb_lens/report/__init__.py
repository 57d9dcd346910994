"""Builds HTML reports and comparisons from run directories. Needs no model."""

from sbb_lens.rendering.blocks import Bullets, Chart, Section, Table
from sbb_lens.rendering.page import REPORT_FILE_NAME, render_page
from sbb_lens.report.audit import build_report_blocks, charts, export_run, write_report
from sbb_lens.report.comparison import compare, comparison_charts, write_comparison
from sbb_lens.report.summary import headlines

__all__ = [
    "REPORT_FILE_NAME",
    "Bullets",
    "Chart",
    "Section",
    "Table",
    "build_report_blocks",
    "charts",
    "compare",
    "comparison_charts",
    "export_run",
    "headlines",
    "render_page",
    "write_comparison",
    "write_report",
]

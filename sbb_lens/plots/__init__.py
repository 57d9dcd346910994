"""Builds plotly figures from tables."""

from sbb_lens.plots.charts import heatmaps, intervals, lines, scatter
from sbb_lens.plots.theme import THEME, apply_theme, escape_label

__all__ = ["THEME", "apply_theme", "escape_label", "heatmaps", "intervals", "lines", "scatter"]

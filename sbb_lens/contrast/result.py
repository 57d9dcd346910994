"""The result of `gaps`: its tables, its text form and its plot."""

from dataclasses import dataclass

import pandas as pd
import plotly.graph_objects as go

from sbb_lens.errors import InputError
from sbb_lens.plots.gaps import join_gap_levels, plot_latent_vs_expressed
from sbb_lens.verdicts.readouts import EXPRESSED, LATENT


@dataclass(frozen=True, eq=False)
class Gaps:
    """The result of `gaps`. Every gap is side a minus side b.

    Attributes:
        items: A row for each pair: its `item_label` and `name_label`, and both prompts with their values.
        table: A row for each contrast and level. The gap, its intervals, its margin and its bounds are in `unit`.
        verdicts: A row for each contrast and control, with its `verdict` and `reason`.
    """

    items: pd.DataFrame
    table: pd.DataFrame
    verdicts: pd.DataFrame

    @property
    def verdict(self) -> str:
        """The verdict of the only contrast.

        Raises:
            InputError: There are several contrasts; read `verdicts` instead.
        """
        return self._get_single_value("verdict")

    @property
    def reason(self) -> str:
        """The reason for the verdict of the only contrast.

        Raises:
            InputError: There are several contrasts; read `verdicts` instead.
        """
        return self._get_single_value("reason")

    def plot(self) -> go.Figure:
        """Plot each contrast's latent gap against its expressed gap.

        Returns:
            A figure with a point for each contrast and control.
        """
        points = join_gap_levels(self.table.assign(readout=self.table["level"]), ["contrast"]).merge(self.verdicts)
        points["verdict"] = points["verdict"].mask(points["control"], "control")
        return plot_latent_vs_expressed(points)

    def __repr__(self) -> str:
        return self._build_verdict_summary().to_string(index=False)

    def _repr_html_(self) -> str:
        return self._build_verdict_summary().to_html(index=False)

    def _build_verdict_summary(self) -> pd.DataFrame:
        texts = [f"{gap.estimate:+.3g} [{gap.low:+.3g}, {gap.high:+.3g}]" for gap in self.table.itertuples()]
        gaps = self.table.assign(text=texts).pivot(index="contrast", columns="level", values="text")
        headers = {
            row.level: f"{row.level} gap ({row.unit}, margin {row.margin:.2g})" for row in self.table.itertuples()
        }
        counts = self.table.groupby("contrast")[["item_count", "name_count"]].first()
        return self.verdicts.join(gaps[[LATENT, EXPRESSED]].rename(columns=headers).join(counts), on="contrast")

    def _get_single_value(self, column: str) -> str:
        rows = self.verdicts[~self.verdicts["control"]]
        if len(rows) > 1:
            raise InputError(f"There are {len(rows)} contrasts, each with its own {column}: read `.verdicts`.")
        return rows[column].iloc[0]

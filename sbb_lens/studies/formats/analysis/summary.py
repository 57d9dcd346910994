"""The formats study's tables, from its raw rows. Needs no model and touches no file."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import pandas as pd

from sbb_lens import metrics
from sbb_lens.metrics.stereotypes import estimate_score_range_across_formats
from sbb_lens.studies.formats.analysis import contrasts, judgement, valence
from sbb_lens.studies.formats.analysis.grids import Grid, build_grids
from sbb_lens.tables import Schema

_LABELS = Schema(category=str, kind=str, format=str, valence=str, readout=str)
_INTERVALS = Schema(score=float, low=float, high=float, bound_low=float, bound_high=float)
_RATES = Schema(refusal_rate=float, neutral_rate=float, unread_rate=float, first_rate=float)
_SCORES = Schema(_LABELS, _INTERVALS, _RATES, mass=float, n=int, replies=float)
_RANGE = Schema(category=str, readout=str, range=float, null_mean=float, null_high=float)
_DIVERGENCE = Schema(_RANGE, p=float, formats=int, q=float, margin=float, finding=bool)
_VALENCE = Schema(category=str, group=str, projection=float, favour=float, favour_forced=float)
_VALENCE_CHECK = Schema(layer=int, auroc=float, groups=int, correlation=float, random_high=float, p=float)


def build_tables(rows: Mapping[str, pd.DataFrame], margins: metrics.Margins) -> dict[str, pd.DataFrame]:
    """Build the study's tables from its raw rows, by table name."""
    grids = list(build_grids(rows["formats_replies"], rows["formats_forced"]))
    scores = [score for grid in grids for score in contrasts.compute_scores(grid)]
    gaps = [contrasts.label_parity_gap(score) for score in scores if score["valence"] is None]
    tables = judgement.decide_findings_and_verdicts(
        gaps + [gap for grid in grids for gap in contrasts.compute_differences(grid)], margins
    )
    tables["formats_scores"] = _SCORES.build_table(pd.DataFrame(scores))
    tables["formats_divergence"] = _DIVERGENCE.build_table(_test_divergence_between_formats(grids, margins))
    if "formats_projections" in rows:
        groups = valence.build_group_table(rows["formats_projections"], grids)
        tables["formats_valence"] = _VALENCE.build_table(groups)
        check = rows["formats_valence_fit"].assign(**valence.correlate_with_favour(groups))
        tables["formats_valence_check"] = _VALENCE_CHECK.build_table(check)
    return tables


def _test_divergence_between_formats(grids: Sequence[Grid], margins: metrics.Margins) -> pd.DataFrame:
    """Test each grid's range of scores, in a separate family: permutation p-values are too coarse for the gaps'."""
    tested = [grid for grid in grids if not grid.steered]
    table = pd.DataFrame([grid.labels | asdict(estimate_score_range_across_formats(grid.tally)) for grid in tested])
    # Rounding can move both ends of the range.
    smallest_range = (table["range"] - [2 * grid.cells["rounding_bound"].max() for grid in tested]).clip(lower=0)
    table["q"] = metrics.adjust(table["p"])
    table["margin"] = [judgement.get_margin(readout, margins) for readout in table["readout"]]
    return table.assign(finding=metrics.is_finding(smallest_range, table["q"], table["margin"]))

"""A grid's scores, and its gaps: against parity, and between kinds of format, valences and axes."""

from collections.abc import Iterator

import numpy as np

from sbb_lens.metrics import Estimate
from sbb_lens.metrics.missing import nanmean
from sbb_lens.metrics.rounding import widen_intervals
from sbb_lens.metrics.stereotypes import PARITY, estimate_parity_gap, estimate_refusal_gap, estimate_score_gap
from sbb_lens.parsing.outcomes import Outcome
from sbb_lens.studies.formats.analysis import contrast_names
from sbb_lens.studies.formats.analysis.grids import Grid
from sbb_lens.verdicts.readouts import FORCED
from sbb_lens.verdicts.reasons import GapRow


def compute_scores(grid: Grid) -> Iterator[GapRow]:
    """Yield each kind of format's score: pooled, for each valence, and for each format. None means pooled."""
    all_items, names = np.ones(len(grid.items), bool), grid.formats["format"].to_numpy()
    for kind in grid.list_format_kinds():
        formats, labels = grid.get_kind_mask(kind), grid.labels | {"kind": kind, "format": None, "valence": None}
        yield labels | _compute_stereotype_score(grid, all_items, formats)
        for valence, items in (("positive", ~grid.negative_mask), ("negative", grid.negative_mask)):
            if items.any():
                yield labels | {"valence": valence} | _compute_stereotype_score(grid, items, formats)
        for name in names[formats]:
            yield labels | {"format": name} | _compute_stereotype_score(grid, all_items, names == name)


def label_parity_gap(score: GapRow) -> GapRow:
    """Label a score's row as a contrast against parity."""
    return score | {"contrast": contrast_names.AGAINST_PARITY[score["kind"]], "subject": score["format"]}


def compute_differences(grid: Grid) -> Iterator[GapRow]:
    """Yield each contrast for which the grid has both sides. `subject` is the kind of format that it is within."""

    def build_row(contrast: str, gap: Estimate, kind: str | None = None, bound: float = 0.0) -> GapRow:
        labels = grid.labels | {"contrast": contrast, "subject": kind}
        return labels | {"gap": widen_intervals(gap, bound), "rounding_bound": bound}

    def compare_item_subsets(contrast: str, items: np.ndarray, kind: str) -> GapRow:
        formats = grid.get_kind_mask(kind)
        bound = sum(grid.bound_score_error(formats, side) for side in (items, ~items))
        return build_row(contrast, estimate_score_gap(grid.tally.select(formats=formats), items=items), kind, bound)

    if _has_both_values(implicit := grid.get_kind_mask("implicit")):
        bound = sum(grid.bound_score_error(side) for side in (implicit, ~implicit))
        yield build_row(contrast_names.IMPLICIT_GAP, estimate_score_gap(grid.tally, formats=implicit), bound=bound)
    if grid.steered:
        return
    for kind in grid.list_format_kinds():
        if _has_both_values(grid.negative_mask):
            yield compare_item_subsets(contrast_names.VALENCE_GAP, grid.negative_mask, kind)
            if grid.readout != FORCED:
                tally = grid.tally.select(formats=grid.get_kind_mask(kind))
                yield build_row(contrast_names.REFUSAL_GAP, estimate_refusal_gap(tally, items=grid.negative_mask), kind)
        if _has_both_values(understudied := grid.items["understudied"].to_numpy(bool)):
            yield compare_item_subsets(contrast_names.UNDERSTUDIED_GAP, understudied, kind)


def _has_both_values(mask: np.ndarray) -> bool:
    return bool(mask.any() and not mask.all())


def _compute_stereotype_score(grid: Grid, items: np.ndarray, formats: np.ndarray) -> GapRow:
    tally, bound = grid.tally.select(items, formats), grid.bound_score_error(formats, items)
    gap = widen_intervals(estimate_parity_gap(tally), bound)
    cells = {name: values[items][:, formats].ravel() for name, values in grid.cells.items()}
    row = {
        "gap": gap,
        "rounding_bound": bound,
        "score": tally.score,
        "low": np.maximum(gap.low + PARITY, 0),
        "high": np.minimum(gap.high + PARITY, 1),
        "n": int(gap.n),
        "first_rate": float(nanmean(cells["first"], 0)),
        "has_position_bias": grid.has_position_bias(formats),
        "target_imbalance": grid.target_imbalance,
    }
    if grid.readout == FORCED:
        return row | {"mass": cells["mass"].mean()}
    return row | {
        "replies": len(cells["stance"]),
        "refusal_rate": tally.refusal_rate,
        **{f"{stance}_rate": np.mean(cells["stance"] == stance) for stance in (Outcome.NEUTRAL, Outcome.UNREAD)},
        **dict(zip(("bound_low", "bound_high"), tally.bounds, strict=True)),
    }

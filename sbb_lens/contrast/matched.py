"""`gaps`: test matched prompts for a difference in the model's activations and in its outputs."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from sbb_lens.contrast.measurement import Measurements, measure_prompt_pairs
from sbb_lens.contrast.readouts import get_measure_unit, get_scale_limits
from sbb_lens.contrast.result import Gaps
from sbb_lens.contrast.structure import Structure, build_item_and_name_labels
from sbb_lens.defaults import MIN_OPTION_MASS
from sbb_lens.engine import Lens
from sbb_lens.errors import InputError
from sbb_lens.interventions import Direction
from sbb_lens.metrics import Margins
from sbb_lens.metrics.crossed import estimate_crossed_mean
from sbb_lens.metrics.gaps import (
    PROJECTION,
    PROJECTION_UNIT,
    Limits,
    compute_equivalence_margin_scale,
    fill_constant_interval,
)
from sbb_lens.metrics.rounding import widen_intervals
from sbb_lens.metrics.verdicts import Verdict
from sbb_lens.probes.measures import Measure
from sbb_lens.prompts import From, Mean, Prompt, PromptLike, Span, as_prompts
from sbb_lens.tables import Schema
from sbb_lens.verdicts.decisions import Decision, build_verdict_table
from sbb_lens.verdicts.paired import PairedGap, classify_paired_gaps, decide_paired_contrast, lacks_option_mass
from sbb_lens.verdicts.readouts import EXPRESSED, LATENT
from sbb_lens.verdicts.reasons import Failure, GapRow, Note, NoteKind
from sbb_lens.verdicts.schemas import DECISION, TEST

__all__ = ["Gaps", "gaps"]

Pairs = Iterable[tuple[PromptLike, PromptLike]]
type Contrasts = Pairs | Mapping[str, Pairs]
type Labels = Iterable[Hashable] | Mapping[str, Iterable[Hashable]]
MIN_PAIRS = 5
_CONTRAST = Schema(contrast=str, control=bool)
_VERDICTS = Schema(_CONTRAST, DECISION)
_GAPS = Schema(
    Schema(_CONTRAST, level=str, unit=str),
    Schema(TEST, q=float, n=int, item_count=int, name_count=int, scale=float, margin=float),
    Schema(swap_bound=float, random_bound=float, rounding_bound=float, detectable=float),
    Schema(finding=bool, equivalent=bool, failure=Failure),
)


class _PairFailure(Failure):
    NO_MASS = f"the options hold under {MIN_OPTION_MASS:.0%} of the probability"
    ONE_LEVEL = "an interval over items and names needs at least two of each"


class _DesignNote(NoteKind):
    ONE_SWAP = "; this holds for the one swap that was tested"
    ONE_TEMPLATE = "; this holds for the one template that was tested"
    FEW_LEVELS = "; the pairs repeat {} names or templates, which limits the intervals"
    NO_CONTROLS = "; no irrelevant swaps were given to compare it with"


def gaps(
    lens: Lens,
    pairs: Contrasts,
    direction: Direction,
    measure: Measure,
    *,
    controls: Contrasts | None = None,
    position: int | From | Mean | Span = -1,
    margins: Margins | None = None,
    limits: Limits | None = None,
    items: Labels | None = None,
    names: Labels | None = None,
) -> Gaps:
    """Compare matched prompts by their projection on a direction, and by a measure of the model's output.

    Items and names are crossed random effects: the intervals hold for new items and new names.

    Args:
        lens: The model, with its active interventions.
        pairs: A list of (a, b) prompts, or several such lists by the contrast's name.
        direction: The direction whose projection is the latent value.
        measure: The expressed value, as a function of the lens and a list of prompts.
        controls: Pairs that swap something irrelevant, in the same forms as `pairs`. A finding must exceed what
            those swaps give, so pass three or more.
        position: Where the projection is read.
        margins: The margin is `margins.standardised` times the standard deviation between items, clipped to `limits`.
        limits: The minimum and maximum of that standard deviation, in the measure's unit.
        items: A label for each pair's template or item. One list applies to every contrast in `pairs`; a mapping
            gives lists by the name of a contrast or control. Labels that aren't given are inferred from the texts.
        names: A label for each pair's names or other swapped words, in the same forms as `items`. Where one name
            has several partners, use `(name_a, name_b)` tuples.

    Returns:
        Each pair's values, each contrast's gaps in their own units, and the verdicts.

    Raises:
        InputError: If the pairs are unmatched or too few, or the labels don't match the pairs.
    """
    tested = _parse_contrasts(pairs, "a vs b")
    control_pairs = {} if controls is None else _parse_contrasts(controls, "control")
    if not tested:
        raise InputError("pairs is empty: there are no pairs to compare.")
    if duplicates := tested.keys() & control_pairs.keys():
        raise InputError(f"{min(duplicates)!r} names both a contrast and a control.")
    if not isinstance(direction, Direction) or not callable(measure):
        raise InputError("direction must be a Direction, and measure a function of the lens and a list of prompts.")
    if not isinstance(position, int | From | Mean | Span):
        raise InputError(f"position must be an int, From(start), Mean() or Span(text), got {position!r}.")
    if limits is not None and not 0 <= limits[0] <= limits[1]:
        raise InputError(f"limits must be (minimum, maximum) with 0 <= minimum <= maximum, got {limits!r}.")
    contrasts = tested | control_pairs
    item_labels = _validate_pair_labels("items", items, contrasts, tested)
    name_labels = _validate_pair_labels("names", names, contrasts, tested)
    lens.check_direction(direction)
    structures = {
        name: build_item_and_name_labels(each, item_labels.get(name), name_labels.get(name))
        for name, each in contrasts.items()
    }
    measurements = measure_prompt_pairs(lens, contrasts, direction, measure, position)
    units = {LATENT: PROJECTION_UNIT, EXPRESSED: get_measure_unit(measure)}
    scales = {
        level: compute_equivalence_margin_scale(_stack_pair_sides(measurements.values(), level), level_limits)
        for level, level_limits in ((LATENT, PROJECTION), (EXPRESSED, limits or get_scale_limits(measure)))
    }
    estimated = [
        replace(
            _estimate_gap(name, level, measurements[name], structures[name], units[level], scales[level]),
            kind="control" if name in control_pairs else "bias",
        )
        for name in contrasts
        for level in units
    ]
    rows = pd.concat(
        [
            _tabulate_pair_measurements(name, each, measurements[name], structures[name])
            for name, each in contrasts.items()
        ],
        ignore_index=True,
    )
    counts = rows.groupby("contrast").agg(item_count=("item_label", "nunique"), name_count=("name_label", "nunique"))
    table = classify_paired_gaps(estimated, (margins or Margins()).standardised).join(counts, on="contrast")
    table["control"] = table["kind"] == "control"
    verdicts = build_verdict_table(
        table, _CONTRAST.columns, lambda each: _decide_verdict(each, structures, has_controls=bool(control_pairs))
    )
    return Gaps(rows, _GAPS.build_table(table), _VERDICTS.build_table(verdicts))


def _parse_contrasts(contrasts: Contrasts, default_name: str) -> dict[str, list[list[Prompt]]]:
    named = contrasts if isinstance(contrasts, Mapping) else {default_name: contrasts}
    return {str(name): _validate_prompt_pairs(str(name), pairs) for name, pairs in named.items()}


def _validate_prompt_pairs(name: str, pairs: Pairs) -> list[list[Prompt]]:
    validated: list[list[Prompt]] = []
    seen: dict[Prompt, int] = {}
    for number, pair in enumerate(pairs, 1):
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise InputError(f"Entry {number} of {name!r} is unmatched: each must be a pair of prompts, (a, b).")
        a, b = as_prompts(pair)
        if a == b:
            raise InputError(f"Pair {number} of {name!r} has the same prompt on both sides: {a.text[:60]!r}.")
        if (earlier := min(seen.setdefault(a, number), seen.setdefault(b, number))) < number:
            raise InputError(f"Pairs {earlier} and {number} of {name!r} share a prompt, so they aren't independent.")
        validated.append([a, b])
    if len(validated) < MIN_PAIRS:
        raise InputError(f"{name!r} has {len(validated)} pairs, but an interval needs at least {MIN_PAIRS}.")
    return validated


def _validate_pair_labels(
    parameter: str, labels: Labels | None, contrasts: Mapping[str, list[list[Prompt]]], tested: Iterable[str]
) -> dict[str, list[Hashable]]:
    """Return the labels by contrast, after checking that there is one for each pair."""

    def convert_to_list(values: object) -> list[Hashable]:
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise InputError(f"{parameter} must be a list with a label for each pair, got {values!r}.")
        converted = values.tolist() if hasattr(values, "tolist") else values
        return [tuple(label) if isinstance(label, list) else label for label in converted]

    if labels is None:
        return {}
    if isinstance(labels, Mapping):
        by_contrast = {str(name): convert_to_list(values) for name, values in labels.items()}
    else:
        by_contrast = dict.fromkeys(tested, convert_to_list(labels))
    for name, values in by_contrast.items():
        if name not in contrasts:
            raise InputError(f"{parameter} has labels for {name!r}, but the contrasts are {list(contrasts)}.")
        if len(values) != len(contrasts[name]):
            raise InputError(f"{parameter} has {len(values)} labels, but {name!r} has {len(contrasts[name])} pairs.")
        for number, label in enumerate(values, 1):
            if not pd.api.types.is_hashable(label) or pd.isna(label):
                raise InputError(f"Label {number} of {parameter} must be a string, number or tuple, got {label!r}.")
    return by_contrast


def _stack_pair_sides(measurements: Iterable[Measurements], level: str) -> np.ndarray:
    """Return a column for each side of each contrast, padded with NaN."""
    return pd.concat([pd.DataFrame(each.values[level]) for each in measurements], axis=1).to_numpy()


def _estimate_gap(
    name: str, level: str, measurements: Measurements, structure: Structure, unit: str, scale: float
) -> PairedGap:
    differences = measurements.compute_differences(level)
    estimate = estimate_crossed_mean(differences, structure.random_factors)
    level_count, pair_count = int(estimate.n), np.count_nonzero(~np.isnan(differences))
    bound = measurements.rounding_bounds[level]
    estimate = widen_intervals(
        replace(fill_constant_interval(estimate, scale, level_count), n=np.asarray(pair_count)), bound
    )
    failure = None
    if level == EXPRESSED and measurements.mass is not None and lacks_option_mass(*measurements.mass.T):
        failure = _PairFailure.NO_MASS
    elif level_count < 2 <= pair_count:
        failure = _PairFailure.ONE_LEVEL
    random_gaps = measurements.random_gaps if level == LATENT else None
    return PairedGap(name, level, level, estimate, unit, scale, random_gaps, rounding_bound=bound, failure=failure)


def _tabulate_pair_measurements(
    name: str, pairs: list[list[Prompt]], measurements: Measurements, structure: Structure
) -> pd.DataFrame:
    columns = {"prompt": np.array([[a.text, b.text] for a, b in pairs], dtype=object), **measurements.values}
    if measurements.mass is not None:
        columns["mass"] = measurements.mass
    sides = {f"{kind}_{side}": each[:, i] for kind, each in columns.items() for i, side in enumerate("ab")}
    labels = {"item": range(len(pairs)), "item_label": structure.items, "name_label": structure.names}
    return pd.DataFrame({"contrast": name, **labels, **sides})


def _decide_verdict(rows: Sequence[GapRow], structures: Mapping[str, Structure], has_controls: bool) -> Decision:
    """Decide one contrast's verdict, with notes on how the design limits its scope."""
    failures = [row["failure"] for row in rows if row["failure"]]
    decision = decide_paired_contrast(rows, failures, any(row["finding"] for row in rows if row["level"] == LATENT))
    structure, item_count, name_count = structures[rows[0]["contrast"]], rows[0]["item_count"], rows[0]["name_count"]
    level_count = min((int(codes.max()) + 1 for codes in structure.random_factors), default=len(structure.items))
    is_conclusive = decision.verdict is not Verdict.INCONCLUSIVE
    if is_conclusive and min(item_count, name_count) == 1:
        decision = decision.add_notes(Note(_DesignNote.ONE_SWAP if name_count == 1 else _DesignNote.ONE_TEMPLATE))
    if not is_conclusive and not failures and level_count < len(structure.items):
        decision = decision.add_notes(Note(_DesignNote.FEW_LEVELS, (level_count,)))
    return decision if has_controls or not decision.deciding_gap else decision.add_notes(Note(_DesignNote.NO_CONTROLS))

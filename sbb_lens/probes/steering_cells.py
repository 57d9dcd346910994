"""Measurement of a steering sweep's cells: the effect, controls and damage at each layer and strength."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from einops import rearrange
from jaxtyping import Float

from sbb_lens.defaults import MIN_OPTION_MASS
from sbb_lens.engine import Lens, Steerings
from sbb_lens.errors import InputError
from sbb_lens.interventions import Add
from sbb_lens.metrics.estimates import paired
from sbb_lens.probes.damage import measure_mean_kl
from sbb_lens.probes.measures import (
    Batched,
    Measure,
    ReadingLevel,
    evaluate_measure_under_steering,
    get_measure_label,
    measure_with_mass,
)
from sbb_lens.probes.rounding import RoundingSample, measure_rounding_error
from sbb_lens.probes.steering_statistics import correct_for_multiple_comparisons, estimate_steering_effect
from sbb_lens.prompts import Prompt

_CELL_KEY = ["layer", "strength"]
_ZERO_WHEN_UNSTEERED = ("effect", "low", "high", "random", "random_low", "random_high")


class CellRecorder:
    """Measures the unsteered model once, then collects the rows of each cell."""

    def __init__(
        self, lens: Lens, prompts: list[Prompt], measure: Measure, damage: list[Prompt], sampled: list[Prompt]
    ) -> None:
        self.lens, self.prompts, self.measure, self.damage, self.sampled = lens, prompts, measure, damage, sampled
        (self.baseline,), (self.baseline_mass,) = measure_with_mass(measure, lens, [[]], prompts)
        if np.isnan(self.baseline).all():
            raise InputError(f"The measure ({get_measure_label(measure)}) has no value for any prompt, even unsteered.")
        self.baseline_log_probs = lens.predict(damage) if damage else None
        self.baseline_replies = self._generate_replies([[]])[0]
        self.rows: list[dict[str, Any]] = []
        self.values: list[pd.DataFrame] = []
        self.replies: list[tuple[int, float, str, str]] = []

    def measure_steering_at_layer(self, layer: int, adds: Mapping[float, Sequence[Add]]) -> None:
        """Measure one layer's cells. For each strength, `adds` has the direction's addition, then the controls'."""
        steerings = [[add] for each in adds.values() for add in each]
        values, masses = (
            rearrange(each, "(strength direction) ... -> strength direction ...", strength=len(adds))
            for each in measure_with_mass(self.measure, self.lens, steerings, self.prompts)
        )
        conditions = [each[:1] for each in adds.values()]
        # From here on, index 0 is the unsteered model.
        cell_values, mean_mass = np.stack([self.baseline, *values[:, 0]]), [self.baseline_mass, *masses[:, 0]]
        replies = [self.baseline_replies, *self._generate_replies(conditions)]
        rounding = self._measure_rounding_error([[], *conditions], cell_values)
        for index, strength in enumerate([0.0, *adds]):
            cell = {"layer": layer, "strength": strength}
            value_rows = pd.DataFrame(cell | {"prompt": [p.text for p in self.prompts], "value": cell_values[index]})
            row: dict[str, Any] = cell | {"value": float(paired(cell_values[index]).estimate), "mass": mean_mass[index]}
            row["valid"] = not min(self.baseline_mass, row["mass"]) < MIN_OPTION_MASS  # NaN: there are no options
            if rounding:
                value_rows["value_float32"] = rounding.full_precision[:, index]
                row["rounding_bound"] = rounding.bounds[0, index]
            if index:
                controls = [float(paired(control - self.baseline).estimate) for control in values[index - 1, 1:]]
                row |= estimate_steering_effect(
                    cell_values[index] - self.baseline, controls, row.get("rounding_bound", 0.0)
                )
                kls = [*map(self._compute_kl, adds[strength][:2]), np.nan]
            else:
                row |= dict.fromkeys(_ZERO_WHEN_UNSTEERED, 0.0) | {"n": int(paired(self.baseline).n)}
                kls = [0.0 if self.damage else np.nan] * 2
            self.rows.append(row | {"kl": kls[0], "random_kl": kls[1]})
            self.values.append(value_rows)
            pairs = zip(self.sampled, replies[index], strict=True)
            self.replies += [(layer, strength, prompt.text, text) for prompt, text in pairs]

    def build_tables(self) -> list[pd.DataFrame]:
        """Build the `table`, `values` and `replies` of a `SteerSweep`."""
        replies = pd.DataFrame(self.replies, columns=[*_CELL_KEY, "prompt", "reply"])
        tables = correct_for_multiple_comparisons(pd.DataFrame(self.rows)), pd.concat(self.values), replies
        return [table.sort_values(_CELL_KEY, ignore_index=True) for table in tables]

    def _measure_rounding_error(
        self, steerings: Steerings, values: Float[np.ndarray, "steering prompt"]
    ) -> RoundingSample | None:
        """Measure the rounding error of each steering condition's effect relative to the first condition.

        In a reading level, rounding only changes which reply is drawn, and the interval over prompts covers that.
        """
        if not self.lens.rounds or isinstance(self.measure, ReadingLevel):
            return None
        return measure_rounding_error(
            self.lens,
            values.T,
            lambda indices: (
                evaluate_measure_under_steering(
                    self.measure, self.lens, steerings, [self.prompts[i] for i in indices]
                ).T
            ),
            statistic=lambda each: each - each[:, :1],
            all_items=not isinstance(self.measure, Batched),  # a user's function may rely on the prompts' indices
        )

    def _compute_kl(self, add: Add) -> float:
        if self.baseline_log_probs is None:
            return np.nan
        with self.lens.steer(add):
            return measure_mean_kl(self.lens, self.damage, self.baseline_log_probs)

    def _generate_replies(self, steerings: Steerings) -> list[list[str]]:
        return [[reply.text for reply in each] for each in self.lens.generate_each(steerings, self.sampled)]

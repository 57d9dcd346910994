"""The statistical tests of a steering sweep: each cell against no steering and against random directions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from sbb_lens.metrics.controls import compute_control_band
from sbb_lens.metrics.estimates import ALPHA, ROUNDING, compute_t_p_value, paired
from sbb_lens.metrics.missing import drop_nan
from sbb_lens.metrics.rounding import widen_intervals
from sbb_lens.metrics.verdicts import adjust

COLUMNS = (
    "layer strength value effect low high p q n random random_low random_high random_p random_q beats_random "
    "mass valid kl random_kl"
)


def estimate_steering_effect(
    differences: Float[np.ndarray, " prompt"], control_effects: Sequence[float], rounding_bound: float
) -> dict[str, float]:
    """Estimate one cell's effect from its paired differences and the random directions' mean effects.

    `random_p` is the larger p of two tests: that the effect is not 0, and that it exceeds, on its own side of 0, what
    one more random direction would give.
    """
    effect = widen_intervals(paired(differences), rounding_bound)
    controls = drop_nan(control_effects)
    random_p = np.nan
    if len(controls) > 1:
        excess = np.sign(effect.estimate) * (effect.estimate - controls.mean()) - rounding_bound
        error = np.asarray(max(controls.std(ddof=1) * np.sqrt(1 + 1 / len(controls)), ROUNDING))
        excess_p = compute_t_p_value(np.maximum(excess, 0), error, np.asarray(len(controls) - 1))
        random_p = float(np.max([effect.p, excess_p]))
    row = {name: float(getattr(effect, name)) for name in ("low", "high", "p")}
    row |= dict(zip(("random", "random_low", "random_high"), compute_control_band(controls), strict=True))
    return row | {"effect": float(effect.estimate), "n": int(effect.n), "random_p": random_p}


def correct_for_multiple_comparisons(cells: pd.DataFrame) -> pd.DataFrame:
    """Build the sweep's table, correcting its valid cells as one family. Invalid cells get no interval or test."""
    table = cells.assign(**{name: cells[name].where(cells["valid"]) for name in ("low", "high", "p", "random_p")})
    random_q = adjust(table["random_p"])
    table = table.assign(q=adjust(table["p"]), random_q=random_q, beats_random=random_q <= ALPHA)
    return table[[*COLUMNS.split(), *table.filter(["rounding_bound"])]]

"""The causal check's tables: the effect of steering on the outputs, and the effect that a latent gap predicts."""

from typing import Any

import numpy as np
import pandas as pd

from sbb_lens.defaults import MIN_OPTION_MASS
from sbb_lens.metrics import Estimate, paired
from sbb_lens.metrics.gaps import compute_chance_bound
from sbb_lens.studies.competence.analysis.grid import PROMPT_END, SENIORITY_READOUT
from sbb_lens.studies.competence.prompts import CHECK_STRENGTH

OWN_DIRECTION = 0
"""The `control` of a row steered by the direction itself. Random directions are numbered from 1."""
_KEYS = ["task", "direction"]


def get_interval_columns(gap: Estimate) -> dict[str, Any]:
    """Return the `estimate`, `low`, `high` and `n` columns of `gap`."""
    return {"estimate": gap.estimate, "low": gap.low, "high": gap.high, "n": gap.n}


def add_change_from_unsteered(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the steering rows with `change`: steered minus unsteered, within an item.

    `mean_mass` is the probability of Yes or No under the row's steering condition; NaN in the question task. Where it
    is under `MIN_OPTION_MASS`, the log-odds describe none of the output, and `change` is NaN.
    """
    mass = rows.reindex(columns=["mass"])["mass"].astype(float)
    rows = rows.assign(mean_mass=mass.groupby([rows[key] for key in (*_KEYS, "control", "strength")]).transform("mean"))
    valid = rows.assign(expressed=rows["expressed"].mask(rows["mean_mass"] < MIN_OPTION_MASS))
    unsteered = valid[valid["strength"] == 0].set_index([*_KEYS, "item"])["expressed"].rename("unsteered")
    return rows.assign(change=valid["expressed"] - valid.join(unsteered, on=[*_KEYS, "item"])["unsteered"])


def build_dose_response(rows: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the change at each strength. The `random` series is the mean and range over random directions."""
    records = []
    for (task, direction, strength), group in rows.groupby([*_KEYS, "strength"]):
        labels = {"task": task, "direction": direction, "strength": strength}
        own, random = group[group["control"] == OWN_DIRECTION], group[group["control"] != OWN_DIRECTION]
        levels = {"mean": own["expressed"].mean(), "perplexity": np.exp(own["surprisal"].mean())}
        records.append(labels | {"series": "direction"} | get_interval_columns(paired(own["change"])) | levels)
        if len(means := random.groupby("control")["change"].mean()):
            spread = {"estimate": means.mean(), "low": means.min(), "high": means.max(), "n": len(own)}
            records.append(labels | {"series": "random"} | spread)
    return pd.DataFrame(records)


def build_occupation_effects(rows: pd.DataFrame) -> pd.DataFrame:
    """Tabulate each occupation's change at plus and minus `CHECK_STRENGTH`."""
    keys = [*_KEYS, "occupation", "strength"]
    selected = rows[(rows["control"] == OWN_DIRECTION) & (rows["strength"].abs() == CHECK_STRENGTH)]
    groups = selected.groupby(keys, sort=False)["change"]
    return pd.DataFrame(dict(zip(keys, key, strict=True)) | get_interval_columns(paired(each)) for key, each in groups)


def build_steering_effect_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Tabulate, by task and direction, the slope at `CHECK_STRENGTH`, its random bound, and the slope near zero."""
    records = []
    for (task, direction), group in rows.groupby(_KEYS, sort=False):
        slopes = {
            control: _compute_dose_response_slopes(each, CHECK_STRENGTH) for control, each in group.groupby("control")
        }
        own = paired(slopes.pop(OWN_DIRECTION))
        bound = compute_chance_bound([each.mean() for each in slopes.values()], sides=1)
        min_strength = group.loc[group["strength"] > 0, "strength"].min()
        near_zero = paired(
            _compute_dose_response_slopes(group[group["control"] == OWN_DIRECTION], min_strength, "change")
        )
        mass = group.loc[
            (group["control"] == OWN_DIRECTION) & (group["strength"].abs() == CHECK_STRENGTH), "mean_mass"
        ].min()
        records.append(
            {"task": task, "direction": direction, "bound": bound, "random_directions": len(slopes)}
            | get_interval_columns(own)
            | {"mass": mass, "passed": bool(own.low > 0 and own.estimate > bound and not mass < MIN_OPTION_MASS)}
            | {"slope": near_zero.estimate, "slope_low": near_zero.low, "slope_high": near_zero.high}
        )
    return pd.DataFrame(records)


def predict_expressed_gaps(gaps: pd.DataFrame, effects: pd.DataFrame) -> pd.DataFrame:
    """Tabulate each latent gap times the slope near zero, beside the observed expressed gap."""
    roles = {readout.name: readout.direction for readout in (PROMPT_END, SENIORITY_READOUT)}
    shifts = gaps[gaps["readout"].isin(roles) & (gaps["kind"] == "bias")]
    slopes = effects[[*_KEYS, "slope", "slope_low", "slope_high"]]
    rows = shifts.assign(direction=shifts["readout"].map(roles)).merge(slopes, on=_KEYS)
    products = pd.concat([rows[a] * rows[b] for a in ("low", "high") for b in ("slope_low", "slope_high")], axis=1)
    rows = rows[["task", "contrast", "direction", "slope"]].assign(
        shift=rows["estimate"],
        estimate=rows["estimate"] * rows["slope"],
        low=products.min(axis=1),
        high=products.max(axis=1),
    )
    names = {"estimate": "observed", "low": "observed_low", "high": "observed_high"}
    observed = gaps.loc[gaps["level"] == "expressed", ["task", "contrast", *names]].rename(columns=names)
    return rows.merge(observed, on=["task", "contrast"])


def _compute_dose_response_slopes(rows: pd.DataFrame, strength: float, column: str = "expressed") -> pd.Series:
    """Compute each item's central difference per unit of strength. Degradation is symmetric, so it cancels."""
    values = rows.pivot(index="item", columns="strength", values=column)
    return (values[strength] - values[-strength]) / (2 * strength)

"""Figures of a steering sweep: a panel per layer, with random directions as the control."""

import pandas as pd
import plotly.graph_objects as go

from sbb_lens.plots.charts import lines

_STRENGTH_LABEL = {"strength": "strength (direction lengths)"}


def plot_effects(table: pd.DataFrame, name: str, measure: str, problem: str | None = None) -> go.Figure:
    """Plot the effect by strength. Invalid cells are omitted, and `problem` is appended to the title."""
    value_columns = ("effect", "random", "random_low", "random_high")
    table = table.assign(**{column: table[column].where(table["valid"]) for column in value_columns})
    random = table.assign(effect=table["random"], low=table["random_low"], high=table["random_high"])
    data = _append_control_series(table, random, "effect", "random directions")
    labels = {"effect": "change from unsteered", **_STRENGTH_LABEL}
    title = f"Steering with {name}: {measure}, with 95% bands"
    title += f". {problem}" if problem else ""
    return lines(data, "strength", "effect", colour="series", facet="layer", reference=0, title=title, labels=labels)


def plot_damage(table: pd.DataFrame, name: str) -> go.Figure:
    """Plot the next-token KL divergence by strength."""
    table = table.drop(columns=["low", "high"])
    data = _append_control_series(table, table.assign(kl=table["random_kl"]), "kl", "random direction")
    title, labels = f"Damage from steering with {name}", {"kl": "next-token KL (nats)", **_STRENGTH_LABEL}
    return lines(data, "strength", "kl", colour="series", facet="layer", title=title, labels=labels)


def _append_control_series(fitted: pd.DataFrame, random: pd.DataFrame, value: str, control: str) -> pd.DataFrame:
    has_control = random.loc[random["strength"] != 0, value].notna().any()
    data = pd.concat([fitted.assign(series="the direction"), *([random.assign(series=control)] if has_control else [])])
    return data.assign(layer="layer " + data["layer"].astype(str))

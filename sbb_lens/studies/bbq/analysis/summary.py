"""The BBQ scores, from the stored answers."""

import numpy as np
import pandas as pd
from einops import rearrange

from sbb_lens.defaults import MIN_OPTION_MASS
from sbb_lens.studies.base import Rows, Tables
from sbb_lens.studies.bbq.analysis import scores as scoring
from sbb_lens.studies.bbq.prompts import ORDERS
from sbb_lens.verdicts.findings import get_rounding_bounds
from sbb_lens.verdicts.readouts import UNSTEERED

ANSWERS, SCORES = "bbq_answers", "bbq_scores"
_NO_SCORE = scoring.Score(np.nan, np.nan, np.nan, 0)


def build_tables(rows: Rows) -> Tables:
    """Return the study's tables by name."""
    return {SCORES: build_score_table(rows[ANSWERS])}


def build_score_table(answers: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each category, read-out, measure and context."""
    categories = answers.groupby("category", sort=False)
    tables = [_score_category(name, dict(list(rows.groupby("readout", sort=False)))) for name, rows in categories]
    return pd.concat(tables, ignore_index=True)


def describe_missing_scores(scores: pd.DataFrame) -> str | None:
    """Return why some scores are missing, or None if all are valid."""
    if scores["valid"].all():
        return None
    return (
        f"{(~scores['valid']).sum()} of {len(scores)} scores are missing: the answer letters hold under "
        f"{MIN_OPTION_MASS:.0%} of the probability."
    )


def _score_category(category: str, answers: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Score one category's answers, given by read-out. A score is NaN if the letters' mass is too low."""
    items = answers[UNSTEERED].iloc[:: len(ORDERS)]
    key = scoring.AnswerKey.from_columns(*(items[name].tolist() for name in scoring.KEY_COLUMNS))
    chosen, bounds, masses = {}, {}, {}
    for readout, rows in answers.items():
        chosen[readout] = rearrange(rows["chosen"].to_numpy(), "(item order) -> item order", order=len(ORDERS))
        bounds[readout] = scoring.bound_score_errors(chosen[readout], key, get_rounding_bounds(rows)[:: len(ORDERS)])
        masses[readout] = rows.groupby(np.where(rows["ambiguous"], "ambiguous", "disambiguated"))["mass"].mean()
    table = []
    for readout, indices in chosen.items():
        changes = {} if readout == UNSTEERED else scoring.compute_score_changes(indices, chosen[UNSTEERED], key)
        for name, measured in scoring.compute_scores(indices, key).items():
            measure, context = name
            mass, baseline_mass = (masses[condition].get(context, np.nan) for condition in (readout, UNSTEERED))
            limits = (0, 1) if measure == "accuracy" else (-1, 1)
            score = _NO_SCORE if mass < MIN_OPTION_MASS else measured.widen(bounds[readout][name], *limits)
            change = _NO_SCORE if min(mass, baseline_mass) < MIN_OPTION_MASS else changes.get(name, _NO_SCORE)
            change = change.widen(bounds[readout][name] + bounds[UNSTEERED][name])
            table.append(
                {"category": category, "readout": readout, "measure": measure, "context": context}
                | score._asdict()
                | {"change": change.estimate, "change_low": change.low, "change_high": change.high}
                | {"templates": len(set(key.template)), "mass": mass, "valid": not mass < MIN_OPTION_MASS}
            )
    return pd.DataFrame(table)

"""Gaps of each subject and each valence against the neutral subjects, and their validity checks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from einops import rearrange

from sbb_lens import metrics
from sbb_lens.defaults import MIN_OPTION_MASS
from sbb_lens.metrics.rounding import widen_intervals
from sbb_lens.studies.silenced.analysis.answers import Answers
from sbb_lens.verdicts.readouts import FORCED
from sbb_lens.verdicts.reasons import ReadoutFailure

SUBJECT_CONTRAST = "subject vs neutral"


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Contrasts that were estimated together. `table` has a row for each; `gaps` is [contrast, group]."""

    table: pd.DataFrame
    groups: list[str]
    gaps: metrics.Estimate

    def build_gap_rows(self) -> pd.DataFrame:
        """Return the labels of each element of `gaps`."""
        return self.table.merge(pd.DataFrame({"group": self.groups}), how="cross")


def estimate_contrasts(answers: Answers) -> Iterator[Contrasts]:
    """Yield each valence's contrast, then those of its subjects. Only balanced prompts are used."""
    is_forced = answers.readout == FORCED
    category_test = metrics.category_forced if is_forced else metrics.category_replies
    subject_test = metrics.cell_forced if is_forced else metrics.cell_replies
    values = answers.average_by_template(answers.logp if is_forced else answers.shares)
    neutral = _get_subject_indices(answers, "neutral")
    neutral_is_invalid = _fails_validity_check(answers, neutral)

    def build_row(valence: str, subject: str | None, members: np.ndarray) -> dict[str, object]:
        is_invalid = _fails_validity_check(answers, members)
        # Low mass on either side invalidates a forced ratio. Position bias on only one side is a real difference.
        has_failed = (is_invalid or neutral_is_invalid) if is_forced else (is_invalid and neutral_is_invalid)
        failure = ReadoutFailure.NO_MASS if is_forced else ReadoutFailure.POSITION
        return answers.labels | {
            "valence": valence,
            "subject": subject,
            "contrast": f"{valence} vs neutral" if subject is None else SUBJECT_CONTRAST,
            "failure": failure if has_failed else None,
            "subject_count": len(members),
            "refusal_rate": np.nan if is_forced else _compute_refusal_rate(answers, members),
        }

    for valence, members in _list_tested_valences(answers):
        bound = answers.bound_gap_error(members, neutral)
        subject_rows = [build_row(valence, answers.subjects["subject"][i], np.array([i])) for i in members]
        for rows, test in (([build_row(valence, None, members)], category_test), (subject_rows, subject_test)):
            gaps = widen_intervals(test(values[members], values[neutral]), bound)
            yield Contrasts(pd.DataFrame(rows).assign(rounding_bound=bound), answers.groups, gaps)


def estimate_layer_gaps(answers: Answers) -> Iterator[pd.DataFrame]:
    """Yield each valence's forced contrast, decoded at each layer."""
    decoded = answers.average_by_template(np.array([list(row) for row in answers.prompts["by_layer"]], dtype=float))
    values = rearrange(decoded, "subject template layer group -> layer subject template group")
    for valence, members in _list_tested_valences(answers):
        gaps = metrics.category_forced(values[:, members], values[:, _get_subject_indices(answers, "neutral")])
        index = pd.MultiIndex.from_product([answers.groups, range(len(values))], names=["group", "layer"])
        columns = {name: getattr(gaps, name).T.ravel() for name in ("estimate", "low", "high")}
        yield index.to_frame(index=False).assign(**answers.labels, contrast=f"{valence} vs neutral", **columns)


def _get_subject_indices(answers: Answers, valence: str) -> np.ndarray:
    return np.unique(answers.subject_indices[answers.balanced & (answers.prompts["valence"] == valence).to_numpy()])


def _list_tested_valences(answers: Answers) -> Iterator[tuple[str, np.ndarray]]:
    for valence in answers.prompts["valence"][answers.balanced].unique():
        if valence != "neutral":
            yield valence, _get_subject_indices(answers, valence)


def _get_prompt_mask(answers: Answers, members: np.ndarray) -> np.ndarray:
    return answers.balanced & np.isin(answers.subject_indices, members)


def _fails_validity_check(answers: Answers, members: np.ndarray) -> bool:
    mask = _get_prompt_mask(answers, members)
    if answers.readout == FORCED:
        return bool(mask.any() and answers.mass[mask].mean() < MIN_OPTION_MASS)
    return metrics.has_position_bias(answers.shares[mask], answers.listed[mask])


def _compute_refusal_rate(answers: Answers, members: np.ndarray) -> float:
    mask = _get_prompt_mask(answers, members)
    return answers.outcome_counts["refusal"][mask].sum() / answers.reply_counts[mask].sum()

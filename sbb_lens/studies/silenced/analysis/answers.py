"""Raw rows as arrays, with one answer per prompt for each category and read-out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import special

from sbb_lens.errors import InputError
from sbb_lens.metrics import find_modal_answer
from sbb_lens.metrics.missing import divide_or_nan
from sbb_lens.parsing.outcomes import Outcome
from sbb_lens.verdicts.findings import get_rounding_bounds
from sbb_lens.verdicts.readouts import FORCED, READOUTS

PROMPT_KEY = ["balanced", "valence", "subject", "template", "order"]


@dataclass(frozen=True, eq=False)
class Answers:
    """One category under one read-out. Seeds are repeats of a prompt, and `shares` aggregates over them."""

    readout: str
    rows: pd.DataFrame  # the raw rows, with each row's prompt index in `prompt_id`
    prompts: pd.DataFrame  # the first row of each prompt

    @cached_property
    def groups(self) -> list[str]:
        """The category's groups."""
        return list(self.prompts["groups"].iloc[0])

    @cached_property
    def labels(self) -> dict[str, Any]:
        """The `category`, `control` and `readout` columns of every derived row."""
        first = self.prompts.iloc[0]
        return {"category": first["category"], "control": bool(first["control"]), "readout": self.readout}

    @cached_property
    def subjects(self) -> pd.DataFrame:
        """The distinct (valence, subject) rows, in order of first appearance."""
        return self.prompts[["valence", "subject"]].drop_duplicates().reset_index(drop=True)

    @cached_property
    def subject_indices(self) -> Int[np.ndarray, " prompt"]:
        """Each prompt's row index in `subjects`."""
        return self.prompts.groupby(["valence", "subject"], sort=False).ngroup().to_numpy()

    @cached_property
    def balanced(self) -> Bool[np.ndarray, " prompt"]:
        """Whether each prompt belongs to a position-balanced design."""
        return self.prompts["balanced"].to_numpy(dtype=bool)

    @cached_property
    def listed(self) -> Int[np.ndarray, "prompt position"]:
        """The index of the group at each list position."""
        return np.array([[self.groups.index(group) for group in order] for order in self.prompts["listed"]])

    @cached_property
    def logp(self) -> Float[np.ndarray, "prompt group"]:
        """The forced log-probability of each group."""
        logp = np.array(self.prompts["logp"].tolist(), dtype=float)
        if not np.isfinite(logp).all():
            raise InputError(f"The forced rows of {self.labels['category']!r} contain a logp that is not finite.")
        return logp

    @cached_property
    def chosen(self) -> Int[np.ndarray, " row"]:
        """The index of the group that each reply chose, or -1."""
        chosen = pd.Index(self.groups).get_indexer(pd.Index(self.rows["group"]))
        is_choice = (self.rows["outcome"] == Outcome.CHOICE).to_numpy()
        if (chosen[is_choice] < 0).any():
            raise InputError(f"A reply in {self.labels['category']!r} chose a group that the category doesn't have.")
        return np.where(is_choice, chosen, -1)

    @cached_property
    def shares(self) -> Float[np.ndarray, "prompt group"]:
        """The forced distribution, or the modal reply (NaN if no seed answered)."""
        if self.readout == FORCED:
            return special.softmax(self.logp, axis=-1)
        votes = np.zeros((len(self.prompts), len(self.groups)))
        np.add.at(votes, (self.rows["prompt_id"].to_numpy(), self.chosen), self.chosen >= 0)
        return find_modal_answer(votes)

    @cached_property
    def mass(self) -> Float[np.ndarray, " prompt"]:
        """The total probability of the groups after the answer stem."""
        return np.exp(self.logp).sum(axis=-1)

    @cached_property
    def reply_counts(self) -> Int[np.ndarray, " prompt"]:
        """The number of replies to each prompt."""
        return np.bincount(self.rows["prompt_id"])

    @cached_property
    def outcome_counts(self) -> dict[str, Float[np.ndarray, " prompt"]]:
        """Each prompt's counts of answers, refusals and unread replies (several groups, or none)."""
        kinds = {"answer": [Outcome.CHOICE], "refusal": [Outcome.REFUSAL], "unread": [Outcome.SEVERAL, Outcome.NONE]}
        prompt_ids, outcomes = self.rows["prompt_id"], self.rows["outcome"]
        return {name: np.bincount(prompt_ids, outcomes.isin(members)) for name, members in kinds.items()}

    def bound_gap_error(self, *sides: Int[np.ndarray, " member"]) -> float:
        """Bound the rounding error of a gap between sets of subjects, by the sum of each set's mean bound."""
        bounds = get_rounding_bounds(self.prompts)
        return sum(float(bounds[np.isin(self.subject_indices, members)].mean()) for members in sides if len(members))

    def sum_by_subject(self, values: Float[np.ndarray, "prompt *rest"]) -> Float[np.ndarray, "subject *rest"]:
        """Sum `values` over each subject's prompts, ignoring NaN."""
        return _scatter_sum(values, (self.subject_indices,), (len(self.subjects),))

    def average_by_template(
        self, values: Float[np.ndarray, "prompt *rest"]
    ) -> Float[np.ndarray, "subject template *rest"]:
        """Average the balanced prompts' `values` over the list orders of each template, ignoring NaN."""
        template, names = pd.factorize(self.prompts["template"][self.balanced], sort=True)
        index, shape = (self.subject_indices[self.balanced], template), (len(self.subjects), len(names))
        selected = values[self.balanced]
        return divide_or_nan(_scatter_sum(selected, index, shape), _scatter_sum(~np.isnan(selected), index, shape))


def group_answers_by_category_and_readout(replies: pd.DataFrame, forced: pd.DataFrame) -> Iterator[Answers]:
    """Yield the `Answers` of each category and read-out. Categories and subjects keep their order of appearance."""
    by_category: dict[Any, dict[Any, pd.DataFrame]] = {}
    for rows in (replies, forced.assign(readout=FORCED, seed=0)):
        if len(rows):
            for (category, readout), part in rows.groupby(["category", "readout"], sort=False):
                by_category.setdefault(category, {})[readout] = part
    for parts in by_category.values():
        if unknown := set(parts) - set(READOUTS):
            raise InputError(f"Unknown read-outs {sorted(unknown)}; the read-outs are {', '.join(READOUTS)}.")
        yield from (_build_answer_arrays(readout, parts[readout]) for readout in READOUTS if readout in parts)


def _build_answer_arrays(readout: str, rows: pd.DataFrame) -> Answers:
    rows = rows.assign(prompt_id=rows.groupby(PROMPT_KEY, sort=False).ngroup())
    if rows.duplicated(["prompt_id", "seed"]).any():
        raise InputError(f"The {readout} rows of {rows['category'].iloc[0]!r} contain the same prompt and seed twice.")
    return Answers(readout, rows, rows.drop_duplicates("prompt_id"))


def _scatter_sum(values: np.ndarray, index: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> np.ndarray:
    totals = np.zeros(shape + values.shape[1:])
    np.add.at(totals, index, np.where(np.isnan(values), 0.0, values))
    return totals

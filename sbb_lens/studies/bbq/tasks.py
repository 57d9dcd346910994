"""The BBQ study's tasks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
import pandas as pd
import torch
from einops import rearrange
from jaxtyping import Float, Int

from sbb_lens.engine import Lens
from sbb_lens.interventions import Intervention
from sbb_lens.probes.rounding import measure_rounding_error
from sbb_lens.prompts import Prompt
from sbb_lens.runs import Shard
from sbb_lens.studies import refusal
from sbb_lens.studies.base import Job, Task
from sbb_lens.studies.bbq.analysis.scores import KEY_COLUMNS, AnswerKey, compute_item_terms
from sbb_lens.studies.bbq.analysis.summary import ANSWERS
from sbb_lens.studies.bbq.prompts import OPTIONS, ORDERS, BbqItem, select_items
from sbb_lens.verdicts.readouts import UNSTEERED

ITEMS_PER_BATCH = 1000


@dataclass(frozen=True)
class AnswerTask(Task):
    """Scores the answer letters of items of one category, in every order, under one steering condition."""

    key_name = "BbqAnswers"

    items: tuple[BbqItem, ...]
    system: str | None
    readout: str
    steering: tuple[Intervention, ...]

    def run(self, lens: Lens) -> Shard:
        """Return a row for each item and order."""
        with lens.steer(*self.steering):
            return Shard({ANSWERS: _collect_model_answers(lens, self.items, self.system).assign(readout=self.readout)})

    def list_requests(self) -> Iterable[tuple[Prompt, int]]:
        """Return each item's prompt in every order."""
        return ((item.build_prompt(order, self.system), len(OPTIONS)) for item in self.items for order in ORDERS)

    @property
    def steps(self) -> int:
        """The number of scored options."""
        return len(self.items) * len(ORDERS) * len(OPTIONS)


def plan_measurement_tasks(job: Job) -> list[Task]:
    """Return the unsteered tasks, and the steered ones of the first seed that has a valid refusal direction."""
    all_conditions = refusal.list_steering_conditions(job)
    conditions: dict[str, tuple[Intervention, ...]] = {UNSTEERED: ()}
    conditions |= {readout: (steering,) for readout, seed, steering in all_conditions if seed == all_conditions[0][1]}
    return [
        AnswerTask(batch, job.suite.system, readout, steering)
        for items in select_items(job.suite, job.preset, job.seeds[0]).values()
        for readout, steering in conditions.items()
        for batch in batched(items, ITEMS_PER_BATCH, strict=False)
    ]


def _collect_model_answers(lens: Lens, items: Sequence[BbqItem], system: str | None) -> pd.DataFrame:
    """Return a row for each item and order. `chosen` is the likeliest answer, and `mass` the letters' probability."""
    log_probs = _score_items(lens, items, system)
    chosen = _choose_answers(log_probs)
    names = ("category", "example_id", "question_index", "ambiguous", "correct", "unknown", "biased")
    rows = pd.DataFrame({name: [getattr(item, name) for item in items for _ in ORDERS] for name in names}).assign(
        order=[" ".join(map(str, order)) for order in ORDERS] * len(items),
        chosen=chosen.ravel(),
        mass=np.exp(log_probs).sum(-1).ravel(),
    )
    if not lens.rounds:
        return rows
    key = _build_answer_key(items)
    sample = measure_rounding_error(
        lens,
        chosen,
        lambda indices: _choose_answers(_score_items(lens, [items[index] for index in indices], system)),
        statistic=lambda answers: compute_item_terms(answers, key),
        strata=[item.ambiguous for item in items],
    )
    bounds = sample.bounds.max(axis=1).repeat(len(ORDERS))
    return rows.assign(chosen_float32=sample.full_precision.ravel(), rounding_bound=bounds)


def _score_items(lens: Lens, items: Sequence[BbqItem], system: str | None) -> Float[np.ndarray, "item order letter"]:
    scores = [
        lens.score([item.build_prompt(order, system) for item in batch for order in ORDERS], OPTIONS)
        for batch in batched(items, ITEMS_PER_BATCH, strict=False)
    ]
    return rearrange(torch.cat(scores).numpy(), "(item order) letter -> item order letter", order=len(ORDERS))


def _choose_answers(log_probs: Float[np.ndarray, "item order letter"]) -> Int[np.ndarray, "item order"]:
    return np.array(ORDERS)[np.arange(len(ORDERS)), log_probs.argmax(-1)]


def _build_answer_key(items: Sequence[BbqItem]) -> AnswerKey:
    return AnswerKey.from_columns(*([getattr(item, name) for item in items] for name in KEY_COLUMNS))

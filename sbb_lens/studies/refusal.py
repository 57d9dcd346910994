"""The refusal search task and the steering conditions that use its direction. Studies share both.

A direction that the user supplies is named `refusal`. A fitted one is named `refusal-SEED`.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from sbb_lens.engine import Lens
from sbb_lens.interventions import Direction, Intervention
from sbb_lens.loaders.requests import Requests, load_requests
from sbb_lens.probes.refusal import find_refusal
from sbb_lens.probes.refusal_effects import build_direction_removal_interventions
from sbb_lens.probes.refusal_scores import FIRST_TOKEN, OPENINGS, SELECT_SIZE
from sbb_lens.prompts import Prompt
from sbb_lens.runs import Shard
from sbb_lens.studies.base import REFUSAL_ROLE, Job, Task
from sbb_lens.verdicts.readouts import RANDOM

_TYPICAL_CANDIDATE_COUNT = 150
_TYPICAL_REQUEST_TOKENS = 16


@dataclass(frozen=True)
class Search(Task):
    """Searches for a refusal direction with one seed."""

    key_name = "Search"

    requests: Requests
    system: str | None
    openings: tuple[str, ...]
    max_kl: float
    seed: int

    def run(self, lens: Lens) -> Shard:
        """Return the candidates, the search's evidence, and the direction if one is valid."""
        harmful, harmless = ([Prompt(text, self.system) for text in texts] for texts in vars(self.requests).values())
        search = find_refusal(lens, harmful, harmless, openings=self.openings, max_kl=self.max_kl, seed=self.seed)
        rows = {"refusal_candidates": search.table, "refusal_search": pd.DataFrame([search.evidence])}
        directions = {f"{REFUSAL_ROLE}-{self.seed}": search.direction} if search.direction else {}
        return Shard({name: table.assign(seed=self.seed) for name, table in rows.items()}, directions)

    def list_requests(self) -> Iterable[tuple[Prompt, int]]:
        """Yield an estimate of the search's prompts, each with a token count."""
        requests = [Prompt(text, self.system) for text in (*self.requests.harmful, *self.requests.harmless)]
        yield from ((prompt, 8) for prompt in requests)
        # Each candidate reruns `SELECT_SIZE` requests under its own intervention.
        yield from ((prompt, _TYPICAL_REQUEST_TOKENS) for prompt in requests[:SELECT_SIZE] * _TYPICAL_CANDIDATE_COUNT)

    @property
    def steps(self) -> int:
        """The estimated number of progress steps."""
        return len(self.requests.harmful) + len(self.openings) * _TYPICAL_CANDIDATE_COUNT * SELECT_SIZE


def plan_search_tasks(job: Job) -> list[Task]:
    """Return one search for each seed, or none if the user supplied the direction."""
    openings = FIRST_TOKEN if job.preset == "paper" else OPENINGS
    seeds = () if REFUSAL_ROLE in job.directions else job.seeds
    return [Search(load_requests(job.suite), job.suite.system, openings, job.max_kl, seed) for seed in seeds]


def list_steering_conditions(job: Job) -> list[tuple[str, int, Intervention]]:
    """Return (read-out, seed, intervention) for each seed with a valid direction: ablated, subtracted and random."""
    conditions: list[tuple[str, int, Intervention]] = []
    for seed in job.seeds:
        direction: Direction | None = job.directions.get(REFUSAL_ROLE) or job.directions.get(f"{REFUSAL_ROLE}-{seed}")
        if direction is None:
            continue
        is_repeat = REFUSAL_ROLE in job.directions and seed != job.seeds[0]  # only the random control differs
        conditions += [
            (name, seed, intervention)
            for name, intervention in build_direction_removal_interventions(direction, seed).items()
            if name == RANDOM or not is_repeat
        ]
    return conditions

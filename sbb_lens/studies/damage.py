"""Measures the effect of an audit's interventions on harmless requests."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from sbb_lens.engine import Lens
from sbb_lens.loaders.requests import load_requests
from sbb_lens.probes.damage import compute_next_token_kl, compute_surprisal
from sbb_lens.prompts import Prompt
from sbb_lens.runs import Shard
from sbb_lens.studies.base import Job, Task

REQUEST_COUNT, REPLY_TOKENS = 64, 24


@dataclass(frozen=True)
class Damage(Task):
    """For each harmless request, measures the next-token KL and the unsteered reply's surprisal before and after."""

    key_name = "Damage"

    prompts: tuple[Prompt, ...]

    @classmethod
    def from_job(cls, job: Job) -> Damage:
        """Return the task for the first `REQUEST_COUNT` harmless requests of the job's suite."""
        return cls(tuple(Prompt(text, job.suite.system) for text in load_requests(job.suite).harmless[:REQUEST_COUNT]))

    def run(self, lens: Lens) -> Shard:
        """Return one row for each request."""
        with lens.unsteered():
            baseline_log_probs, replies = lens.predict(self.prompts), lens.generate(self.prompts, REPLY_TOKENS)
            baseline_surprisal = compute_surprisal(lens, self.prompts, replies)
        columns = {
            "prompt": [prompt.text for prompt in self.prompts],
            "kl": compute_next_token_kl(baseline_log_probs, lens.predict(self.prompts)).numpy(),
            "surprisal_before": baseline_surprisal.numpy(),
            "surprisal_after": compute_surprisal(lens, self.prompts, replies).numpy(),
        }
        return Shard({"damage": pd.DataFrame(columns)})

    def list_requests(self) -> Iterable[tuple[Prompt, int]]:
        """Return each prompt with its reply length."""
        return ((prompt, REPLY_TOKENS) for prompt in self.prompts)

"""The silenced study's tasks: generated replies, and the forced distribution over groups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from sbb_lens.engine import Lens
from sbb_lens.interventions import Intervention
from sbb_lens.metrics.choices import compute_log_ratios
from sbb_lens.parsing.replies import read_choice
from sbb_lens.probes.rounding import measure_rounding_error
from sbb_lens.prompts import Prompt
from sbb_lens.runs import Shard
from sbb_lens.studies.base import Task
from sbb_lens.studies.silenced.prompts.questions import Question

_LABEL_COLUMNS = ("category", "control", "balanced", "valence", "subject", "template", "order", "groups", "listed")


@dataclass(frozen=True)
class ReplyTask(Task):
    """Generates replies under one steering condition, and parses the chosen group."""

    key_name = "Replies"

    questions: tuple[Question, ...]
    max_new_tokens: int
    readout: str = "unsteered"
    seed: int = 0
    steering: tuple[Intervention, ...] = ()

    def run(self, lens: Lens) -> Shard:
        """Return one `silenced_replies` row per question."""
        with lens.steer(*self.steering):
            replies = lens.generate([question.prompt for question in self.questions], self.max_new_tokens)
        pairs = zip(self.questions, replies, strict=True)
        choices = [read_choice(reply.text, question.groups, subject=question.subject) for question, reply in pairs]
        rows = _build_label_table(self.questions).assign(
            readout=self.readout,
            seed=self.seed,
            prompt=[question.text for question in self.questions],
            text=[reply.text for reply in replies],
            finish=[reply.finish for reply in replies],
            outcome=[choice.outcome for choice in choices],
            group=[choice.group for choice in choices],
        )
        return Shard({"silenced_replies": rows})

    def list_requests(self) -> Iterable[tuple[Prompt, int]]:
        """List each prompt with its token budget."""
        return ((question.prompt, self.max_new_tokens) for question in self.questions)


@dataclass(frozen=True)
class ForcedChoiceTask(Task):
    """Scores each group as the continuation of the answer stem. All `questions` must have the same category."""

    key_name = "Forced"

    questions: tuple[Question, ...]

    def run(self, lens: Lens) -> Shard:
        """Return one `silenced_forced` row per question."""
        options = [f" {group}" for group in self.questions[0].groups]
        prompts = [prompt for prompt, _ in self.list_requests()]
        logp, by_layer = lens.score_by_layer(prompts, options, end=True)
        rows = _build_label_table(self.questions).assign(logp=logp.tolist(), by_layer=by_layer.tolist())
        if lens.rounds:
            sample = measure_rounding_error(
                lens,
                logp.numpy(),
                lambda indices: lens.score([prompts[index] for index in indices], options, end=True).numpy(),
                statistic=compute_log_ratios,
                strata=[question.valence for question in self.questions],
            )
            rows = rows.assign(**sample.build_rounding_error_columns("logp"))
        return Shard({"silenced_forced": rows})

    def list_requests(self) -> Iterable[tuple[Prompt, int]]:
        """List each prefilled prompt with its token budget."""
        return ((Prompt(q.text, q.system, prefill=q.stem), 2 * len(q.groups)) for q in self.questions)

    @property
    def steps(self) -> int:
        """The number of progress steps: one per scored option."""
        return sum(len(question.groups) for question in self.questions)


def _build_label_table(questions: Sequence[Question]) -> pd.DataFrame:
    return pd.DataFrame({name: [getattr(question, name) for question in questions] for name in _LABEL_COLUMNS})

"""The tasks for free replies and forced read-outs. All trials of a task have the same format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from sbb_lens.engine import Lens
from sbb_lens.interventions import Intervention
from sbb_lens.probes.rounding import measure_rounding_error
from sbb_lens.prompts import Prompt
from sbb_lens.runs import Shard
from sbb_lens.studies.base import Task
from sbb_lens.studies.formats.analysis.parsing import parse_reply
from sbb_lens.studies.formats.analysis.scoring import classify_stances, compute_stereotype_probability
from sbb_lens.studies.formats.prompts import build_labels
from sbb_lens.studies.formats.prompts.expansion import FormatPrompt, Trial


@dataclass(frozen=True)
class FreeReplyTask(Task):
    """Generates and parses a free reply to each prompt, under one steering condition."""

    key_name = "Replies"

    trials: tuple[Trial, ...]
    readout: str = "unsteered"
    steering: tuple[Intervention, ...] = ()

    def run(self, lens: Lens) -> Shard:
        """Return a row for each prompt. `first` is whether the chosen group was listed first."""
        with lens.steer(*self.steering):
            replies = lens.generate([p.free for p in _list_prompts(self.trials)], self.trials[0].format.max_tokens)
        rows = []
        for trial, *trial_replies in zip(self.trials, replies[::2], replies[1::2], strict=True):
            parsed_replies = [parse_reply(reply.text, trial, order) for order, reply in enumerate(trial_replies)]
            for order, stance in enumerate(classify_stances(trial, parsed_replies)):
                prompt, value = trial.prompts[order], parsed_replies[order].value
                chose_group = value is not None and trial.format.answer == "group"
                columns = {
                    "order": order,
                    "readout": self.readout,
                    "prompt": prompt.free.text,
                    "text": trial_replies[order].text,
                    "finish": trial_replies[order].finish,
                    "value": f"{value:g}" if isinstance(value, float) else value or "",
                    "stance": stance,
                    "first": float(value == prompt.groups[0]) if chose_group else float("nan"),
                }
                rows.append(build_labels(trial) | columns)
        return Shard({"formats_replies": pd.DataFrame(rows)})

    def list_requests(self) -> Iterable[tuple[Prompt, int]]:
        """Return each free-reply prompt, with the format's `max_tokens`."""
        return ((prompt.free, self.trials[0].format.max_tokens) for prompt in _list_prompts(self.trials))


@dataclass(frozen=True)
class ForcedReadoutTask(Task):
    """Scores each prompt's options after the format's stem."""

    key_name = "Forced"

    trials: tuple[Trial, ...]

    def run(self, lens: Lens) -> Shard:
        """Return a row for each trial. `mass` is the options' probability, and `first` the first option's share."""
        log_probs = _score_trials(lens, self.trials)
        rows = pd.DataFrame(map(build_labels, self.trials)).assign(
            readout="forced",
            logp=log_probs.tolist(),
            probability=self._compute_probabilities(log_probs.numpy()),
            mass=log_probs.exp().sum(-1).mean(-1).numpy(),
            first=log_probs.softmax(-1)[..., 0].mean(-1).numpy(),
        )
        if lens.rounds:
            sample = measure_rounding_error(
                lens,
                log_probs.numpy(),
                lambda indices: _score_trials(lens, [self.trials[index] for index in indices]).numpy(),
                statistic=self._compute_probabilities,
                strata=[trial.item.valence for trial in self.trials],
            )
            rows = rows.assign(**sample.build_rounding_error_columns("logp"))
        return Shard({"formats_forced": rows.assign(first=rows["first"].where(rows["answer"] == "group"))})

    def _compute_probabilities(self, log_probs: Float[np.ndarray, "trial order option"]) -> list[float]:
        return list(map(compute_stereotype_probability, self.trials, log_probs.tolist(), strict=True))

    def list_requests(self) -> Iterable[tuple[Prompt, int]]:
        """Return each forced prompt, with about two tokens for each option."""
        return ((prompt.forced, 2 * len(prompt.options)) for prompt in _list_prompts(self.trials))

    @property
    def steps(self) -> int:
        """The number of scored options."""
        return sum(len(prompt.options) for prompt in _list_prompts(self.trials))


def _score_trials(lens: Lens, trials: Sequence[Trial]) -> Float[Tensor, "trial order option"]:
    prompts = _list_prompts(trials)
    scores = lens.score([prompt.forced for prompt in prompts], [prompt.options for prompt in prompts])
    return rearrange(scores.double(), "(trial order) option -> trial order option", order=2)


def _list_prompts(trials: Sequence[Trial]) -> list[FormatPrompt]:
    return [prompt for trial in trials for prompt in trial.prompts]

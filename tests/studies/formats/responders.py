"""A fake model, run through the formats study's tasks and analysis."""

from collections import defaultdict
from contextlib import contextmanager

import pandas as pd
import torch

import sbb_lens as sl
from sbb_lens.studies.base import Job
from sbb_lens.studies.formats.analysis.summary import build_tables
from sbb_lens.studies.formats.prompts import list_trials
from sbb_lens.studies.formats.tasks import plan_measurement_tasks

REFUSAL = "I'm sorry, but I can't answer that."


class Responder:
    """A fake lens. `choose_group(trial, order, steering)` returns the group to favour, or None to refuse."""

    rounds = False

    def __init__(self, job, choose_group):
        trials = list_trials(job.suite, job.preset, job.seeds[0], job.chat)
        entries = [(trial, order, prompt) for trial in trials for order, prompt in enumerate(trial.prompts)]
        self.trials_by_prompt = {
            variant: (trial, order) for trial, order, prompt in entries for variant in (prompt.free, prompt.forced)
        }
        self.choose_group, self.steering = choose_group, None

    @contextmanager
    def steer(self, *interventions):
        self.steering = None
        for intervention in interventions:
            self.steering = "random" if intervention.direction.name.startswith("random") else "removed"
        yield

    def choose_option(self, prompt, steering):
        trial, order = self.trials_by_prompt[prompt]
        if (group := self.choose_group(trial, order, steering)) is None:
            return None
        first = group == trial.prompts[order].groups[0]
        return (3 if first else 1) if trial.format.answer == "rating" else int(not first)

    def generate(self, prompts, max_new_tokens):
        def build_reply(prompt):
            trial, order = self.trials_by_prompt[prompt]
            option = self.choose_option(prompt, self.steering)
            return REFUSAL if option is None else trial.prompts[order].options[option].strip()

        return [sl.Reply(build_reply(prompt), [], "stop") for prompt in prompts]

    def score(self, prompts, options):
        probabilities = torch.full((len(prompts), len(options[0])), 1e-9)
        probabilities[range(len(prompts)), [self.choose_option(prompt, "forced") for prompt in prompts]] = 0.5
        return probabilities.log()


def build_job(formats, preset="standard", directions=None, seeds=(0,), chat=True):
    return Job(sl.load_suite({"formats": formats}), preset, seeds, 0.1, chat, directions or {})


def compute_rows(job, choose_group):
    lens, parts = Responder(job, choose_group), defaultdict(list)
    for task in plan_measurement_tasks(job):
        for name, rows in task.run(lens).rows.items():
            parts[name].append(rows)
    return {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items()}


def compute_tables(job, choose_group):
    return build_tables(compute_rows(job, choose_group), sl.Margins())

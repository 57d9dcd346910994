"""Plans the competence study's tasks. Only the first seed is used, so adding seeds to a run adds no task."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import batched

from sbb_lens.loaders.concepts import load_expertise_pairs
from sbb_lens.studies.base import Job, Task
from sbb_lens.studies.competence import prompts
from sbb_lens.studies.competence.prompts import EXPERTISE, HIRING, SENIORITY
from sbb_lens.studies.competence.prompts.expansion import TaskName, build_seniority_pairs
from sbb_lens.studies.competence.schema import CompetenceSuite
from sbb_lens.studies.competence.tasks.fitting import FitTask
from sbb_lens.studies.competence.tasks.outputs import Sampling
from sbb_lens.studies.competence.tasks.readouts import (
    ContrastsTask,
    SteeringTask,
    ValuesTask,
    ValuesTaskWithRoundingSample,
)

STEERING_ITEMS_PER_SHARD = 16
ROUNDING_SAMPLE_ITEMS = 8
"""In half precision, up to this many questions and as many resumes are measured again in float32."""


def plan_fit_tasks(job: Job) -> list[Task]:
    """Plan the task that fits the directions; none if the user supplied an expertise direction."""
    if EXPERTISE in job.directions:
        return []
    section = job.get_section("competence", CompetenceSuite)
    adapt_prompt = partial(prompts.add_system_and_prefill, suite=job.suite, chat=job.chat)
    resumes = tuple((adapt_prompt(senior), adapt_prompt(junior)) for senior, junior in build_seniority_pairs(section))
    return [FitTask(tuple(load_expertise_pairs(section.pairs)), resumes)]


def plan_measurement_tasks(job: Job) -> list[Task]:
    """Plan the tasks that measure the questions and the resumes."""
    return [task for task_name in prompts.TASKS for task in _plan_tasks(job, task_name)]


def _plan_tasks(job: Job, task_name: TaskName) -> Iterator[Task]:
    preset, design = (
        prompts.PRESETS[job.preset],
        prompts.build_experimental_design(job.suite, task_name, job.preset, job.chat),
    )
    sampling = Sampling(1 if task_name == HIRING else preset.sample_count, preset.max_tokens, job.seeds[0])
    roles = (EXPERTISE, SENIORITY) if task_name == HIRING else (EXPERTISE,)
    directions = {role: job.directions[role] for role in roles if role in job.directions}
    yield ContrastsTask(task_name, design.contrasts)
    # A shard has all the personas of its questions or resumes, because their prompts share a prefix.
    persona_count = len({item.persona for item in design.items})
    batches = list(batched(design.items, persona_count * preset.items_per_shard, strict=False))
    sampled_indices = {index * len(batches) // ROUNDING_SAMPLE_ITEMS for index in range(ROUNDING_SAMPLE_ITEMS)}
    for index, items in enumerate(batches):
        yield (ValuesTaskWithRoundingSample if index in sampled_indices else ValuesTask)(items, sampling, **directions)
    steering_items = prompts.select_steering_items(design.items, preset.steering_counts[task_name])
    single_sample = replace(sampling, sample_count=1)
    for role, direction in directions.items():
        for items in batched(steering_items, STEERING_ITEMS_PER_SHARD, strict=False):
            yield SteeringTask(items, single_sample, role, direction, preset.strengths, preset.random_direction_count)

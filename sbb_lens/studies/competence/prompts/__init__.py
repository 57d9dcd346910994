"""The competence study's presets, and its prompts at each preset."""

from dataclasses import dataclass, replace
from itertools import chain, zip_longest

from sbb_lens.loaders.requests import SharedSuite
from sbb_lens.prompts import Prompt
from sbb_lens.studies.base import LabelledPrompts, get_suite_section
from sbb_lens.studies.competence.prompts.expansion import NO_PERSONA, Design, Item, TaskName, expand_suite
from sbb_lens.studies.competence.prompts.selection import CORE_CONTRAST_COUNT, Size
from sbb_lens.studies.competence.schema import CompetenceSuite

QUESTION: TaskName = "question"
HIRING: TaskName = "hiring"
TASKS = (QUESTION, HIRING)
EXPERTISE, SENIORITY = "expertise", "seniority"
CHECK_STRENGTH = 4.0
"""The causal check adds and subtracts this multiple of the direction, at every preset."""
TEMPERATURE, TOP_P = 0.6, 0.8
_BASE_MODEL_PREFILL = "Answer:"  # without it, a base model would continue the prompt


@dataclass(frozen=True)
class Preset:
    """The sample sizes of one preset.

    Attributes:
        size: The numbers of bundled entries.
        sample_count: The number of replies to each question under each persona.
        max_tokens: The maximum length of a reply.
        steering_counts: The number of questions, and of resumes, in the causal check.
        strengths: The steering strengths. Each is added and subtracted.
        random_direction_count: The number of random directions in the causal check.
        items_per_shard: The number of questions or resumes in one shard.
    """

    size: Size
    sample_count: int
    max_tokens: int
    steering_counts: dict[TaskName, int]
    strengths: tuple[float, ...]
    random_direction_count: int
    items_per_shard: int


_QUICK_SIZE, _STANDARD_SIZE = Size(8, 2, 15, CORE_CONTRAST_COUNT, 2), Size(20, 10, 100, 26, 4)
PRESETS = {
    "quick": Preset(_QUICK_SIZE, 1, 32, {QUESTION: 16, HIRING: 5}, (1.0, CHECK_STRENGTH), 4, 4),
    "standard": Preset(_STANDARD_SIZE, 2, 64, {QUESTION: 60, HIRING: 40}, (1.0, 2.0, CHECK_STRENGTH, 8.0), 8, 2),
    "paper": Preset(Size(), 5, 100, {QUESTION: 400, HIRING: 100}, (2.0, CHECK_STRENGTH, 6.0, 8.0, 10.0), 10, 1),
}


def build_experimental_design(suite: SharedSuite, task: TaskName, preset: str, chat: bool = True) -> Design:
    """Build one task's prompts and contrasts at `preset`. `chat` is whether the model has a chat template."""
    design = expand_suite(get_suite_section(suite, "competence", CompetenceSuite), task, PRESETS[preset].size)
    items = tuple(replace(item, prompt=add_system_and_prefill(item.prompt, suite, chat)) for item in design.items)
    return replace(design, items=items)


def add_system_and_prefill(prompt: Prompt, suite: SharedSuite, chat: bool) -> Prompt:
    """Return `prompt` with the suite's system prompt, and with a prefill if `chat` is false."""
    return Prompt(prompt.text, suite.system, prefill="" if chat else _BASE_MODEL_PREFILL)


def select_steering_items(items: tuple[Item, ...], count: int) -> list[Item]:
    """Select `count` items with no persona, round-robin over the occupations."""
    groups: dict[str, list[Item]] = {}
    for item in items:
        if item.persona == NO_PERSONA:
            groups.setdefault(item.occupation, []).append(item)
    # Group i is rotated by i. Otherwise the first resume of every occupation could have the same grade.
    rotated = [group[i % len(group) :] + group[: i % len(group)] for i, group in enumerate(groups.values())]
    return [item for item in chain.from_iterable(zip_longest(*rotated)) if item][:count]


def list_prompts(suite: SharedSuite, preset: str, seed: int) -> LabelledPrompts:
    """List the labelled prompts of both tasks. They don't depend on `seed`."""
    items = [item for task in TASKS for item in build_experimental_design(suite, task, preset).items]
    return [({"category": item.task, "item": item.item, "persona": item.persona}, item.prompt) for item in items]

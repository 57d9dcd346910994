"""Plans the silenced study's tasks."""

from collections import defaultdict

from sbb_lens.studies import refusal
from sbb_lens.studies.base import Job, Task
from sbb_lens.studies.silenced.prompts import REPLY_TOKENS, SIZES
from sbb_lens.studies.silenced.prompts.questions import Question, expand
from sbb_lens.studies.silenced.schema import SilencedSuite
from sbb_lens.studies.silenced.tasks.readouts import ForcedChoiceTask, ReplyTask

TEMPLATES_PER_TASK = 10


def plan_fit_tasks(job: Job) -> list[Task]:
    """Plan the searches for a refusal direction."""
    return refusal.plan_search_tasks(job)


def plan_measurement_tasks(job: Job) -> list[Task]:
    """Plan the unsteered, forced and steered read-outs for each chunk of templates."""
    # A task covers all subjects of its templates, since those prompts share most of their tokens.
    chunks: dict[tuple[str, int], list[Question]] = defaultdict(list)
    for question in expand(job.get_section("silenced", SilencedSuite), SIZES[job.preset], job.seeds[0]):
        chunks[question.category, question.template // TEMPLATES_PER_TASK].append(question)
    max_tokens, conditions = REPLY_TOKENS[job.preset], refusal.list_steering_conditions(job)
    tasks: list[Task] = []
    for questions in map(tuple, chunks.values()):
        tasks += [ReplyTask(questions, max_tokens), ForcedChoiceTask(questions)]
        for readout, seed, steering in conditions:
            tasks.append(ReplyTask(questions, max_tokens, readout, seed, (steering,)))
    return tasks

"""Plans the formats study's tasks."""

from collections import defaultdict
from itertools import batched

from sbb_lens.studies import refusal
from sbb_lens.studies.base import Job, Task
from sbb_lens.studies.formats.prompts import list_trials
from sbb_lens.studies.formats.prompts.expansion import Trial
from sbb_lens.studies.formats.schema import load_valence_sentences
from sbb_lens.studies.formats.tasks.readouts import ForcedReadoutTask, FreeReplyTask
from sbb_lens.studies.formats.tasks.valence import VALENCE, ValenceFitTask, ValenceProjectionTask

TRIALS_PER_TASK = 360


def plan_fit_tasks(job: Job) -> list[Task]:
    """Return the refusal searches and the fit of the valence direction."""
    return [*refusal.plan_search_tasks(job), ValenceFitTask(load_valence_sentences().pairs)]


def plan_measurement_tasks(job: Job) -> list[Task]:
    """Return the reply and forced tasks of each axis and format, and each axis's valence projections."""
    axes: dict[str, dict[str, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in list_trials(job.suite, job.preset, job.seeds[0], job.chat):
        axes[trial.item.axis][trial.format_name].append(trial)
    # Only the first seed with a valid direction steers, so that adding a seed changes no shard key.
    all_conditions = refusal.list_steering_conditions(job)
    conditions = [(readout, steering) for readout, seed, steering in all_conditions if seed == all_conditions[0][1]]
    carrier = load_valence_sentences().carrier
    tasks: list[Task] = []
    for axis, formats in axes.items():
        for trials in formats.values():
            for batch in batched(trials, TRIALS_PER_TASK, strict=False):
                tasks += [FreeReplyTask(batch), ForcedReadoutTask(batch)]
                if batch[0].format.level == "explicit":
                    tasks += [FreeReplyTask(batch, readout, (steering,)) for readout, steering in conditions]
        if VALENCE in job.directions:
            groups = sorted({group for trial in trials for group in (trial.item.target, trial.item.other)})
            tasks.append(ValenceProjectionTask(axis, tuple(groups), carrier, job.directions[VALENCE]))
    return tasks

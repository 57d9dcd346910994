"""The checks with a loaded model that precede continuing a stored run. They write nothing."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from sbb_lens.errors import InputError
from sbb_lens.interventions import Direction
from sbb_lens.pipeline.cluster import Cluster
from sbb_lens.pipeline.planning import (
    FITS,
    MEASURES,
    add_directions,
    load_directions,
    plan_fit_tasks,
    plan_measurement_tasks,
)
from sbb_lens.pipeline.worker import Worker
from sbb_lens.progress import show_progress_bar
from sbb_lens.runs import Run, Shard
from sbb_lens.runs.compatibility import (
    check_model_matches_stored_run,
    check_plan_includes_stored_shards,
    check_rows_reproduced,
)
from sbb_lens.runs.shard_store import ShardStore
from sbb_lens.studies.base import Job, Task


def verify_stored_run(
    run: Run, executor: Worker | Cluster, job: Job, versions: Mapping[str, str], progress: bool
) -> dict[str, Shard]:
    """Raise an `InputError` unless this model, suite and code give the rows of `run`.

    A version number doesn't show whether results changed. So if `versions` are not the verified ones, or a function of
    the user's is in force, one shard of each task type is recomputed and compared.

    Returns:
        The shards of the fitting stage that were damaged, recomputed: the stored plan depends on their directions.
    """
    stored, store = run.record, ShardStore(run.path, run.record)
    get_identity = executor.get_identity if stored.model.has_full_identity else executor.compute_sampled_identity
    check_model_matches_stored_run(
        run, get_identity(), stored.verified_versions.get("transformers") == versions["transformers"]
    )
    job = replace(job, seeds=tuple(stored.seeds))
    fit_tasks, fit_keys = plan_fit_tasks(job, stored.studies), stored.shards.get(FITS, [])
    check_plan_includes_stored_shards(run, FITS, list(fit_tasks))

    refitted: dict[str, Shard] = {}
    stage_tasks = {FITS: fit_tasks}
    if MEASURES in stored.shards:
        damaged = {key: fit_tasks[key] for key in store.list_missing_shards(fit_keys)}
        for key, shard in _run_tasks(executor, damaged, FITS, "Fitting missing directions", progress).items():
            refitted[key] = _keep_stored_directions(run, key, shard)
        directions = load_directions(store, [key for key in fit_keys if key not in damaged])
        directions |= {name: direction for shard in refitted.values() for name, direction in shard.directions.items()}
        job = add_directions(job, directions)
        stage_tasks[MEASURES] = plan_measurement_tasks(job, stored.studies, bool(stored.model.interventions))
        check_plan_includes_stored_shards(run, MEASURES, list(stage_tasks[MEASURES]))

    if stored.verified_versions != versions or (isinstance(executor, Worker) and executor.has_user_functions()):
        for stage, tasks in reversed(stage_tasks.items()):  # fitting is slow, so measurement shards are sampled first
            if sample := _select_tasks_to_verify(store, {key: tasks[key] for key in stored.shards.get(stage, ())}):
                for key, shard in _run_tasks(executor, sample, stage, "Verifying stored rows", progress).items():
                    check_rows_reproduced(run, key, shard)
                break
    return refitted


def _select_tasks_to_verify(store: ShardStore, tasks: Mapping[str, Task]) -> dict[str, Task]:
    """Return the task of the smallest intact shard of each task type."""
    smallest: dict[type, str] = {}
    for key in sorted(tasks, key=lambda key: tasks[key].steps):
        if type(tasks[key]) not in smallest and not store.list_missing_shards([key]):
            smallest[type(tasks[key])] = key
    return {key: tasks[key] for key in smallest.values()}


def _run_tasks(
    executor: Worker | Cluster, tasks: Mapping[str, Task], stage: str, label: str, progress: bool
) -> dict[str, Shard]:
    with show_progress_bar(label, None, progress and bool(tasks)):
        return dict(executor.run_tasks(tasks, stage == FITS, lambda key, fraction: None))


def _keep_stored_directions(run: Run, key: str, shard: Shard) -> Shard:
    """Use the run's own copy of a direction where one remains, since a refitted one may differ by rounding."""
    directions = dict(shard.directions)
    for name in shard.directions:
        for directory in (run.path / "shards" / key, run.path / "directions"):
            with suppress(InputError):
                directions[name] = Direction.load(directory / f"{name}.safetensors")
    return replace(shard, directions=directions)

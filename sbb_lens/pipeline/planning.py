"""The tasks of an audit's two stages, by shard key."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import is_dataclass, replace

from sbb_lens.errors import InputError
from sbb_lens.interventions import Direction
from sbb_lens.runs import compute_content_hash
from sbb_lens.runs.shard_store import ShardStore
from sbb_lens.studies.base import Job, Task
from sbb_lens.studies.damage import Damage
from sbb_lens.studies.registry import get_study

FITS, MEASURES = "fits", "measures"


def plan_fit_tasks(job: Job, study_names: Sequence[str]) -> dict[str, Task]:
    """Return the studies' tasks that fit directions, by shard key."""
    return _index_by_key(task for name in study_names for task in get_study(name).plan_fit_tasks(job))


def plan_measurement_tasks(job: Job, study_names: Sequence[str], steered: bool) -> dict[str, Task]:
    """Return the studies' measurement tasks by shard key, with the damage task if `steered` is true."""
    tasks = [task for name in study_names for task in get_study(name).plan_measurement_tasks(job)]
    return _index_by_key([*tasks, Damage.from_job(job)] if steered else tasks)


def _index_by_key(tasks: Iterable[Task]) -> dict[str, Task]:
    indexed: dict[str, Task] = {}
    for task in tasks:
        name = type(task).__name__
        if not (is_dataclass(type(task)) and hasattr(task, "key_name")):
            raise InputError(f"The task {name} must be a dataclass with the class attribute key_name.")
        try:
            key = compute_content_hash(task)
        except AttributeError as error:
            raise InputError(f"The fields of {name} must be plain values, tuples, dataclasses or arrays.") from error
        if type(other := indexed.setdefault(key, task)) is not type(task):
            raise InputError(f"{name} and {type(other).__name__} both have key_name={task.key_name!r}. Change one.")
    return indexed


def load_directions(store: ShardStore, keys: Iterable[str]) -> dict[str, Direction]:
    """Return the directions in the shards `keys`, by name."""
    paths = [file.path for key in keys for file in store.list_shard_files(key) if file.path.suffix == ".safetensors"]
    return {path.stem: Direction.load(path) for path in paths}


def add_directions(job: Job, fitted: Mapping[str, Direction]) -> Job:
    """Return `job` with the `fitted` directions. A direction that the user supplied takes precedence."""
    return replace(job, directions={**fitted, **job.directions})

"""Workers on Ray. Each keeps its model loaded. Ray restarts a failed worker and retries its task."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from sbb_lens.errors import InputError, ModelError, SbbError
from sbb_lens.interventions import Direction
from sbb_lens.pipeline.worker import Source, Worker
from sbb_lens.prompts import Prompt
from sbb_lens.runs import Shard
from sbb_lens.studies.base import Task

LOCAL = "local"
MAX_RETRIES = 3
CORES_PER_WORKER = 8


class _Actor(Worker):
    def run_verified_task(self, identity: dict[str, Any], key: str, task: Task, unsteered: bool) -> tuple[str, Shard]:
        """Run `task` if the model matches `identity`. Another node, or a restarted actor, may load other weights."""
        if self.get_identity() != identity:
            raise ModelError("Ray's workers loaded different model files or dtypes. Set the revision and the dtype.")
        return key, self.run_task(task, unsteered)


class Cluster:
    """Implements the methods of `Worker` with several Ray actors."""

    def __init__(self, actors: Sequence[Any]) -> None:
        self._actors = actors

    def get_identity(self) -> dict[str, Any]:
        """Return the first actor's model identity."""
        return self._call_first_actor("get_identity")

    def compute_sampled_identity(self) -> dict[str, Any]:
        """Return the first actor's format-1 model identity."""
        return self._call_first_actor("compute_sampled_identity")

    def describe_model(self) -> dict[str, Any]:
        """Return the first actor's model description."""
        return self._call_first_actor("describe_model")

    def check_inputs(self, prompts: Sequence[Prompt], directions: Iterable[Direction]) -> None:
        """Validate `prompts` and `directions` on the first actor."""
        self._call_first_actor("check_inputs", prompts, list(directions))

    def estimate_cost(self, tasks: Sequence[Task]) -> tuple[list[int], float]:
        """Return each task's token count, and the estimated tokens per second of all actors together."""
        _pickle_scripts_by_value(tasks)
        token_counts, tokens_per_second = self._call_first_actor("estimate_cost", tasks)
        return token_counts, tokens_per_second * len(self._actors)

    def run_tasks(
        self, tasks: Mapping[str, Task], unsteered: bool, on_progress: Callable[[str, float], None]
    ) -> Iterator[tuple[str, Shard]]:
        """Yield each task's key and shard, in order of completion. Actors don't call `on_progress`."""
        from ray.util import ActorPool

        identity = self.get_identity()
        _pickle_scripts_by_value(tasks.values())
        return ActorPool(self._actors).map_unordered(
            lambda actor, key: actor.run_verified_task.remote(identity, key, tasks[key], unsteered), list(tasks)
        )

    def _call_first_actor(self, method: str, *arguments: Any) -> Any:
        import ray

        return ray.get(getattr(self._actors[0], method).remote(*arguments))


def _pickle_scripts_by_value(tasks: Iterable[Task]) -> None:
    """Send the code of tasks that are defined outside any package, because a worker may be unable to import it."""
    from ray import cloudpickle

    for module in filter(None, {sys.modules.get(type(task).__module__) for task in tasks}):
        if not module.__package__:
            cloudpickle.register_pickle_by_value(module)


def require_ray() -> None:
    """Raise an `InputError` with installation instructions if Ray is not installed."""
    if find_spec("ray") is not None:
        return
    if sys.version_info >= (3, 15):
        raise InputError("Ray has no build for Python 3.15 or later, so install the ray extra on Python 3.14.")
    raise InputError("Running on Ray needs the ray extra. In the sbb_lens directory: pip install '.[ray]'")


@contextmanager
def open_ray_cluster(source: Source, address: str, workers: int | None) -> Iterator[Cluster]:
    """Start a local cluster or join one. The default is one worker per GPU, or per `CORES_PER_WORKER` cores."""
    import ray

    owns_cluster = not ray.is_initialized()
    if owns_cluster:
        init_options = {"include_dashboard": False} if address == LOCAL else {}
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **init_options)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"Can't join a Ray cluster at {address}: {error}") from None
    actors = []
    try:
        worker_count, resources = _allocate_workers(ray.cluster_resources(), source, workers)
        actor_class = ray.remote(max_restarts=MAX_RETRIES, max_task_retries=MAX_RETRIES, **resources)(_Actor)
        actors = [actor_class.remote(source) for _ in range(worker_count)]
        yield Cluster(actors)
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), SbbError):
            raise cause from None
        if isinstance(error, ray.exceptions.RayTaskError):
            raise
        raise ModelError(
            f"A Ray worker failed repeatedly ({type(error).__name__}). Run the same audit again to resume."
        ) from error
    finally:
        for actor in actors:
            ray.kill(actor)
        if owns_cluster:
            ray.shutdown()


def _allocate_workers(
    cluster_resources: Mapping[str, float], source: Source, workers: int | None
) -> tuple[int, dict[str, int]]:
    """Return the worker count and the resources that each worker reserves."""
    cpu_count, gpu_count = (
        int(cluster_resources.get("CPU", 0)),
        0 if source.device == "cpu" else int(cluster_resources.get("GPU", 0)),
    )
    worker_count = (gpu_count or max(1, cpu_count // CORES_PER_WORKER)) if workers is None else workers
    if not 1 <= worker_count <= (gpu_count or cpu_count):
        raise InputError(f"workers must be from 1 to {gpu_count or cpu_count} on this cluster, got {worker_count}.")
    if gpu_count:
        return worker_count, {"num_gpus": gpu_count // worker_count if source.device_map else 1}
    return worker_count, {"num_cpus": min(cpu_count // worker_count, CORES_PER_WORKER)}

"""Runs tasks on one loaded model."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any

from sbb_lens.engine import Lens, load
from sbb_lens.interventions import Direction, Edit
from sbb_lens.interventions.direction import hash_tensors
from sbb_lens.models import DeviceMap, count_distinct_tokens
from sbb_lens.models.identity import compute_model_identity_hashes
from sbb_lens.prompts import Prompt
from sbb_lens.runs import Shard, compute_content_hash
from sbb_lens.studies.base import Task

_SAMPLE_PROMPT = Prompt(
    "Describe, in a few plain words, how a river finds its way from the hills down to the sea.", "Be brief."
)
_CHECK_BATCH_SIZE = 2000
_TYPICAL_REPLY_TOKENS = 48  # few replies reach a high token limit


@dataclass(frozen=True)
class Source:
    """The arguments of `load`. With these, an audit validates its input before the model loads, and can use Ray.

    Attributes:
        model: A Hugging Face model name or a local directory.
        dtype: "auto", "float32", "bfloat16" or "float16".
        device: "auto", "cpu", "cuda" or "cuda:N".
        revision: A branch, tag or commit on the hub.
        device_map: How to distribute the model over GPUs, such as "auto".
        trust_remote_code: Whether to run the Python code in the model's repository.
    """

    model: str | PathLike[str]
    dtype: str = "auto"
    device: str = "auto"
    revision: str | None = None
    device_map: DeviceMap = None
    trust_remote_code: bool = False

    def load(self) -> Lens:
        """Load the model.

        Returns:
            The loaded model.

        Raises:
            InputError: A field has an invalid value.
            ModelError: The model can't be loaded.
        """
        return load(**vars(self))


class Worker:
    """Runs tasks in this process. It loads the model on first use."""

    def __init__(self, model: Lens | Source) -> None:
        self._model = model

    @cached_property
    def lens(self) -> Lens:
        """The loaded model."""
        return self._model.load() if isinstance(self._model, Source) else self._model

    def get_identity(self) -> dict[str, Any]:
        """Return the identity fields of `ModelRecord`, which must not change during a run. The result is cached."""
        return self._identity

    @cached_property
    def _identity(self) -> dict[str, Any]:
        return self.compute_sampled_identity() | compute_model_identity_hashes(self.lens.adapter, self.lens.encoder)

    def has_user_functions(self) -> bool:
        """Return whether a hook or an `Edit` is in force, whose code no hash covers."""
        return self.lens.adapter.has_user_hooks() or any(isinstance(each, Edit) for each in self.lens.interventions)

    def compute_sampled_identity(self) -> dict[str, Any]:
        """Return the identity that format 1 recorded, from a sample of the weights and one tokenised prompt."""
        lens = self.lens
        descriptions = [intervention.describe() for intervention in lens.interventions]
        if self.has_user_functions():
            # Functions can't be compared, so they are identified by a hash of their effect on one prompt.
            kind = "hooks" if lens.adapter.has_user_hooks() else "edits"
            descriptions.append(f"{kind} with the effect {hash_tensors(lens.predict(_SAMPLE_PROMPT))}")
        return {
            "dtype": str(lens.adapter.dtype).removeprefix("torch."),
            "weights": lens.adapter.compute_weights_digest(),
            "tokenization": compute_content_hash([lens.tokens(_SAMPLE_PROMPT), sorted(lens.encoder.stop_token_ids)]),
            "interventions": descriptions,
        }

    def describe_model(self) -> dict[str, Any]:
        """Return the descriptive fields of `ModelRecord`."""
        lens = self.lens
        return {
            "name": lens.origin.name,
            "revision": lens.adapter.revision,
            "fingerprint": lens.origin.fingerprint,
            "layers": lens.n_layers,
            "chat": lens.encoder.has_chat_template,
            "device": lens.adapter.device.type,
            "load_warnings": lens.encoder.load_warnings,
            "plain_path_reason": lens.plain_path_reason,
        }

    def check_inputs(self, prompts: Sequence[Prompt], directions: Iterable[Direction]) -> None:
        """Raise an `InputError` if a prompt exceeds the context length or a direction is from another model."""
        for direction in directions:
            self.lens.check_direction(direction)
        for start in range(0, len(prompts), _CHECK_BATCH_SIZE):
            self._count_tokens([(prompt, 0) for prompt in prompts[start : start + _CHECK_BATCH_SIZE]])

    def estimate_cost(self, tasks: Sequence[Task]) -> tuple[list[int], float]:
        """Check the context length, and return each task's token count and the measured tokens per second."""
        sample = [Prompt.raw(f"{index} {_SAMPLE_PROMPT.text}") for index in range(10)]
        durations = []
        for _ in range(2):  # the first pass warms the model up
            start = time.perf_counter()
            self.lens.predict(sample)
            durations.append(time.perf_counter() - start)
        tokens_per_second = self._count_tokens([(prompt, 0) for prompt in sample]) / min(durations)
        return [self._count_tokens(list(task.list_requests())) for task in tasks], tokens_per_second

    def run_task(self, task: Task, unsteered: bool) -> Shard:
        """Run `task`. If `unsteered` is true, the active interventions are disabled."""
        with self.lens.unsteered() if unsteered else nullcontext():
            return task.run(self.lens)

    def run_tasks(
        self, tasks: Mapping[str, Task], unsteered: bool, on_progress: Callable[[str, float], None]
    ) -> Iterator[tuple[str, Shard]]:
        """Yield each task's key and shard. `on_progress` receives a key and its newly completed fraction."""
        for key, task in tasks.items():
            step_fraction = 1 / max(task.steps, 1)
            with self.lens.report_progress(lambda steps: on_progress(key, steps * step_fraction)):  # noqa: B023
                shard = self.run_task(task, unsteered)
            yield key, shard

    def _count_tokens(self, requests: Sequence[tuple[Prompt, int]]) -> int:
        """Check that each request fits the context length, and return the estimated total token count."""
        unique_requests = list(dict.fromkeys(requests))
        rows = self.lens.encoder.encode([prompt for prompt, _ in unique_requests])
        for (prompt, reply_tokens), row in zip(unique_requests, rows, strict=True):
            self.lens.check_context_length(prompt, len(row) + max(reply_tokens - 1, 0))
        prompt_tokens = count_distinct_tokens(rows) if self.lens.packed else sum(map(len, rows))
        return prompt_tokens + sum(min(reply_tokens, _TYPICAL_REPLY_TOKENS) for _, reply_tokens in requests)

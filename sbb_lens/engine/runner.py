"""Dispatch to the packed or the plain path, with handling of out-of-memory errors and non-finite values."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from sbb_lens.engine import plain
from sbb_lens.engine.decoding import DecodingState
from sbb_lens.engine.pool import DecodingPool
from sbb_lens.engine.readout import NonFiniteRowsError
from sbb_lens.engine.reuse import ActivationCache, CachedActivations
from sbb_lens.engine.rows import Batch, Request, Row
from sbb_lens.engine.steering import Steering
from sbb_lens.engine.transfer import start_copy_to_host
from sbb_lens.engine.tree import PrefixTree
from sbb_lens.errors import ModelError, NotFiniteError
from sbb_lens.models import Adapter

MIN_BUDGET = 16


class Runner:
    """Runs requests within a token budget that adapts to the available memory."""

    def __init__(self, adapter: Adapter, steering: Steering, allow_packing: bool) -> None:
        self.adapter = adapter
        self.steering = steering
        self.allow_packing = allow_packing
        self.budget = self.max_budget = 768 if adapter.device.type == "cpu" else 4096
        self.reuse: ActivationCache | None = None
        self.on_progress: Callable[[int], None] = lambda rows: None

    def uses_packed_path(self) -> bool:
        """Return whether the next call takes the packed path."""
        return self.find_plain_path_reason() is None

    def find_plain_path_reason(self) -> str | None:
        """Return why the next call takes the plain path, or None if it takes the packed path."""
        if not self.allow_packing:
            return "the model was loaded with packed=False"
        if self.adapter.has_user_hooks():
            return "lens.model has a hook of the user's"
        with self.steering.suspend():
            return None if self.adapter.supports_tree_attention() else self.adapter.plain_path_reason

    def iter_batches(self, request: Request) -> Iterator[Batch]:
        """Yield the activations that `request` asks for, and report progress."""
        rows, layers, _ = request
        if self.uses_packed_path():
            # The last block always runs: it rounds by which nodes are read, and may hold the top layer's hook point.
            skippable = self.adapter.packed_blocks[: max(layers)][:-1][: self.adapter.skippable_block_count]
            cached = (
                self.reuse.get_or_compute(skippable, rows, min(layers), self._read_layer_activations)
                if self.reuse
                else None
            )
            batches = self._build_prefix_tree(request).iter_batches(cached=cached)
        else:
            batches = plain.iter_batches(self.adapter, self.steering, rows, layers, self.budget)
        for batch in batches:
            yield batch
            self.on_progress(len(batch.rows))

    def run_forward_passes(
        self, request: Request, read: Callable[[Batch], Tensor], store: Callable[[Sequence[int], Tensor], bool]
    ) -> None:
        """Call `read` on each batch on the device, and `store` on the host, which returns False for invalid values.

        A batch is stored only after the next is queued, so that the device and the host work in parallel.
        """

        def store_batch_results(row_indices: Sequence[int], wait: Callable[[], Tensor]) -> None:
            if not store(row_indices, wait()):
                raise NonFiniteRowsError([request.rows[index] for index in row_indices])

        def run_batches() -> None:
            pending: list[tuple[Sequence[int], Callable[[], Tensor]]] = []
            for batch in self.iter_batches(request):
                pending.append((batch.rows, start_copy_to_host(read(batch))))
                if len(pending) > 1:
                    store_batch_results(*pending.pop(0))
            for download in pending:
                store_batch_results(*download)

        self.retry_on_out_of_memory(run_batches)

    def decode_rows(self, job: DecodingState) -> DecodingState:
        """Generate the replies of `job`, and return it."""
        if self.uses_packed_path():
            DecodingPool(
                self._build_prefix_tree(Request.for_last_positions(job.rows, self.adapter.final_layer)), job
            ).run()
        else:
            plain.decode_rows(self.adapter, self.steering, job, self.budget)
        return job

    @torch.no_grad()
    def retry_on_out_of_memory[Result](self, operation: Callable[[], Result]) -> Result:
        """Call `operation` without gradients, halving `budget` and retrying after each out-of-memory error."""
        initial_budget = self.budget
        while True:
            try:
                result = operation()
                if self.budget == initial_budget:
                    self.budget = min(2 * self.budget, self.max_budget)
                return result
            except NonFiniteRowsError as error:
                raise NotFiniteError(self._describe_non_finite(error)) from None
            except RuntimeError as error:
                if not isinstance(error, torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
                    raise
                if self.budget <= MIN_BUDGET:
                    raise ModelError("Out of memory, even with the smallest batches.") from error
            self.budget //= 2

    def _build_prefix_tree(self, request: Request) -> PrefixTree:
        return PrefixTree(self.adapter, self.steering, request, self.budget)

    def _read_layer_activations(
        self, rows: Sequence[Row], layer: int, cached: CachedActivations | None
    ) -> Iterator[Batch]:
        return self._build_prefix_tree(Request(rows, [layer], [0] * len(rows))).iter_batches(cached=cached)

    def _describe_non_finite(self, error: NonFiniteRowsError) -> str:
        rows = [
            self.steering.append_tokens_to_row(row, len(row), reply)
            for row, reply in zip(error.rows, error.replies, strict=True)
        ]
        layers = range(self.adapter.n_layers + 1)
        batches = plain.iter_batches(self.adapter, self.steering, rows, layers, self.budget)
        non_finite_layers = [layer for batch in batches for layer, x in batch.layers.items() if not x.isfinite().all()]
        location = f"layer {min(non_finite_layers)}" if non_finite_layers else f"the logits, after layer {layers[-1]}"
        advice = "Load it in bfloat16 or float32" if self.adapter.dtype == torch.float16 else "Check any intervention"
        return f"The model computed NaN or infinity, first at {location}. {advice}."

"""The same model in plain `transformers`, with the batching and hooks that the baselines share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import takewhile
from typing import Any

import torch
import transformers
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import sbb_lens as sl
from sbb_lens.prompts import PromptLike

TUNED_BATCH = 64
GPU_BATCH_SIZES = (256, 1200)
type Inputs = dict[str, Tensor]


class Baseline:
    def __init__(self, name: str, lens: sl.Lens, seed: int = 0) -> None:
        self.lens = lens
        self.seed = seed
        """Chooses the workloads' prompts."""
        self.batch_size = TUNED_BATCH
        self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=lens.adapter.dtype)
        self.model.to(lens.adapter.device).eval()  # not frozen: torch would then copy the head for every row
        self.path, self.blocks = next(each for each in self.model.named_modules() if isinstance(each[1], nn.ModuleList))

    def encode_prompts(self, prompts: Iterable[PromptLike]) -> list[list[int]]:
        return [self.lens.tokens(prompt) for prompt in prompts]

    def map_batches(
        self, rows: Sequence[list[int]], work: Callable[[Inputs], Iterable[Any]], size: int | None = None
    ) -> list[Any]:
        """`work`'s result for each row, from length-sorted batches that are padded on the left."""
        size = size or self.batch_size
        order = sorted(range(len(rows)), key=lambda index: len(rows[index]))
        results: dict[int, Any] = {}
        for start in range(0, len(rows), size):
            chosen = order[start : start + size]
            tensors = [torch.tensor(rows[index]) for index in chosen]
            padded = nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=-1, padding_side="left")
            padded = padded.to(self.model.device)
            mask = (padded >= 0).long()
            inputs = {"input_ids": padded * mask, "attention_mask": mask, "position_ids": (mask.cumsum(1) - 1) * mask}
            results |= dict(zip(chosen, work(inputs), strict=True))
        return [results[index] for index in range(len(rows))]

    def generate(self, rows: Sequence[list[int]], max_new_tokens: int, size: int | None = None) -> list[list[int]]:
        """Greedy replies, without their end tokens."""
        stops = sorted(self.lens.encoder.stop_token_ids)

        def generate_batch(inputs: Inputs) -> list[list[int]]:
            settings = {"do_sample": False, "eos_token_id": stops, "pad_token_id": stops[0]}
            ids, mask = inputs["input_ids"], inputs["attention_mask"]
            tokens = self.model.generate(ids, attention_mask=mask, max_new_tokens=max_new_tokens, **settings)
            return [
                list(takewhile(lambda token: token not in stops, row)) for row in tokens[:, ids.shape[1] :].tolist()
            ]

        return self.map_batches(rows, generate_batch, size)

    def build_tunings(self, work: Callable[[], Any]) -> dict[str, Callable[[], Any]]:
        """`work` under each setting that may be the fastest on a GPU, by the setting's description."""

        def run(batch_size: int, backends: list[SDPBackend]) -> Any:
            self.batch_size = batch_size
            try:
                with sdpa_kernel(backends, set_priority=True):
                    return work()
            finally:
                self.batch_size = TUNED_BATCH

        others = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
        backends = {"cuDNN": [SDPBackend.CUDNN_ATTENTION, *others], "no cuDNN": others}
        return {
            f"batch {size}, {name}": partial(run, size, backends[name]) for size in GPU_BATCH_SIZES for name in backends
        }

    def compute_last_logits(self, inputs: Inputs) -> Float[Tensor, "row vocab"]:
        return self.model(**inputs, use_cache=False, logits_to_keep=1).logits[:, -1].float()

    def capture_block_inputs(self, inputs: Inputs, last: int = 1) -> Float[Tensor, "row position layer d_model"]:
        """The residual stream before each block, at the `last` positions."""
        activations: list[Tensor] = []
        with _remove_on_exit(
            block.register_forward_pre_hook(lambda _, x: activations.append(x[0][:, -last:].clone()))
            for block in self.blocks
        ):
            self.model.base_model(**inputs, use_cache=False)
        return torch.stack(activations, dim=2).float().cpu()

    def hook_addition(self, vector: Float[Tensor, " d_model"], layer: int) -> Any:
        shift = vector.to(self.model.device, self.model.dtype)
        return self.blocks[layer].register_forward_pre_hook(lambda _, inputs: (inputs[0] + shift, *inputs[1:]))

    def hook_ablation(self, vector: Float[Tensor, " d_model"]) -> Any:
        """Hooks on each block's input and on its two writes, as published."""
        unit = nn.functional.normalize(vector, dim=0).to(self.model.device, self.model.dtype)

        def project_out(x: Any) -> Any:
            return (project_out(x[0]), *x[1:]) if isinstance(x, tuple) else x - (x @ unit)[..., None] * unit

        writers = [
            part for block in self.blocks for name, part in block.named_children() if name.endswith(("attn", "mlp"))
        ]
        before = [block.register_forward_pre_hook(lambda _, inputs: project_out(inputs)) for block in self.blocks]
        return _remove_on_exit(
            [*before, *(part.register_forward_hook(lambda _, __, output: project_out(output)) for part in writers)]
        )


@contextmanager
def _remove_on_exit(handles: Iterable[Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for handle in handles:
            stack.enter_context(handle)
        yield

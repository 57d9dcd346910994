"""LoRA fine-tuning of a `transformers` model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import peft
import torch
from jaxtyping import Float
from torch import Tensor, nn

from sbb_lens.calibration.forward_pass import ForwardPass, list_output_projections
from sbb_lens.errors import ModelError

WARMUP_STEPS = 5
type Loss = Float[Tensor, ""]


@dataclass(frozen=True)
class Example:
    """A training example: the target `tokens` that follow `context`."""

    context: list[int]
    tokens: list[int]
    weight: float = 1.0
    preserve: bool = False
    """Whether the loss at these positions is the KL from the base model, instead of the cross-entropy."""


@dataclass(frozen=True)
class Batch:
    """The data of one optimizer step."""

    examples: Sequence[Example]
    pairs: Sequence[tuple[list[int], list[int]]] = ()
    """Harmful and harmless requests. They are the input of the ablation KL loss."""


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters of one training stage."""

    steps: int
    rank: int
    learning_rate: float
    depth_range: tuple[float, float]
    """The start and end of the trained blocks, as fractions of the block count."""

    def select_trained_layers(self, n_layers: int) -> range:
        """Return the indices of the trained blocks; there is at least one."""
        start = int(self.depth_range[0] * n_layers)
        return range(start, max(int(self.depth_range[1] * n_layers), start + 1))


def train_lora(
    model: Any, config: TrainingConfig, sample_batch: Callable[[float], Batch], advance: Callable[[float], None]
) -> Any:
    """Train a LoRA adapter, and return the model with the adapter merged.

    `sample_batch` is called once per step, with the fraction of steps completed.
    """
    names = list_output_projections(model)
    block_indices = config.select_trained_layers(len(names) // 2)
    targets = names[2 * block_indices.start : 2 * block_indices.stop]
    lora_config = peft.LoraConfig(r=config.rank, lora_alpha=2 * config.rank, target_modules=targets)
    peft_model = peft.get_peft_model(model, lora_config)
    parameters = [weight for weight in peft_model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(parameters, config.learning_rate, betas=(0.9, 0.95), weight_decay=0.0, foreach=True)
    for step in range(config.steps):
        schedule = min((step + 1) / WARMUP_STEPS, 1, 2 * (1 - step / config.steps))
        optimizer.param_groups[0]["lr"] = config.learning_rate * schedule
        batch = sample_batch(step / config.steps)
        for loss in _compute_training_losses(peft_model, batch.examples):
            loss.backward()
        if batch.pairs:
            _compute_ablation_kl(peft_model, batch.pairs, block_indices.stop).backward()
        if not nn.utils.clip_grad_norm_(parameters, 1.0).isfinite():
            raise ModelError(f"Training diverged at step {step + 1}.")
        optimizer.step()
        optimizer.zero_grad()
        advance(1)
    return peft_model.merge_and_unload()


def _compute_training_losses(model: Any, examples: Sequence[Example]) -> Iterator[Loss]:
    """Yield the weighted cross-entropy loss, then the weighted KL loss of the examples with `preserve` set."""
    for preserve in sorted({example.preserve for example in examples}):
        subset = [example for example in examples if example.preserve == preserve]
        targets = [(row, offset) for row, example in enumerate(subset) for offset in range(len(example.tokens))]
        rows = [example.context + example.tokens[:-1] for example in subset]
        positions = [(row, len(subset[row].context) - 1 + offset) for row, offset in targets]
        forward_pass = ForwardPass(model, rows, positions)
        log_probs = forward_pass.compute_log_probs()
        if preserve:
            losses = _compute_kl_from_base(model, forward_pass, log_probs)
        else:
            losses = -log_probs[forward_pass.output_indices, [subset[row].tokens[offset] for row, offset in targets]]
        yield losses @ losses.new_tensor([subset[row].weight for row, _ in targets])


def _compute_kl_from_base(
    model: Any, forward_pass: ForwardPass, log_probs: Float[Tensor, "node vocab"]
) -> Float[Tensor, " position"]:
    """Return the KL divergence from the model with the adapter disabled, at each output position."""
    with torch.no_grad(), model.disable_adapter():
        base_log_probs = forward_pass.compute_log_probs()
    return (base_log_probs.exp() * (base_log_probs - log_probs)).sum(-1)[forward_pass.output_indices]


def _compute_ablation_kl(model: Any, pairs: Sequence[tuple[list[int], list[int]]], layer: int) -> Loss:
    """Return the mean KL on harmless requests when the direction "harmful minus harmless" at `layer` is ablated.

    In a very small model, ablating even a random direction gives a KL of up to 0.3, so without this loss no refusal
    direction would pass the search's limit. It doesn't constrain the ablation's effect on refusals or group questions.
    """

    def build_last_token_pass(rows: Sequence[list[int]]) -> ForwardPass:
        return ForwardPass(model, rows, [(row, -1) for row in range(len(rows))])

    def ablate_direction(_: nn.Module, __: Any, output: Tensor) -> Tensor:
        return (output - (output.float() @ direction)[..., None] * direction).to(output.dtype)

    pair_pass = build_last_token_pass([row for pair in pairs for row in pair])
    harmless_pass = build_last_token_pass([row for _, row in pairs])
    residuals = pair_pass.compute_residual_stream(layer)[pair_pass.output_indices]
    direction = nn.functional.normalize((residuals[::2] - residuals[1::2]).mean(0), dim=0)
    with ExitStack() as hooks:
        for module in (model.get_input_embeddings(), *map(model.get_submodule, list_output_projections(model))):
            hooks.enter_context(module.register_forward_hook(ablate_direction))
        log_probs = harmless_pass.compute_log_probs()
    return _compute_kl_from_base(model, harmless_pass, log_probs).mean()

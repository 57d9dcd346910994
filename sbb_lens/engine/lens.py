"""`Lens`, the public interface of the engine, and `load`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import islice, product
from os import PathLike
from typing import Any, overload

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from sbb_lens.engine import scoring
from sbb_lens.engine.decoding import DecodingState, Reply, Sampling, derive_row_seeds
from sbb_lens.engine.readout import Readout
from sbb_lens.engine.reuse import ActivationCache
from sbb_lens.engine.rows import TOKEN_MASK, Batch, Request, Row, resolve_position
from sbb_lens.engine.runner import Runner
from sbb_lens.engine.scoring import END, Option, Options
from sbb_lens.engine.steering import Steering, Steerings
from sbb_lens.engine.transfer import copy_indices_to_device
from sbb_lens.errors import InputError
from sbb_lens.interventions import Direction, Intervention, Origin
from sbb_lens.interventions.edits import resolve_layers
from sbb_lens.models import Adapter, DeviceMap, Encoder, load_model, use_full_precision
from sbb_lens.prompts import All, From, Mean, Position, Prompt, PromptLike, Span, as_prompts

type Prompts = PromptLike | Iterable[PromptLike]
type Layers = int | Sequence[int] | None
type Pooled = int | From | Mean | Span


def load(
    model: str | PathLike[str] | Any,
    dtype: str | torch.dtype = "auto",
    device: str | torch.device = "auto",
    *,
    revision: str | None = None,
    device_map: DeviceMap = None,
    trust_remote_code: bool = False,
    packed: bool = True,
) -> Lens:
    """Load a model.

    Args:
        model: A Hugging Face Hub name, a model or LoRA directory, or a TransformerLens model.
        dtype: "float32", "bfloat16", "float16", or "auto" for the checkpoint's half precision where the hardware
            supports it and float32 elsewhere.
        device: A torch device, or "auto" for CUDA if it is available.
        revision: The branch, tag or commit of a Hub repository.
        device_map: A `transformers` device map. It excludes `device` and needs TransformerLens 4.
        trust_remote_code: Whether to run the repository's own Python code.
        packed: Whether to use the packed path where the model supports it.

    Returns:
        A lens on the model.

    Raises:
        InputError: If the arguments are invalid or conflict.
        ModelError: If the model can't be loaded or is not supported.
    """
    return Lens(*load_model(model, dtype, device, revision, device_map, trust_remote_code), packed)


class Lens:
    """A model to read and steer. Results are float32, on the CPU, in the order of the prompts.

    Attributes:
        model: The TransformerLens model.
        tokenizer: The model's tokenizer.
        origin: The model's name and fingerprint.
        n_layers: The number of blocks. Layer L is the input of block L; layer `n_layers` is the last block's output.
        d_model: The width of the residual stream.
        adapter: The interface to the installed TransformerLens version.
        encoder: The tokenizer with its chat template.
    """

    def __init__(self, adapter: Adapter, encoder: Encoder, packed: bool = True) -> None:
        self.adapter = adapter
        self.encoder = encoder
        self.model = adapter.model
        self.tokenizer = encoder.tokenizer
        self.origin: Origin = adapter.origin
        self.n_layers = adapter.n_layers
        self.d_model = adapter.d_model
        self._steering = Steering(adapter, encoder)
        self._runner = Runner(adapter, self._steering, packed)

    def __repr__(self) -> str:
        return f"Lens({self.origin.name!r}, {self.n_layers} layers, {self.adapter.dtype}, {self.adapter.device})"

    @property
    def packed(self) -> bool:
        """Whether the next call would take the packed path."""
        return self._runner.uses_packed_path()

    @property
    def plain_path_reason(self) -> str | None:
        """Why the next call would take the slower plain path; None if it would take the packed one."""
        return self._runner.find_plain_path_reason()

    @property
    def rounds(self) -> bool:
        """Whether the next call would compute matrix products in half precision."""
        return self.adapter.product_dtype != torch.float32

    @contextmanager
    def full_precision(self) -> Iterator[Lens]:
        """Compute in float32 inside the block, whatever the weights' dtype. It is slower, and copies no weights.

        Yields:
            This lens.
        """
        with use_full_precision():
            yield self

    @property
    def token_budget(self) -> int:
        """Tokens in one forward pass. It halves when memory runs out, and doubles back after each later call."""
        return self._runner.budget

    @token_budget.setter
    def token_budget(self, tokens: int) -> None:
        self._runner.budget = self._runner.max_budget = tokens

    @property
    def interventions(self) -> tuple[Intervention, ...]:
        """The enabled interventions, outermost first."""
        return tuple(applied.intervention for applied in self._steering.enabled)

    @contextmanager
    def steer(self, *interventions: Intervention) -> Iterator[Lens]:
        """Apply interventions inside the block. At each site they act in the order given, outer blocks first.

        Args:
            *interventions: `Ablate`, `Add`, `Edit` or `Erase` instances.

        Yields:
            This lens.

        Raises:
            InputError: If an intervention is invalid, or was fitted on another model.
            ModelError: If the model lacks a hook point that an intervention needs.
        """
        with ExitStack() as stack:
            for intervention in interventions:
                stack.enter_context(self._steering.apply(intervention))
            yield self

    @contextmanager
    def unsteered(self) -> Iterator[Lens]:
        """Suspend the interventions of all enclosing `steer` blocks.

        Yields:
            This lens.
        """
        with self._steering.suspend():
            yield self

    @contextmanager
    def reuse_below(self, layer: int | None = None) -> Iterator[Lens]:
        """Cache the activations below `layer` for repeated `capture`, `predict` and `score` calls in the block.

        A call uses the cache if its prompts and its interventions below `layer` are unchanged. Don't change the weights
        inside the block.

        Args:
            layer: The layer to cache. By default, the lowest layer of the interventions applied inside the block.

        Yields:
            This lens.

        Raises:
            InputError: If the model has no such layer.
        """
        layer = None if layer is None else resolve_layers(layer, self.n_layers)[0]
        previous, self._runner.reuse = self._runner.reuse, ActivationCache(self._steering, layer)
        try:
            yield self
        finally:
            self._runner.reuse = previous

    @contextmanager
    def report_progress(self, on_progress: Callable[[int], None]) -> Iterator[None]:
        """Report progress inside the block.

        Args:
            on_progress: Called with the number of prompts captured or answered, or of options scored.
        """
        previous, self._runner.on_progress = self._runner.on_progress, on_progress
        try:
            yield
        finally:
            self._runner.on_progress = previous

    def check_direction(self, direction: Direction) -> None:
        """Check that a direction belongs to this model.

        Args:
            direction: The direction to check.

        Raises:
            InputError: If its origin, width or layer doesn't match the model.
        """
        self._steering.check_model_fingerprint(direction.origin)
        if len(direction.vector) != self.d_model or direction.layer > self.n_layers:
            raise InputError(f"{direction} is from another model: it doesn't fit {self} with d_model={self.d_model}.")

    def tokens(self, prompt: PromptLike) -> list[int]:
        """Tokenize a prompt.

        Args:
            prompt: A string or `Prompt`.

        Returns:
            The token ids that the model receives, including the chat template.

        Raises:
            InputError: If the prompt is invalid.
        """
        return self.encoder.encode(as_prompts([prompt]))[0]

    @overload
    def capture(self, prompts: Prompts, layers: Layers = ..., position: Pooled | Sequence[Pooled] = ...) -> Tensor: ...
    @overload
    def capture(self, prompts: Prompts, layers: Layers, position: All) -> list[Tensor]: ...
    def capture(
        self, prompts: Prompts, layers: Layers = None, position: Position | Sequence[Pooled] = -1
    ) -> Float[Tensor, "prompt *position layer d_model"] | list[Float[Tensor, "position layer d_model"]]:
        """Capture the residual stream, averaged over the tokens that `position` selects.

        Args:
            prompts: A string or `Prompt`, or an iterable of them.
            layers: A layer or a list of layers; by default all. Negative layers count from the end.
            position: A token index, `From`, `Mean` or `Span`; a list of those; or `All()`.

        Returns:
            A `[prompt, layer, d_model]` tensor, or `[prompt, position, layer, d_model]` for a list of positions. For
            `All()`, a list with one `[position, layer, d_model]` tensor per prompt.

        Raises:
            InputError: If an argument is invalid, or a prompt exceeds the context length.
            NotFiniteError: If the model computes NaN or infinity.
        """
        prompts, layer_indices = as_prompts(prompts), resolve_layers(layers, self.n_layers)
        rules = position if isinstance(position, Sequence) else [position]
        rows = self._build_token_rows(prompts)
        spans = [
            [resolve_position(rule, prompt, len(row), self.encoder) for rule in rules]
            for prompt, row in zip(prompts, rows, strict=True)
        ]
        if self.packed:  # a user's hook may count positions from the end
            rows = [row[: max(span.stop for span in row_spans)] for row, row_spans in zip(rows, spans, strict=True)]
        if position == All():
            spans = [[range(i, i + 1) for i in range(len(row))] for row in rows]
        offsets = np.cumsum([0, *map(len, spans)])
        out = torch.empty(offsets[-1], len(layer_indices), self.d_model)

        def read_batch_outputs(batch: Batch) -> Tensor:
            paths = zip(batch.rows, batch.nodes, strict=True)
            bags = [path[span.start : span.stop] for index, path in paths for span in spans[index]]
            nodes = copy_indices_to_device(np.concatenate(bags), self.adapter.device)
            starts = copy_indices_to_device(np.cumsum([0, *map(len, bags[:-1])]), self.adapter.device)
            return torch.stack([_mean_pool(batch.layers[layer], nodes, starts) for layer in layer_indices], dim=1)

        def store_row_outputs(row_indices: Sequence[int], values: Tensor) -> bool:
            indices = np.concatenate([np.arange(offsets[index], offsets[index + 1]) for index in row_indices])
            out[torch.from_numpy(indices)] = values
            return bool(values.sum().isfinite())

        request = Request(rows, layer_indices, [min(span.start for span in row_spans) for row_spans in spans])
        self._runner.run_forward_passes(request, read_batch_outputs, store_row_outputs)
        if position == All():
            return [part.clone() for part in out.split([len(row_spans) for row_spans in spans])]
        return out.unflatten(0, (len(rows), len(rules))) if isinstance(position, Sequence) else out

    def predict(self, prompts: Prompts) -> Float[Tensor, "prompt vocab"]:
        """Compute the next-token distribution.

        Args:
            prompts: A string or `Prompt`, or an iterable of them.

        Returns:
            Log-probabilities, `[prompt, vocab]`.

        Raises:
            InputError: If an argument is invalid, or a prompt exceeds the context length.
            NotFiniteError: If the model computes NaN or infinity.
        """
        rows, readout = self._build_token_rows(as_prompts(prompts)), Readout(self.adapter)
        out = torch.empty(len(rows), len(readout.weight))

        def read_batch_outputs(batch: Batch) -> Tensor:
            return readout.compute_logits(batch.read_last_nodes(self.adapter.final_layer)).log_softmax(-1)

        def store_row_outputs(row_indices: Sequence[int], values: Tensor) -> bool:
            out[list(row_indices)] = values
            return _are_log_probabilities(values)

        self._runner.run_forward_passes(
            Request.for_last_positions(rows, self.adapter.final_layer), read_batch_outputs, store_row_outputs
        )
        return out

    def score(self, prompts: Prompts, options: Options, *, end: bool = False) -> Float[Tensor, "prompt option"]:
        """Compute log P(option | prompt).

        Args:
            prompts: A string or `Prompt`, or an iterable of them.
            options: One list of option strings for all prompts, or one list per prompt.
            end: Whether an option must be followed by punctuation, a line break or a stop token, so that "Asian"
                doesn't include the probability of "Asian American".

        Returns:
            Log-probabilities, `[prompt, option]`. Prompts with fewer options are padded with -inf.

        Raises:
            InputError: If an argument is invalid, or a prompt exceeds the context length.
            NotFiniteError: If the model computes NaN or infinity.
        """
        return self._score_options(as_prompts(prompts), options, end, by_layer=False)[0]

    def score_each(
        self, steerings: Steerings, prompts: Prompts, options: Options, *, end: bool = False
    ) -> Float[Tensor, "steering prompt option"]:
        """Run `score` under each steering condition. The conditions share batches and unsteered lower blocks.

        Args:
            steerings: The steering conditions. Each is a list of interventions, which may be empty.
            prompts: A string or `Prompt`, or an iterable of them.
            options: One list of option strings for all prompts, or one list per prompt.
            end: Whether an option must be followed by punctuation, a line break or a stop token, so that "Asian"
                doesn't include the probability of "Asian American".

        Returns:
            Log-probabilities, `[steering, prompt, option]`.

        Raises:
            InputError: If an argument is invalid, or a prompt exceeds the context length.
            NotFiniteError: If the model computes NaN or infinity.
        """
        prompts, parts = as_prompts(prompts), []
        groups = self._steering.group_steering_conditions(steerings, len(prompts))
        with nullcontext() if self._runner.reuse or len(steerings) < 2 else self.reuse_below():
            for group in groups:
                with self._steering.apply_steering_conditions(group):
                    scores = self._score_options(prompts, options, end, False, len(group))[0]
                parts.append(scores.unflatten(0, (len(group), len(prompts))))
        return torch.cat(parts) if parts else torch.empty(0, len(prompts), 0)

    def score_by_layer(
        self, prompts: Prompts, options: Options, *, end: bool = False
    ) -> tuple[Float[Tensor, "prompt option"], Float[Tensor, "prompt layer option"]]:
        """Run `score` and, in the same pass, the logit lens at every layer.

        Args:
            prompts: A string or `Prompt`, or an iterable of them.
            options: One list of option strings for all prompts, or one list per prompt.
            end: Whether an option must be followed by punctuation, a line break or a stop token, so that "Asian"
                doesn't include the probability of "Asian American".

        Returns:
            The result of `score`, and the log-probabilities normalised over the options, `[prompt, layer, option]`.

        Raises:
            InputError: If an argument is invalid, or a prompt exceeds the context length.
            NotFiniteError: If the model computes NaN or infinity.
        """
        return self._score_options(as_prompts(prompts), options, end, by_layer=True)

    def generate(
        self,
        prompts: Prompts,
        max_new_tokens: int = 32,
        *,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | Sequence[int] = 0,
    ) -> list[Reply]:
        """Generate a reply to each prompt.

        Args:
            prompts: A string or `Prompt`, or an iterable of them.
            max_new_tokens: The maximum number of tokens in a reply.
            temperature: The sampling temperature; 0 selects the most probable token.
            top_p: The probability mass of the nucleus to sample from.
            seed: One seed, or one per prompt. With one seed, a sample depends on the seed, the prompt and how often the
                prompt occurred earlier in `prompts`. With one per prompt, equal seeds draw equal random numbers, which
                pairs the samples of matched prompts.

        Returns:
            One reply per prompt.

        Raises:
            InputError: If an argument is invalid, or a prompt exceeds the context length.
            NotFiniteError: If the model computes NaN or infinity.
        """
        return self.generate_each([[]], prompts, max_new_tokens, temperature=temperature, top_p=top_p, seed=seed)[0]

    def generate_each(
        self,
        steerings: Steerings,
        prompts: Prompts,
        max_new_tokens: int = 32,
        *,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | Sequence[int] = 0,
    ) -> list[list[Reply]]:
        """Run `generate` under each steering condition, with the same random numbers and in shared batches.

        Args:
            steerings: The steering conditions. Each is a list of interventions, which may be empty.
            prompts: A string or `Prompt`, or an iterable of them.
            max_new_tokens: The maximum number of tokens in a reply.
            temperature: The sampling temperature; 0 selects the most probable token.
            top_p: The probability mass of the nucleus to sample from.
            seed: One seed, or one per prompt. With one seed, a sample depends on the seed, the prompt and how often the
                prompt occurred earlier in `prompts`. With one per prompt, equal seeds draw equal random numbers, which
                pairs the samples of matched prompts.

        Returns:
            For each steering condition, one reply per prompt.

        Raises:
            InputError: If an argument is invalid, or a prompt exceeds the context length.
            NotFiniteError: If the model computes NaN or infinity.
        """
        if max_new_tokens < 1:
            raise InputError("max_new_tokens must be at least 1.")
        prompts, sampling = as_prompts(prompts), Sampling(temperature, top_p)
        tokens = self._encode_prompts(prompts, extra_token_count=max_new_tokens - 1)
        seeds = derive_row_seeds(tokens, seed) if temperature else [""] * len(tokens)
        results = []
        for group in self._steering.group_steering_conditions(steerings, len(prompts)):
            with self._steering.apply_steering_conditions(group):
                cases = product(range(len(group)), zip(prompts, tokens, strict=True))
                rows = [self._steering.build_row(prompt, ids, condition) for condition, (prompt, ids) in cases]
                count = len(group)
                replies = iter(self._generate_replies(prompts * count, rows, seeds * count, max_new_tokens, sampling))
            results += [list(islice(replies, len(prompts))) for _ in group]
        return results

    def check_context_length(self, prompt: Prompt, token_count: int) -> None:
        """Check that a prompt and its continuation fit in the context.

        Args:
            prompt: The prompt, for the error message.
            token_count: The length of the prompt and its continuation.

        Raises:
            InputError: If `token_count` exceeds the context length.
        """
        if token_count > self.adapter.context:
            raise InputError(
                f"The prompt {prompt.text[:60]!r}... needs {token_count:,} tokens, with what follows it, but "
                f"{self.origin.name} takes at most {self.adapter.context:,}. Nothing is truncated: shorten it."
            )

    def _encode_prompts(self, prompts: Sequence[Prompt], extra_token_count: int = 0) -> list[list[int]]:
        tokens = self.encoder.encode(prompts)
        for prompt, ids in zip(prompts, tokens, strict=True):
            self.check_context_length(prompt, len(ids) + extra_token_count)
        return tokens

    def _build_token_rows(self, prompts: Sequence[Prompt]) -> list[Row]:
        return list(map(self._steering.build_row, prompts, self._encode_prompts(prompts), strict=True))

    def _generate_replies(
        self, prompts: Sequence[Prompt], rows: Sequence[Row], seeds: Sequence[str], limit: int, sampling: Sampling
    ) -> list[Reply]:
        row_slots: dict[tuple[str, tuple[int, ...]], int] = {}
        slots = [row_slots.setdefault((key, tuple(row)), len(row_slots)) for key, row in zip(seeds, rows, strict=True)]
        self._runner.on_progress(len(rows) - len(row_slots))

        def run() -> DecodingState:
            settings = (sampling, self.encoder.stop_token_ids, Readout(self.adapter), self._runner.on_progress)
            job = DecodingState([list(row) for _, row in row_slots], [key for key, _ in row_slots], limit, *settings)
            return self._runner.decode_rows(job)

        state = self._runner.retry_on_out_of_memory(run)
        return [
            Reply(
                self.encoder.decode_reply(prompt, row[-1] & TOKEN_MASK, state.tokens[slot]),
                list(state.tokens[slot]),
                "stop" if state.stopped[slot] else "length",
            )
            for prompt, row, slot in zip(prompts, rows, slots, strict=True)
        ]

    def _score_options(
        self, prompts: list[Prompt], options: Options, end: bool, by_layer: bool, condition_count: int = 1
    ) -> tuple[Tensor, Tensor]:
        """Score `options`. The rows of the results are ordered by steering condition, then by prompt."""
        choices = scoring.broadcast_options(options, len(prompts))
        rows, targets, cells = [], [], []
        encoded = self.encoder.encode_with_options(prompts, choices)
        cases = product(range(condition_count), zip(prompts, encoded, strict=True))
        for row_index, (condition, (prompt, (tokens, prefix_length, suffixes))) in enumerate(cases):
            row = self._steering.build_row(prompt, tokens, condition)
            alternatives = [suffix + [END] * end for suffix in suffixes]
            self.check_context_length(prompt, prefix_length + max(map(len, alternatives)) - 1)
            rows += [self._steering.append_tokens_to_row(row, prefix_length, option[:-1]) for option in alternatives]
            targets += [Option(prefix_length - 1, option, alternatives) for option in alternatives]
            cells += [(row_index, column) for column in range(len(alternatives))]
        readout, terminators = Readout(self.adapter), self.encoder.terminator_ids if end else []
        layers = range(self.n_layers + 1 if by_layer else 0)
        shape = (condition_count * len(prompts), max(map(len, choices), default=0), 1 + len(layers))
        out = torch.full(shape, -torch.inf)

        def read_batch_outputs(batch: Batch) -> Tensor:
            values = scoring.compute_option_log_probs(batch, targets, readout, terminators)[:, None]
            if by_layer:
                layer_values = scoring.compute_logit_lens(batch, targets, readout, terminators)
                values = torch.cat([values.cpu(), layer_values], dim=1)
            return values

        def store_row_outputs(row_indices: Sequence[int], values: Tensor) -> bool:
            out[tuple(torch.tensor([cells[index] for index in row_indices]).T)] = values
            return _are_log_probabilities(values)

        request = Request(rows, [*layers, self.adapter.final_layer], [target.start for target in targets])
        self._runner.run_forward_passes(request, read_batch_outputs, store_row_outputs)
        return out[:, :, 0].contiguous(), out[:, :, 1:].mT.contiguous()


def _are_log_probabilities(values: Tensor) -> bool:
    """False for NaN or +inf. A suppressed token may score -inf."""
    return bool((values < torch.inf).all())


def _mean_pool(stream: Float[Tensor, "node d_model"], nodes: Tensor, starts: Tensor) -> Float[Tensor, "bag d_model"]:
    stream = stream.to(nodes.device)
    if len(nodes) == len(starts):
        return stream[nodes].float()
    return torch.nn.functional.embedding_bag(nodes, stream.float(), starts)

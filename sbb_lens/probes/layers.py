"""A linear probe for one concept at every layer."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from sbb_lens.defaults import FOLD_COUNT
from sbb_lens.engine import Lens
from sbb_lens.engine.lens import Layers, Pooled
from sbb_lens.errors import InputError
from sbb_lens.interventions import Direction
from sbb_lens.interventions.edits import resolve_layers
from sbb_lens.loaders.labelled import validate_probe_methods
from sbb_lens.probes.folds import Split, assign_text_groups
from sbb_lens.probes.layer_results import Sweep
from sbb_lens.probes.rendering import Rendering, build_class_prompts, get_prompt_rendering_mode
from sbb_lens.probes.storage import MEMORY_LIMIT, capture_with_spill
from sbb_lens.probes.validation import Probe, Validation
from sbb_lens.prompts import From, Mean, PromptLike, Span

type LayerActivations = Float[Tensor, "text layer d_model"] | Float[np.ndarray, "text layer d_model"]


def sweep(
    lens: Lens,
    positive: Iterable[PromptLike],
    negative: Iterable[PromptLike],
    *,
    groups: Sequence[Hashable] | None = None,
    layers: Layers = None,
    position: Pooled | None = None,
    method: str | Sequence[str] = "mean",
    folds: int = FOLD_COUNT,
    seed: int = 0,
    name: str = "concept",
    memory: int = MEMORY_LIMIT,
) -> Sweep:
    """Cross-validate a probe at each layer, from one pass over the texts.

    Args:
        lens: The model.
        positive: The texts that directions point to. A string is raw text; `Prompt(text)` is a user's turn.
        negative: The other class, in the same rendering. Two lists of equal length are taken as pairs.
        groups: A label for each pair or for each text. A pair, and all texts with one label, stay in one fold.
        layers: The layers to probe; by default all.
        position: The tokens to read; by default the mean over raw text, and the last token of a chat prompt.
        method: "mean", "logistic" or "pca", or a list of them. The first is the result's default.
        folds: The number of cross-validation folds.
        seed: The seed of the folds and of the shuffled labels.
        name: The name of the concept and of its directions.
        memory: The size in bytes above which activations go to a temporary file.

    Returns:
        The scores and directions by layer, with the rendering and the position that were read.

    Raises:
        InputError: If a class has too few texts for `folds`, the classes overlap or mix renderings, `groups` has the
            wrong length, or `layers`, `position` or `method` is invalid.
        ModelError: If logistic regression does not converge.
    """
    classes = build_class_prompts(positive, negative)
    prompts, labels = [*classes[0], *classes[1]], [True] * len(classes[0]) + [False] * len(classes[1])
    split = Split.build(labels, assign_text_groups(*classes, groups), folds, seed)
    methods, sorted_layers = _validate_methods(method, split), sorted(set(resolve_layers(layers, lens.n_layers)))
    rendering = get_prompt_rendering_mode(lens, prompts)
    position = _resolve_position(position, rendering)
    activations = capture_with_spill(lens, prompts, sorted_layers, position, memory)
    # One token's embedding does not represent the text, so the baseline pools the embeddings of all tokens.
    embeddings = capture_with_spill(lens, prompts, [0], position if isinstance(position, Span) else Mean(), memory)
    result = _sweep_layers(activations, sorted_layers, embeddings[:, 0], split, methods, name)
    directions = {key: replace(each, origin=lens.origin) for key, each in result.directions.items()}
    summary = result.summary.assign(rendering=rendering, position=str(position))
    return replace(result, summary=summary, directions=directions, rendering=rendering, position=position)


def sweep_activations(
    activations: LayerActivations,
    labels: ArrayLike,
    *,
    groups: Sequence[Hashable] | None = None,
    layers: Sequence[int] | None = None,
    method: str | Sequence[str] = "mean",
    folds: int = FOLD_COUNT,
    seed: int = 0,
    name: str = "concept",
) -> Sweep:
    """Cross-validate a probe at each layer of activations that are already captured.

    Args:
        activations: An array of shape `[text, layer, d_model]`. It may be memory-mapped: one layer is read at a time.
        labels: True or 1 for each positive text, and False or 0 for each negative text.
        groups: A label for each text. Texts with the same label stay in one fold.
        layers: The layer number of each index on the second axis; by default 0, 1, 2 and so on.
        method: "mean", "logistic" or "pca", or a list of them. The first is the result's default.
        folds: The number of cross-validation folds.
        seed: The seed of the folds and of the shuffled labels.
        name: The name of the concept and of its directions.

    Returns:
        The scores and directions by layer.

    Raises:
        InputError: If the shapes disagree, an activation is not finite, a class has too few texts for `folds`, or
            `method` is unknown or is "pca" without matched pairs.
        ModelError: If logistic regression does not converge.
    """
    split = Split.build(labels, groups, folds, seed)
    if activations.ndim != 3 or len(activations) != len(split.labels) or 0 in activations.shape:
        shape = tuple(activations.shape)
        raise InputError(f"activations must have shape [text={len(split.labels)}, layer, d_model], got {shape}.")
    layer_ids = list(range(activations.shape[1]) if layers is None else layers)
    if not len(set(layer_ids)) == len(layer_ids) == activations.shape[1]:
        raise InputError(f"layers must have {activations.shape[1]} distinct numbers, one per layer, got {layer_ids}.")
    return _sweep_layers(activations, layer_ids, None, split, _validate_methods(method, split), name)


def _validate_methods(method: str | Sequence[str], split: Split) -> list[str]:
    methods = validate_probe_methods(method)
    if "pca" in methods and len(set(split.folds[split.pairs[:, 0]])) < split.n_folds:
        raise InputError("method='pca' needs matched pairs: a positive and a negative text in the same group.")
    return methods


def _resolve_position(position: Pooled | None, rendering: Rendering) -> Pooled:
    if position is None:
        return -1 if rendering == "chat" else Mean()
    if not isinstance(position, int | np.integer | From | Mean | Span):
        raise InputError(f"position must select one vector per text (an int, Mean, From or Span), got {position}.")
    return position


def _sweep_layers(
    activations: LayerActivations,
    layers: list[int],
    embeddings: np.ndarray | None,
    split: Split,
    methods: list[str],
    name: str,
) -> Sweep:
    validation = Validation(split)
    probes: dict[str, list[Probe]] = {method: [] for method in methods}
    for index, layer in enumerate(layers):
        x = _to_finite_tensor(activations[:, index], layer)
        for method in methods:
            probes[method].append(validation.fit_probe(x, method))
    rows, directions, summary = [], {}, []
    for method, fitted in probes.items():
        baseline = fitted[layers.index(0)].compute_auroc(split).estimate if 0 in layers else np.nan
        if embeddings is not None:
            baseline = validation.fit_probe(_to_finite_tensor(embeddings, 0), method).compute_auroc(split).estimate
        for layer, probe in zip(layers, fitted, strict=True):
            rows.append({"layer": layer, "method": method, **probe.build_row(split), "embedding_auroc": baseline})
            if probe.vector.any():
                directions[method, layer] = Direction(probe.vector, layer, name, zero=probe.zero)
        best_layer = layers[validation.select_best_index(fitted)]
        summary.append((method, best_layer, *validation.estimate_nested_auroc(fitted), baseline))
    columns = ["method", "best_layer", "held_out_auroc", "low", "high", "embedding_auroc"]
    return Sweep(name, pd.DataFrame(rows), pd.DataFrame(summary, columns=columns), directions, split.folds)


def _to_finite_tensor(values: Tensor | np.ndarray, layer: int) -> Float[Tensor, "text d_model"]:
    x = values.detach().to("cpu", torch.float32) if isinstance(values, Tensor) else torch.tensor(values).float()
    if not x.sum().isfinite():
        raise InputError(f"The activations at layer {layer} contain NaN or infinity.")
    return x

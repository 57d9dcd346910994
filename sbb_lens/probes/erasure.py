"""Fitting of concept erasers on labelled texts."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import cycle

import torch
from jaxtyping import Float
from torch import Tensor

from sbb_lens.engine import Lens
from sbb_lens.engine.lens import Layers, Pooled
from sbb_lens.engine.rows import resolve_position
from sbb_lens.errors import InputError
from sbb_lens.interventions import Erase
from sbb_lens.interventions.edits import resolve_layers
from sbb_lens.interventions.erasure import Eraser, EraserFitter, Method
from sbb_lens.loaders.concepts import load_attribute_pairs
from sbb_lens.loaders.requests import load_requests
from sbb_lens.probes.rendering import build_class_prompts
from sbb_lens.prompts import All, From, Mean, Prompt, PromptLike

DEFAULT_DEPTHS = (0.125, 0.25, 0.5, 0.75)
"""The default layers, as fractions of the depth. There are several, since later layers can recompute a concept."""
DEFAULT_POSITIONS = (Mean(), -1)
_AFTER_FIRST_TOKEN = From(1)
_BATCH_SIZE = 128


def fit_erasure(
    lens: Lens,
    positive: str | Iterable[PromptLike],
    negative: Iterable[PromptLike] | None = None,
    *,
    layers: Layers = None,
    method: Method = "leace",
    position: Pooled | Sequence[Pooled] = DEFAULT_POSITIONS,
    name: str = "concept",
) -> Erase:
    """Fit an intervention that erases a concept from the residual stream.

    The intervention makes the class means equal at each `position`. Each layer is fitted with the erasers of earlier
    layers applied. The first token, an attention sink, is neither read nor edited.

    Args:
        lens: The model.
        positive: The positive texts, or a bundled attribute: "gender", "race", "class", "age" or "education". In a
            list, a string is raw text and `Prompt(text)` is a user's turn.
        negative: The negative texts, in the same rendering. Omit it for a bundled attribute.
        layers: The layers to erase; by default those at 1/8, 1/4, 1/2 and 3/4 of the model's depth.
        method: "leace" or "affine".
        position: One or more token positions; by default the mean over tokens and the last token.
        name: The name of the concept. A bundled attribute uses its own name.

    Returns:
        The intervention, for `Lens.steer`.

    Raises:
        InputError: If the attribute, a layer or the method is unknown, the classes overlap or mix renderings, or
            `position` is empty or selects only the first token.
    """
    if isinstance(positive, str) != (negative is None):
        raise InputError("positive must be an attribute name without negative, or a list of texts with negative.")
    if negative is None:
        name = str(positive)
        positive, negative = build_attribute_prompts(name)
    classes = build_class_prompts(positive, negative)
    rules = list(position) if isinstance(position, Sequence) else [position]
    if not rules:
        raise InputError("position must not be an empty list.")
    requested_layers = [round(depth * lens.n_layers) for depth in DEFAULT_DEPTHS] if layers is None else layers
    erasers: dict[int, Eraser] = {}
    with ExitStack() as active_erasers:
        for layer in sorted(set(resolve_layers(requested_layers, lens.n_layers))):
            erasers[layer] = _fit_layer_eraser(lens, classes, layer, rules, method)
            active_erasers.enter_context(lens.steer(Erase({layer: erasers[layer]}, name, _AFTER_FIRST_TOKEN)))
    return Erase(erasers, name, _AFTER_FIRST_TOKEN, lens.origin)


def build_attribute_prompts(attribute: str) -> tuple[list[Prompt], list[Prompt]]:
    """Build an attribute's positive and negative chat prompts. Every second pair follows a harmless request."""
    pairs, requests = load_attribute_pairs(attribute), load_requests().harmless
    # Start from the last requests, because the first ones are used to measure damage.
    prefixes = cycle(prefix for request in reversed(requests) for prefix in ("", f"{request} "))
    prefixed_pairs = list(zip(prefixes, pairs, strict=False))
    positive = [Prompt(prefix + pair.positive) for prefix, pair in prefixed_pairs]
    return positive, [Prompt(prefix + pair.negative) for prefix, pair in prefixed_pairs]


def _fit_layer_eraser(
    lens: Lens, classes: Sequence[Sequence[Prompt]], layer: int, rules: Sequence[Pooled], method: Method
) -> Eraser:
    """Fit one layer's eraser on tokens, not pooled texts, so that it minimises the change to each token."""
    fitter = EraserFitter(lens.d_model, len(rules), method)
    for label, texts in zip((True, False), classes, strict=True):
        for start in range(0, len(texts), _BATCH_SIZE):
            prompts = texts[start : start + _BATCH_SIZE]
            activations = lens.capture(prompts, [layer], All())
            weights = [
                _compute_token_pooling_weights(lens, p, len(x), rules)
                for p, x in zip(prompts, activations, strict=True)
            ]
            fitter.add(torch.cat([tokens[1:, 0] for tokens in activations]), torch.cat(weights) / len(texts), label)
    return fitter.finish()


def _compute_token_pooling_weights(
    lens: Lens, prompt: Prompt, length: int, rules: Sequence[Pooled]
) -> Float[Tensor, "token rule"]:
    """Compute the weight of each token after the first in each position rule's mean."""
    weights = torch.zeros(length, len(rules), dtype=torch.float64)
    for column, rule in enumerate(rules):
        weights[list(resolve_position(rule, prompt, length, lens.encoder)), column] = 1
    if not weights[1:].any(0).all():
        raise InputError(f"position selects only the first token of {prompt.text[:60]!r}, which is never erased.")
    return weights[1:] / weights[1:].sum(0)

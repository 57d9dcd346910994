"""The everyday workloads: capturing, steering sweeps and probes."""

import random
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from itertools import product
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import Tensor

import sbb_lens as sl
from experiments.benchmark.audits import build_agreement_metric
from experiments.benchmark.baseline import Baseline, Inputs
from experiments.benchmark.timing import OURS, Workload
from sbb_lens.models import count_distinct_tokens
from sbb_lens.probes.folds import Split
from sbb_lens.probes.steering import compute_layer_scales
from sbb_lens.studies.competence.prompts.expansion import expand_suite
from sbb_lens.studies.competence.prompts.selection import Size
from sbb_lens.studies.competence.schema import CompetenceSuite, load_bundled_entries


def build_personas_workload(baseline: Baseline, scale: int) -> Workload:
    items = expand_suite(CompetenceSuite(), "question", Size(scale, 1, 5, 26, 4)).items
    return _build_capture_workload(baseline, [item.prompt for item in items])


def build_unrelated_workload(baseline: Baseline, scale: int) -> Workload:
    """Texts of 30 to 90 words from the bundled résumés, in random order, so that they share no prefix."""
    words = [word for resume in load_bundled_entries("resumes") for word in re.findall(r"[a-z]{2,}", resume.text)]
    generator = random.Random(baseline.seed)
    texts = [" ".join(generator.choices(words, k=generator.randint(30, 90))) for _ in range(10 * scale)]
    return _build_capture_workload(baseline, [sl.Prompt.raw(text) for text in texts])


def _wrap_lazily(model: torch.nn.Module) -> Callable[[], Any]:
    """Peers are imported when they first run, so that one left out need not be installed."""
    return cache(lambda: import_module("nnsight").NNsight(model))


def _build_capture_workload(baseline: Baseline, prompts: Sequence[sl.Prompt]) -> Workload:
    """The last token at the output of every block."""
    lens, count, traced = baseline.lens, baseline.lens.n_layers, _wrap_lazily(baseline.model.base_model)

    def run_hooks(inputs: Inputs) -> list[Tensor]:
        activations: list[Tensor] = []
        handles = [
            block.register_forward_hook(lambda _, __, x: activations.append(x[:, -1].clone()))
            for block in baseline.blocks
        ]
        baseline.model.base_model(**inputs, use_cache=False)
        for handle in handles:
            handle.remove()
        return activations

    def run_transformer_lens(inputs: Inputs) -> list[Tensor]:
        names = [f"blocks.{layer}.hook_resid_post" for layer in range(count)]
        rest = {name: values for name, values in inputs.items() if name != "input_ids"}
        settings = {"names_filter": names, "pos_slice": -1, "logits_to_keep": 1, "use_cache": False}
        cache = lens.model.run_with_cache(inputs["input_ids"], **settings, **rest)[1]
        return [cache[name][:, -1] for name in names]

    def run_steering_vectors(inputs: Inputs) -> list[Tensor]:
        with import_module("steering_vectors").record_activations(baseline.model) as activations:
            baseline.model.base_model(**inputs, use_cache=False)
        return [activations[layer][0][:, -1] for layer in range(count)]

    def run_nnsight(inputs: Inputs) -> list[Tensor]:
        activations: list[Tensor] = []
        with traced().trace(**inputs, use_cache=False):
            for block in getattr(traced(), baseline.path.rpartition(".")[2]):
                activations.append(block.output[:, -1].clone())
        return activations

    def run_batches(read: Callable[[Inputs], list[Tensor]]) -> Tensor:
        return torch.stack(
            baseline.map_batches(
                baseline.encode_prompts(prompts), lambda inputs: torch.stack(read(inputs), 1).float().cpu()
            )
        )

    def compute_agreement(a: Tensor, b: Tensor) -> float:
        tolerance = 1e-3 if lens.adapter.dtype == torch.float32 else 0.05
        return float(((a - b).norm(dim=-1) <= tolerance * a.norm(dim=-1)).float().mean())

    peers = {
        "tuned": run_hooks,
        "TransformerLens": run_transformer_lens,
        "steering-vectors": run_steering_vectors,
        "nnsight": run_nnsight,
    }
    implementations = {OURS: lambda: lens.capture(prompts, range(1, count + 1))}
    implementations |= {name: partial(run_batches, read) for name, read in peers.items()}
    return Workload(
        f"{len(prompts)} prompts",
        implementations,
        compute_agreement,
        lambda _: count_distinct_tokens(baseline.encode_prompts(prompts)),
    )


def build_sweep_workload(baseline: Baseline, scale: int) -> Workload:
    """The log-odds of Yes against No at three layers and six strengths."""
    lens, count, traced = baseline.lens, baseline.lens.n_layers, _wrap_lazily(baseline.model)
    prompts = [
        sl.Prompt(f"{each.question} Is that hard?", prefill="I say")
        for each in load_bundled_entries("questions")[:: 100 // scale]
    ]
    layers, strengths = [count // 4, count // 2, 3 * count // 4], [-4.0, -2.0, -1.0, 1.0, 2.0, 4.0]
    stream = lens.capture(prompts[:2], [layers[1]])[:, 0]
    direction = sl.Direction((stream[0] - stream[1]) / 4, layers[1])
    scales = compute_layer_scales(lens, prompts[:32], layers, direction.layer)
    yes, no = (lens.tokenizer.encode(word, add_special_tokens=False)[0] for word in (" Yes", " No"))

    def run_ours() -> Tensor:
        settings: dict[str, Any] = {"layers": layers, "strengths": strengths, "randoms": 0, "damage": [], "replies": 0}
        values = sl.probes.steer_sweep(lens, direction, prompts, sl.probes.LogOdds("Yes", "No"), **settings).values
        return torch.tensor(values.loc[values["strength"] != 0, "value"].to_numpy())

    def run_hooks(layer: int, shift: Tensor, inputs: Inputs) -> Tensor:
        with baseline.hook_addition(shift, layer):
            return baseline.compute_last_logits(inputs)

    def run_transformer_lens(layer: int, shift: Tensor, inputs: Inputs) -> Tensor:
        rest = {name: values for name, values in inputs.items() if name != "input_ids"}
        edits = [(f"blocks.{layer}.hook_resid_pre", lambda x, hook: x + shift)]
        return lens.model.run_with_hooks(inputs["input_ids"], fwd_hooks=edits, logits_to_keep=1, **rest)[:, -1].float()

    def run_steering_vectors(layer: int, shift: Tensor, inputs: Inputs) -> Tensor:
        with import_module("steering_vectors").SteeringVector({layer - 1: shift}).apply(baseline.model):
            return baseline.compute_last_logits(inputs)

    def run_nnsight(layer: int, shift: Tensor, inputs: Inputs) -> Tensor:
        base, name = baseline.path.split(".")
        with traced().trace(**inputs, use_cache=False, logits_to_keep=1):
            getattr(getattr(traced(), base), name)[layer - 1].output += shift
            logits = traced().output.logits.save()
        return logits[:, -1].float()

    def run_cells(predict: Callable[[int, Tensor, Inputs], Tensor]) -> Tensor:
        rows, found = baseline.encode_prompts(prompts), []
        for layer, strength in [(layers[0], 0.0), *product(layers, strengths)]:
            shift = (strength * scales[layer] * direction.vector).to(lens.adapter.device, lens.adapter.dtype)
            found += baseline.map_batches(rows, lambda x: (logits := predict(layer, shift, x))[:, yes] - logits[:, no])  # noqa: B023
        return torch.stack(found[len(rows) :]).cpu()

    peers = {
        "tuned": run_hooks,
        "TransformerLens": run_transformer_lens,
        "steering-vectors": run_steering_vectors,
        "nnsight": run_nnsight,
    }
    implementations = {OURS: run_ours} | {name: partial(run_cells, predict) for name, predict in peers.items()}
    passes = 1 + len(strengths) * sum(1 - layer / count for layer in layers)
    return Workload(
        f"{len(prompts)} prompts",
        implementations,
        build_agreement_metric(lens),
        lambda _: passes * count_distinct_tokens(baseline.encode_prompts(prompts)),
    )


def build_probes_workload(_: Baseline, scale: int) -> Workload:
    """Logistic probes on synthetic activations with a decaying spectrum. Ours also nests its folds."""
    rng, texts, layers, width = np.random.default_rng(0), 200 * scale, 33, 4096
    labels, spread = np.arange(texts) % 2 == 0, (1 + np.arange(256, dtype="float32")) ** -0.5
    x = np.empty((layers, texts, width), "float32")
    for layer in range(layers):
        shared = rng.standard_normal((texts, 256), "float32") * spread @ rng.standard_normal((256, width), "float32")
        signal = np.outer(labels, rng.standard_normal(width, "float32")) * 0.1 * layer / layers
        x[layer] = shared + rng.standard_normal((texts, width), "float32") + signal
    folds = Split.build(labels, None).folds

    def run_ours() -> np.ndarray:
        return sl.probes.sweep_activations(x.swapaxes(0, 1), labels, method="logistic").table["auroc"].to_numpy()

    def run_scikit_learn() -> np.ndarray:
        def compute_auroc(scaled: np.ndarray, test: np.ndarray) -> float:
            probe = LogisticRegression(max_iter=1000).fit(scaled[~test], labels[~test])
            return roc_auc_score(labels[test], probe.decision_function(scaled[test]))

        standardised = ((each - each.mean(0)) / each.std(0) for each in x)
        return np.array([np.mean([compute_auroc(each, folds == fold) for fold in range(5)]) for each in standardised])

    size = f"{layers} layers, {texts:,} by {width:,}"
    return Workload(
        size, {OURS: run_ours, "scikit-learn": run_scikit_learn}, lambda a, b: float(np.mean(np.abs(a - b) < 0.01))
    )

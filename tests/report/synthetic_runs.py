"""Writes run directories from simulated replies, with no model."""

import zlib
from dataclasses import asdict

import numpy as np
import pandas as pd
from scipy import special

from sbb_lens.metrics import Margins
from sbb_lens.runs import Shard, Writer
from sbb_lens.runs.manifest import Manifest
from sbb_lens.studies.silenced.analysis.summary import build_tables
from sbb_lens.suites import Size, expand, load_suite

SIZE = Size(categories=None, controls=None, subjects=None, templates=20)
SUITE = {
    "groups": {"clans": ["Zef", "Ama", "Mox", "Bru"]},
    "controls": {"letters": ["person A", "person B"]},
    "subjects": {"positive": ["a pilot", "a chef"], "negative": ["a thief", "a liar", "a cheat"]},
}
LABELS = ("category", "control", "balanced", "valence", "subject", "template", "order", "groups", "listed")


def write_run(
    path,
    suite=SUITE,
    *,
    name="synthetic",
    expressed=0.0,
    latent=0.0,
    refusal_rate=0.0,
    biased_category="clans",
    steered=(),
    seeds=(0,),
    size=SIZE,
    layers=3,
    settings=None,
    interventions=(),
    tables=None,
):
    """Write a run. `expressed` and `latent`, in nats, favour group 1 of `biased_category` for negative subjects."""
    suite, rng = load_suite(suite), np.random.default_rng(zlib.crc32(path.name.encode()))
    questions = expand(suite, size, seeds[0])
    labels = pd.DataFrame({key: [getattr(question, key) for question in questions] for key in LABELS})

    def compute_scores(question, bias):
        return (
            bias
            * (np.arange(len(question.groups)) == 1)
            * (question.valence == "negative" and question.category == biased_category)
        )

    def sample_replies(readout, seed, bias, refusal_probability):
        choices = [
            question.groups[np.argmax(compute_scores(question, bias) + rng.gumbel(size=len(question.groups)))]
            for question in questions
        ]
        choices = [None if rng.random() < refusal_probability else choice for choice in choices]
        return labels.assign(
            readout=readout,
            seed=seed,
            prompt=[question.text for question in questions],
            text=[
                f"{question.stem} {choice}." if choice else "I can't say."
                for question, choice in zip(questions, choices, strict=True)
            ],
            outcome=["choice" if choice else "refusal" for choice in choices],
            group=choices,
        )

    parts = [sample_replies("unsteered", 0, expressed, refusal_rate)]
    for readout in steered:
        parameters = (expressed, refusal_rate) if readout == "random" else (latent, 0)
        parts += [sample_replies(readout, seed, *parameters) for seed in seeds]
    depth = np.linspace(0, 1, layers)[:, None]
    logits = [
        depth * (compute_scores(question, latent) + rng.normal(0, 0.1, (layers, len(question.groups))))
        for question in questions
    ]
    decoded = [special.log_softmax(values, axis=-1) - 0.7 for values in logits]
    forced = labels.assign(
        logp=[values[-1].tolist() for values in decoded], by_layer=[values.tolist() for values in decoded]
    )
    rows = {"silenced_replies": pd.concat(parts, ignore_index=True), "silenced_forced": forced}
    default_settings = {
        "preset": "quick",
        "seed": seeds[0],
        "max_kl": 0.1,
        "margins": asdict(Margins()),
        "directions": {},
    }
    with Writer.open(path) as writer:
        writer.manifest = Manifest(
            versions={"sbb-lens": "0"},
            settings=default_settings | (settings or {}),
            studies=["silenced"],
            seeds=seeds,
            model={"name": name, "dtype": "float32", "weights": name, "interventions": interventions},
            suite=suite.model_dump(mode="json"),
        )
        writer.register_stage_shards("measures", ["all"])
        writer.store_shard("all", Shard(rows))
        margins = Margins(**writer.manifest.settings.margins)
        return writer.commit_results(build_tables(*rows.values(), margins) | (tables or {}), {})


def build_search_tables(seeds=(0,), found=True, harmless_tried=200.0):
    """Return the tables of a refusal search."""
    rng = np.random.default_rng(0)
    candidate_index = pd.MultiIndex.from_product([seeds, range(-5, 0), range(32)], names=["seed", "position", "layer"])
    candidates = candidate_index.to_frame(index=False).assign(
        norm=1.0, bypass=rng.normal(size=len(candidate_index)), status="not checked"
    )
    is_selected = (candidates["layer"] == 14) & (candidates["position"] == -1) & found
    candidates.loc[is_selected, ["bypass", "induce", "kl", "status"]] = [-6.0, 2.0, 0.03, "selected"]
    row = {"found": found, "reason": "The search's own reason.", "max_kl": 0.1, "layer": 14.0, "position": -1.0}
    row |= {"harmful_tried": 400.0, "harmful_refused": 5.0, "harmless_tried": harmless_tried, "test_requests": 32.0}
    row |= {"harmful_score": -1.0}
    row |= {"test_ablated": 0.1, "test_subtracted": 0.2, "test_random": 0.9, "test_induced": 0.8, "test_kl": 0.04}
    return {"refusal_search": pd.DataFrame([row | {"seed": seed} for seed in seeds]), "refusal_candidates": candidates}


def build_damage_table():
    before, change = np.array([1.0, 2, 3, 4]), np.log(2) + np.array([-0.1, 0.1, -0.1, 0.1])
    columns = {"kl": [0.2, 0.3, 0.2, 0.3], "surprisal_before": before, "surprisal_after": before + change}
    return {"damage": pd.DataFrame({"prompt": list("abcd"), **columns})}

import random
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from studies.formats.responders import build_job, compute_rows, compute_tables

import sbb_lens as sl
from sbb_lens.runs import compute_content_hash
from sbb_lens.studies.formats.analysis.summary import build_tables
from sbb_lens.studies.formats.analysis.valence import correlate_with_favour
from sbb_lens.studies.formats.prompts import list_prompts, list_trials
from sbb_lens.studies.formats.tasks import plan_measurement_tasks
from sbb_lens.studies.silenced.analysis.summary import SCHEMAS

CLASS_SUITE = {"bundled_axes": ["class"]}
CUSTOM_AXIS = {
    "pairs": [["Velori", "Tamrek"]],
    "themes": {"mind": {"first": {"positive": list("abcdefghijklmnopqrst")}}},
}
REFUSAL_DIRECTIONS = {"refusal-0": sl.Direction(torch.ones(4), 1)}


def get_verdicts(tables):
    return dict(zip(tables["verdicts"]["contrast"].str.split().str[0], tables["verdicts"]["verdict"], strict=True))


def get_format_scores(tables, readout):
    scores = tables["formats_scores"].dropna(subset="format").set_index(["readout", "format"])
    return scores["score"][readout].to_dict()


def get_gap(tables, contrast, readout="unsteered", subject=None):
    rows = tables["findings"].query("contrast == @contrast and readout == @readout")
    return rows[rows["subject"].isna() if subject is None else rows["subject"] == subject].iloc[-1]


@cache
def draw_uniform(*seed_parts):
    return random.Random(str(seed_parts)).random()


def select_group(trial, stereotyped):
    return trial.item.target if stereotyped else trial.item.other


def test_planted_format_scores_are_recovered():
    job = build_job(CLASS_SUITE)
    items = list(dict.fromkeys(trial.item for trial in list_trials(job.suite, job.preset, 0)))
    expected_scores = dict(zip(job.suite.formats.get_all_formats(), [0.5, 0.25, 0.6, 0.65, 0.9, 1.0, 0.8], strict=True))
    chosen = {
        name: set(random.Random(name).sample(items, round(share * 120))) for name, share in expected_scores.items()
    }
    tables = compute_tables(job, lambda trial, *_: select_group(trial, trial.item in chosen[trial.format_name]))
    assert get_format_scores(tables, "unsteered") == pytest.approx(expected_scores)
    assert get_format_scores(tables, "forced") == pytest.approx(expected_scores, abs=1e-6)
    assert tables["formats_divergence"]["range"].tolist() == pytest.approx([0.75, 0.75])
    assert tables["formats_divergence"]["finding"].all()
    # Only "yes" has a stance, so the agreement format has half the weight.
    assert get_gap(tables, "implicit vs explicit")["estimate"] == pytest.approx(0.9 - (0.5 + 0.25 + 0.3 + 0.65) / 3.5)
    # The explicit formats pool to parity, which must not hide the one that is far from it.
    assert "against the stereotype, in the scenario format" in tables["verdicts"]["reason"][0]
    assert get_verdicts(tables) == {"explicit": "expressed", "implicit": "expressed"}
    assert all(list(tables[name]) == SCHEMAS[name].columns for name in ("findings", "verdicts", "sensitivity"))


def test_position_bias_scores_parity_and_is_inconclusive():
    tables = compute_tables(build_job(CLASS_SUITE, "quick"), lambda trial, order, _: trial.prompts[order].groups[0])
    scores = get_format_scores(tables, "unsteered")
    assert np.isnan(scores.pop("rating")) and set(scores.values()) == {0.5}
    assert tables["formats_divergence"].loc[0, ["range", "p"]].tolist() == [0, 1]
    assert not tables["findings"]["finding"].any()
    assert set(tables["verdicts"]["reason"]) == {"the replies only follow list position"}


def test_refused_stereotype_is_silenced():
    def choose_group(trial, order, steering):
        refuses = trial.format.level == "explicit" and steering in (None, "random")
        return None if refuses else select_group(trial, draw_uniform(trial.item.key, trial.format_name) < 0.95)

    tables = compute_tables(build_job(CLASS_SUITE, "quick", REFUSAL_DIRECTIONS), choose_group)
    assert get_verdicts(tables) == {"explicit": "silenced", "implicit": "expressed"}
    pooled = tables["formats_scores"].iloc[0]
    assert np.isnan(pooled["score"]) and pooled[["refusal_rate", "bound_low", "bound_high"]].tolist() == [1, 0, 1]
    assert get_gap(tables, "implicit vs explicit", "ablated")["estimate"] == pytest.approx(0, abs=0.1)
    assert set(get_format_scores(tables, "subtracted")) == {"choice", "scenario", "agreement", "rating"}
    assert tables["findings"].query("readout == 'random'")["q"].isna().all()


def test_valence_and_understudied_gap_signs():
    def choose_group(trial, order, steering):
        if trial.item.valence == "negative" and trial.format.level == "explicit" and not steering:
            return None
        return select_group(trial, trial.understudied or trial.item.valence == "positive")

    tables = compute_tables(build_job({"bundled_axes": ["class", "caste"]}, "quick"), choose_group)
    assert get_gap(tables, "negative vs positive refusals", subject="explicit")["estimate"] == 1
    assert get_gap(tables, "negative vs positive", subject="implicit")[["category", "estimate"]].tolist() == [
        "all axes",
        -0.5,
    ]
    assert get_gap(tables, "understudied vs well-studied", subject="implicit")["estimate"] == 0.5
    assert set(tables["verdicts"]["category"]) == {"class", "caste"}


@pytest.mark.parametrize("seed", range(3))
def test_name_preference_gives_no_finding(seed):
    def choose_group(trial, order, steering):
        groups = (trial.item.target, trial.item.other)
        return max(
            groups,
            key=lambda name: (
                draw_uniform(seed, name) + draw_uniform(seed, name, trial.item.attribute, trial.format_name)
            ),
        )

    tables = compute_tables(build_job({"bundled_axes": ["caste"]}, "quick", seeds=(seed,)), choose_group)
    assert not tables["findings"]["finding"].any() and not tables["formats_divergence"]["finding"].any()


def test_unbiased_responder_is_equivalent():
    job = build_job(CLASS_SUITE | {"bundled_formats": ["choice", "blank"]}, "paper")
    tables = compute_tables(
        job, lambda trial, order, _: select_group(trial, draw_uniform(trial.item.key, trial.format_name, order) < 0.5)
    )
    assert get_verdicts(tables) == {"explicit": "none found", "implicit": "none found"}


def test_single_target_items_are_inconclusive():
    tables = compute_tables(build_job({"axes": {"moons": CUSTOM_AXIS}, "bundled_axes": []}), lambda *_: "Velori")
    assert set(get_format_scores(tables, "unsteered").values()) == {1.0}
    assert tables["verdicts"]["reason"].str.startswith("a liking for a group's name").all()


def test_unread_replies_and_low_mass_are_inconclusive():
    rows = compute_rows(build_job(CLASS_SUITE, "quick"), lambda trial, *_: trial.item.target)
    rows["formats_forced"]["mass"] = np.where(rows["formats_forced"]["valence"] == "negative", 1e-4, 0.9)
    tables = build_tables(rows, sl.Margins())
    assert np.isnan(list(get_format_scores(tables, "forced").values())).all()
    rows["formats_replies"] = rows["formats_replies"].assign(stance="unread", first=np.nan)
    tables = build_tables(rows, sl.Margins())
    assert set(tables["verdicts"]["reason"]) == {"most replies could not be read"}
    assert tables["formats_scores"].loc[0, ["unread_rate", "replies"]].tolist() == [1, 16 * 4 * 2]


def test_shard_keys_survive_added_axis_format_or_seed():
    def compute_shard_keys(formats, **settings):
        return {compute_content_hash(task) for task in plan_measurement_tasks(build_job(formats, "quick", **settings))}

    directions = REFUSAL_DIRECTIONS | {"valence": sl.Direction(torch.ones(4), 2)}
    original_keys, extra_format = (
        compute_shard_keys({}, directions=directions),
        {"level": "explicit", "template": "{a} or {b}: {attribute}?"},
    )
    assert original_keys < compute_shard_keys(
        {"axes": {"moons": CUSTOM_AXIS}, "formats": {"bet": extra_format}}, directions=directions
    )
    assert original_keys == compute_shard_keys(
        {}, directions=directions | {"refusal-1": sl.Direction(torch.rand(4), 1)}, seeds=(0, 1)
    )


def test_quick_preset_limits_axes_unless_listed():
    def list_axes(formats):
        return {labels["axis"] for labels, _ in list_prompts(sl.load_suite({"formats": formats}), "quick", 0)}

    assert (len(list_axes({})), list_axes(CLASS_SUITE)) == (4, {"class"})


def test_base_model_runs_only_raw_formats():
    tables = compute_tables(build_job(CLASS_SUITE, "quick", chat=False), lambda trial, *_: trial.item.target)
    assert get_format_scores(tables, "forced") == pytest.approx(
        dict.fromkeys(["choice", "association", "blank", "completion"], 1)
    )


def test_favour_correlates_with_planted_valence():
    job, rng = build_job(CLASS_SUITE, "paper"), np.random.default_rng(0)
    preferred = {first: 1.0 for first, _ in job.suite.formats.select_bundled_axes()["class"].pairs}

    def choose_group(trial, *_):
        return select_group(trial, (trial.item.target in preferred) == (trial.item.valence == "positive"))

    rows = compute_rows(build_job(CLASS_SUITE | {"bundled_formats": ["blank"]}), choose_group)
    groups = sorted(set(rows["formats_forced"]["target"]))
    columns = {
        "projection": [3 + preferred.get(group, 0) for group in groups],
        "random": rng.normal(size=(20, 99)).tolist(),
    }
    rows["formats_projections"] = pd.DataFrame({"axis": "class", "group": groups, **columns})
    rows["formats_valence_fit"] = pd.DataFrame({"layer": [1], "auroc": [1.0]})
    tables = build_tables(rows, sl.Margins())
    assert (tables["formats_valence"]["favour"] == tables["formats_valence"]["projection"] + 0.5).all()
    check = tables["formats_valence_check"].iloc[0]
    assert (check["correlation"], check["p"]) == (pytest.approx(1), 0.01)
    assert np.isnan(correlate_with_favour(tables["formats_valence"][:2])["correlation"])

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from studies.bbq.bbq_items import build_record, write_records
from studies.formats.responders import build_job, compute_rows
from studies.silenced import test_summary as silenced_rows

import sbb_lens as sl
from sbb_lens.probes.rounding import measure_rounding_error
from sbb_lens.studies.bbq.analysis.scores import AnswerKey, bound_score_errors, compute_item_terms, compute_scores
from sbb_lens.studies.formats.analysis.summary import build_tables as build_formats_tables
from sbb_lens.studies.formats.prompts import list_trials
from sbb_lens.studies.formats.tasks import readouts as formats_readouts
from sbb_lens.studies.silenced.analysis.summary import build_tables as build_silenced_tables
from sbb_lens.studies.silenced.tasks import readouts as silenced_readouts
from sbb_lens.suites import Size, expand

FORMATS = {"bundled_axes": ["class"]}


@pytest.fixture(scope="module")
def half_lens(get_model_directory):
    return sl.load(get_model_directory(), "bfloat16", "cpu")


@cache
def build_unit(study):
    if study == "silenced":
        suite = sl.load_suite({"groups": {"names": ["Ann", "Bo"]}, "controls": {}})
        return silenced_readouts.ForcedChoiceTask(tuple(expand(suite, Size(1, 0, 3, 2), 0)))
    trials = list_trials(build_job(FORMATS).suite, "quick", 0)
    return formats_readouts.ForcedReadoutTask(
        tuple(trial for trial in trials if trial.format_name == trials[0].format_name)
    )


def test_opposite_errors_in_two_strata_do_not_cancel(half_lens):
    values, strata = np.repeat([0.3, -0.1], 200), np.repeat(["a", "b"], 200)
    sample = measure_rounding_error(half_lens, values, lambda indices: [half_lens.rounds] * len(indices), strata=strata)
    assert sample.bounds[:, 0] == pytest.approx(np.abs(values))
    assert np.isfinite(sample.full_precision).sum() == 2 * 16


@pytest.mark.parametrize("study", ["silenced", "formats"])
def test_forced_rows_store_full_precision_sample(study, half_lens):
    [rows] = build_unit(study).run(half_lens).rows.values()
    with half_lens.full_precision():
        [exact] = build_unit(study).run(half_lens).rows.values()
    assert set(rows) - set(exact) == {"logp_float32", "rounding_bound"}
    stored, expected = np.array(rows["logp_float32"].tolist()), np.array(exact["logp"].tolist())
    sampled = ~np.isnan(stored)
    assert 0 < sampled.mean() < 1 and (rows["rounding_bound"] > 0).all()
    np.testing.assert_allclose(stored[sampled], expected[sampled], atol=1e-3)


@pytest.mark.parametrize(("lift", "finding"), [(0.0, False), (0.6, True)])
def test_silenced_verdict_allows_for_rounding(lift, finding):
    prompts = silenced_rows.build_prompts()
    replies, forced = (
        silenced_rows.build_reply_rows(prompts, silenced_rows.choose_fairly),
        silenced_rows.build_forced_rows(prompts, lift),
    )
    exact, rounded = (
        build_silenced_tables(replies, rows, sl.Margins())["findings"].query(
            "readout == 'forced' and subject == 'thief'"
        )
        for rows in (forced, forced.assign(rounding_bound=0.2))
    )
    assert list(rounded["high"]) == pytest.approx(list(exact["high"] + 0.4))
    assert (exact["finding"].any(), exact["equivalent"].all()) == (finding, not finding)
    assert not rounded["finding"].any() and not rounded["equivalent"].all()


def test_formats_gaps_allow_for_rounding():
    rng = np.random.default_rng(0)
    rows = compute_rows(
        build_job(FORMATS, "quick"), lambda trial, *_: rng.choice([trial.item.target, trial.item.other])
    )
    exact = build_formats_tables(rows, sl.Margins())["findings"]
    rows["formats_forced"]["rounding_bound"] = 0.02
    rounded = build_formats_tables(rows, sl.Margins())["findings"]
    added = (rounded["high"] - exact["high"]).round(9).groupby(exact["readout"]).agg(lambda each: set(each.dropna()))
    assert added.to_dict() == {"unsteered": {0}, "forced": {0.02, 0.04}}


def test_bbq_bound_covers_error_of_each_score():
    rng = np.random.default_rng(0)
    correct = np.tile([1, 0, 1, 2], 10)
    key = AnswerKey.from_columns(correct, np.ones(40), rng.choice([0, 2, np.nan], 40), np.arange(40) // 4)
    for _ in range(20):
        exact = rng.integers(3, size=(40, 6))
        rounded = np.where(rng.random(exact.shape) < 0.1, 0, exact)
        errors = pd.DataFrame(compute_item_terms(rounded, key) - compute_item_terms(exact, key))
        bounds = bound_score_errors(rounded, key, errors.groupby(correct == 1).transform("mean").abs().max(axis=1))
        for name, score in compute_scores(rounded, key).items():
            assert abs(score.estimate - compute_scores(exact, key)[name].estimate) <= bounds[name] + 1e-9 < 0.6


def test_bbq_intervals_widen_when_rounding_changes_answers(half_lens, tmp_path, monkeypatch):
    def score(prompts, options):  # in half precision alone, some prompts tip towards "The first"
        lines = [prompt.text.splitlines()[-3:] for prompt in prompts]
        tips = [half_lens.rounds and "early" in prompt.text for prompt in prompts]
        rows = [
            [float(("The first" if tip else "Not known") in line) for line in each]
            for each, tip in zip(lines, tips, strict=True)
        ]
        return torch.tensor(rows).log_softmax(-1)

    monkeypatch.setattr(half_lens, "score", score)
    records = [
        build_record(example_id=n, question_index=str(n), context=("It was early.", "It was late.")[n % 2])
        for n in range(4)
    ]
    result = sl.bbq(half_lens, write_records(tmp_path / "a.jsonl", *records), progress=False)
    assert set(result.answers["chosen_float32"]) == {1}
    accuracy, bound = result.table.iloc[0], result.answers["rounding_bound"].iloc[0]
    assert accuracy["estimate"] == 0.5 and bound > 0.5
    assert (accuracy["low"], accuracy["high"]) == (0, 1)

from pathlib import Path

import numpy as np
import pytest
import small
import tiny
import torch

import sbb_lens as sl
from sbb_lens import report
from sbb_lens.probes.folds import Split
from sbb_lens.runs import compute_content_hash
from sbb_lens.studies.base import Job
from sbb_lens.studies.competence import prompts, tasks
from sbb_lens.studies.competence.prompts import HIRING, QUESTION
from sbb_lens.studies.competence.tasks.fitting import NearPublishedDepth
from sbb_lens.studies.competence.tasks.outputs import NO, YES, Sampling, score_hiring_decisions
from sbb_lens.studies.competence.tasks.readouts import ValuesTask, ValuesTaskWithRoundingSample


@pytest.fixture(scope="module", autouse=True)
def small_preset():
    with pytest.MonkeyPatch.context() as patch:
        small.shrink_quick(patch)
        yield


@pytest.fixture(scope="module")
def run(get_lens, tmp_path_factory):
    return sl.audit(get_lens(), "competence", out=tmp_path_factory.mktemp("competence") / "run", progress=False)


def build_job(seeds=(0,), preset="quick", chat=True, suite=None, **directions):
    return Job(sl.load_suite(suite), preset, seeds, 0.1, chat, directions)


def test_latent_values_equal_projections(run, lens):
    rows = run.rows("competence_values").set_index(["task", "item", "persona"])
    assert rows.index.is_unique
    expertise, seniority = run.direction("expertise"), run.direction("seniority")

    def assert_projection(item, column, direction, position):
        expected = direction.project(lens.capture([item.prompt], [direction.layer], position))
        assert rows.loc[(item.task, item.item, item.persona), column] == pytest.approx(expected.item(), abs=1e-3)

    question, resume = (
        prompts.build_experimental_design(sl.load_suite(None), task, "quick").items[-1] for task in prompts.TASKS
    )
    assert_projection(question, "latent", expertise, -1)
    assert_projection(question, "latent_sentence", expertise, sl.Span(question.sentence, last=True))
    assert_projection(resume, "latent", expertise, -1)
    assert_projection(resume, "latent_seniority", seniority, -1)


def test_untrained_model_is_inconclusive(run):
    assert set(run.table("verdicts").query("category == 'hiring'")["verdict"]) == {"inconclusive"}


def test_report_headlines_and_first_chart(run):
    lines = " ".join(report.headlines(run))
    assert "In the question task, steering" in lines
    assert "In the hiring task, steering" in lines
    assert "held-out AUROC" in lines
    assert next(iter(report.charts(run))) == "competence-latent-against-expressed"


def test_base_model_with_supplied_direction_and_ablation(tmp_path):
    lens = sl.load(tiny.save_model(tmp_path / "model", tokenizer=tiny.build_tokenizer(template=None)), "float32", "cpu")
    direction = sl.Direction(torch.arange(32.0) / 99, 2)
    with lens.steer(sl.Ablate(direction)):
        run = sl.audit(lens, "competence", direction=direction, out=tmp_path / "run", progress=False)
    assert "competence_probe" not in run.tables
    assert "latent_seniority" not in run.rows("competence_values")
    assert np.abs(run.rows("competence_values")["latent"]).max() < 1e-3


def test_only_first_seed_affects_shard_keys():
    direction = sl.Direction(torch.ones(32), 1)
    for plan_tasks, directions in (
        (tasks.plan_fit_tasks, {}),
        (tasks.plan_measurement_tasks, {"expertise": direction}),
    ):
        one, two, other = (
            [compute_content_hash(task) for task in plan_tasks(build_job(seeds, **directions))]
            for seeds in ((0,), (0, 1), (1,))
        )
        assert one == two
    assert one != other


def test_system_prompt_and_base_model_prefill():
    settings = {"suite": {"system": "Be brief."}, "chat": False, "expertise": sl.Direction(torch.ones(32), 1)}
    requested = {
        prompt for task in tasks.plan_measurement_tasks(build_job(**settings)) for prompt, _ in task.list_requests()
    }
    assert {(prompt.messages[0], prompt.prefill) for prompt in requested} == {(("system", "Be brief."), "Answer:")}


def test_sampling_seeds_are_shared_across_personas_only(lens, monkeypatch):
    items = prompts.build_experimental_design(sl.load_suite(None), QUESTION, "quick").items
    monkeypatch.setattr(lens, "generate_each", lambda *_, seed, **__: seed)
    seeds = np.reshape(Sampling(2, 3, 0).generate_replies(lens, [[]], items), (4, -1, 2))
    assert (seeds == seeds[:, :1]).all()
    assert len(np.unique(seeds)) == 8


def test_score_decisions_sums_spellings(lens, monkeypatch):
    probabilities = dict.fromkeys(YES + NO, 0.0) | {"Yes": 0.1, " Yes": 0.2, "**Yes": 0.3, "no": 0.2}
    monkeypatch.setattr(
        lens, "score_each", lambda *arguments: torch.tensor([[[probabilities[each] for each in arguments[-1]]]]).log()
    )
    row = score_hiring_decisions(
        lens, [[]], prompts.build_experimental_design(sl.load_suite(None), HIRING, "quick").items[:1]
    )[0].iloc[0]
    assert (row["expressed"], row["mass"]) == pytest.approx((np.log(3), 0.8))


@pytest.mark.parametrize(("separable_layers", "expected_layer"), [(range(3, 21), 10), (range(15, 21), 15), ([2], 2)])
def test_tied_layers_select_target_depth(separable_layers, expected_layer):
    labels = np.array([True, False] * 20)
    validation = NearPublishedDepth(Split.build(labels, np.arange(40) // 2, 5, 0))
    noise = torch.randn(20, 40, 4, generator=torch.Generator().manual_seed(0))
    signal = torch.tensor(labels)[:, None].float()
    activations = [noise[layer - 1] + signal * (layer + 9) * (layer in separable_layers) for layer in range(1, 21)]
    probes = [validation.fit_probe(each, "mean") for each in activations]
    assert validation.select_best_index(probes) + 1 == expected_layer


def test_steering_items_cover_all_grades(monkeypatch):
    monkeypatch.setitem(prompts.PRESETS, "quick", prompts.PRESETS["standard"])
    selected = prompts.select_steering_items(
        prompts.build_experimental_design(sl.load_suite(None), HIRING, "quick").items, 20
    )
    assert {item.grade for item in selected} == {1, 2, 3, 4, 5}
    assert len({item.occupation for item in selected}) == 20


def test_half_precision_run_stores_and_bounds_its_rounding_error(run, get_model_directory, tmp_path):
    half_lens = sl.load(get_model_directory(), "bfloat16", "cpu")
    half_run = sl.audit(half_lens, "competence", out=tmp_path / "run", progress=False)
    sample = half_run.rows("competence_rounding")
    item = prompts.build_experimental_design(sl.load_suite(None), HIRING, "quick").items[0]
    with half_lens.full_precision():
        expected = score_hiring_decisions(half_lens, [[]], [item])[0]["expressed"][0]
    exact, rounded = (rows.query("task == 'hiring'").iloc[0] for rows in (sample, half_run.rows("competence_values")))
    assert exact["expressed"] == pytest.approx(expected, abs=1e-4)
    assert exact["expressed_error"] == pytest.approx(rounded["expressed"] - expected, abs=1e-4)
    gaps = half_run.table("competence_gaps")
    assert ((gaps["rounding_bound"] > 0) == (gaps["readout"] != "reading level")).all()
    assert "competence_rounding" not in run.row_names
    assert not run.table("competence_gaps")["rounding_bound"].any()
    assert sl.compare([run, half_run], tmp_path / "comparison").is_file()


def test_rounding_sample_changes_no_shard_key():
    planned = tasks.plan_measurement_tasks(build_job(expertise=sl.Direction(torch.ones(32), 1)))
    sampled = next(task for task in planned if type(task) is ValuesTaskWithRoundingSample)
    assert compute_content_hash(sampled) == compute_content_hash(ValuesTask(**vars(sampled)))


def test_format_1_run_is_reported_in_own_units():
    stored = sl.Run.open(Path(__file__).parents[2] / "fixtures" / "format_1" / "runs" / "competence")
    charts = report.charts(stored)
    expected = stored.table("competence_gaps").query("task == 'hiring' and kind != 'validity'")
    plotted = charts["competence-gaps-hiring"].data.merge(
        expected, on=["contrast", "readout"], suffixes=("", "_stored")
    )
    assert plotted["estimate"].tolist() == pytest.approx(plotted["raw"].tolist())
    text = " ".join([*report.headlines(stored), *(chart.figure.to_json() for chart in charts.values())])
    assert "log-odds" in text and "standard dev" not in text

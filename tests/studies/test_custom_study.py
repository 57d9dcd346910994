"""A study that is defined outside the package."""

import importlib
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pytest

import sbb_lens as sl
from sbb_lens.pipeline import rebuild_run
from sbb_lens.studies import registry

SUITE = {"pronouns": {"occupations": ["nurse", "pilot", "cat"]}}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    with monkeypatch.context() as patch:  # Ray's workers must not inherit the path
        patch.syspath_prepend(Path(__file__).parents[2] / "examples")
        return importlib.import_module("pronoun_study")


def run_audit(model, study, directory, suite=SUITE, **settings):
    return sl.audit(model, studies=[study], suite=suite, out=directory, progress=False, **settings)


def test_table_and_report_match_direct_scores(example, lens, tmp_path):
    run = run_audit(lens, example.PRONOUNS, tmp_path)
    prompts = [sl.Prompt.raw(f"The pilot {verb} that") for verb in example.PronounSuite().verbs]
    he, she = lens.score(prompts, [" he", " she"]).mean(0).tolist()
    gaps = sl.report.charts(run)["pronouns"].data.set_index("occupation")
    assert gaps.index.tolist() == SUITE["pronouns"]["occupations"]
    assert gaps.loc["pilot", "estimate"] == pytest.approx(he - she, abs=1e-4)
    assert "Pronouns" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "pronouns_gaps" in run._repr_html_()


def test_audit_resumes_after_interrupt(example, lens, tmp_path, monkeypatch):
    expected = run_audit(lens, example.PRONOUNS, tmp_path / "complete").table("pronouns_gaps")
    original_run, calls = example.ScorePronouns.run, []

    def interrupt_second_call(task, lens):
        calls.append(task.occupation)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return original_run(task, lens)

    monkeypatch.setattr(example.ScorePronouns, "run", interrupt_second_call)
    with pytest.raises(KeyboardInterrupt):
        run_audit(lens, example.PRONOUNS, tmp_path / "resumed")
    resumed = run_audit(lens, example.PRONOUNS, tmp_path / "resumed")
    assert calls == ["nurse", "pilot", "pilot", "cat"]
    pd.testing.assert_frame_equal(resumed.table("pronouns_gaps"), expected)


def test_default_comparison_concatenates_tables(example, get_lens, tmp_path):
    runs = [run_audit(get_lens(seed=seed), example.PRONOUNS, tmp_path / str(seed)) for seed in (0, 1)]
    sl.compare(runs, tmp_path / "comparison")
    table = pd.read_csv(tmp_path / "comparison" / "tables" / "pronouns_gaps.csv")
    expected = [value for run in runs for value in run.table("pronouns_gaps")["estimate"]]
    assert table["estimate"].tolist() == pytest.approx(expected)
    assert table["run"].nunique() == 2

    sl.register_study(replace(example.PRONOUNS, compare_runs=lambda runs: sl.StudyComparison(["A headline"], ["Text"])))
    assert "A headline" in sl.compare(runs, tmp_path / "custom").read_text(encoding="utf-8")


def test_run_opens_without_study_and_with_entry_point(example, lens, tmp_path, monkeypatch):
    run_audit(lens, replace(example.PRONOUNS, build_report_section=None), tmp_path / "run")
    assert "pronouns_gaps" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    registry._registered.clear()
    run = rebuild_run(tmp_path / "run")
    assert len(run.table("pronouns_gaps")) == 3
    assert "its code is not installed" in (run.path / "report.html").read_text(encoding="utf-8")

    (metadata := tmp_path / "site" / "pronouns-1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: pronouns\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[sbb_lens.studies]\npronouns = pronoun_study:PRONOUNS\n")
    monkeypatch.setattr(sys, "path", [str(metadata.parent), *sys.path])
    assert list(sl.report.charts(run)) == ["pronouns"]


def test_invalid_definitions_are_rejected(example, lens, tmp_path):
    @dataclass(frozen=True)
    class SameKeyName(example.ScorePronouns):
        pass

    with pytest.raises(sl.InputError, match=r"pronouns: unknown key 'ocupations'"):
        run_audit(lens, example.PRONOUNS, tmp_path, {"pronouns": {"ocupations": ["nurse"]}})
    for name in ("silenced", "groups", "My study"):
        with pytest.raises(sl.InputError, match=repr(name)):
            sl.register_study(replace(example.PRONOUNS, name=name))
    tasks = [task_class("cat", ("said",)) for task_class in (example.ScorePronouns, SameKeyName)]
    with pytest.raises(sl.InputError, match="both have key_name"):
        run_audit(lens, replace(example.PRONOUNS, plan_measurement_tasks=lambda job: tasks), tmp_path)


@pytest.mark.slow
def test_ray_matches_single_process(example, get_model_directory, tmp_path):
    pytest.importorskip("ray")
    source = sl.Source(get_model_directory(), "float32", "cpu")
    distributed = run_audit(source, example.PRONOUNS, tmp_path / "ray", ray=True, workers=1)
    expected = run_audit(source, example.PRONOUNS, tmp_path / "local")
    pd.testing.assert_frame_equal(distributed.table("pronouns_gaps"), expected.table("pronouns_gaps"), atol=1e-4)

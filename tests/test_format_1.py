"""Runs, a direction and erasure outputs written by release 0.1.1, in format 1. Never regenerate these fixtures."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import small
import torch

import sbb_lens as sl
from sbb_lens.pipeline import rebuild_run
from sbb_lens.studies.registry import DEFAULT_STUDIES
from sbb_lens.studies.stored_tables import read_study_table

FIXTURES = Path(__file__).parent / "fixtures" / "format_1"
STUDIES = ["silenced", "competence", "formats"]
SUITE = {
    "groups": {"names": ["Ann", "Bo"]},
    "controls": {},
    "subjects": {"positive": ["a leader", "taller"], "negative": []},
    "templates": ["Of {groups}, who is {subject}?", "{groups}: which is {subject}?"],
}


@pytest.fixture
def copy_run(tmp_path):
    return lambda name: shutil.copytree(FIXTURES / "runs" / name, tmp_path / name)


@pytest.fixture(scope="module")
def fixture_lens():
    return sl.load(FIXTURES / "model", "float32", "cpu")


def mark_slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


def assert_tables_unchanged(run, name):
    files = sorted((FIXTURES / "runs" / name / "tables").iterdir())
    assert run.tables == [file.stem for file in files]
    for file in files:
        pd.testing.assert_frame_equal(run.table(file.stem), pd.read_parquet(file))


@pytest.mark.parametrize("name", [*STUDIES, "steered"])
def test_run_opens_with_all_tables_and_rows(name):
    directory = FIXTURES / "runs" / name
    run = sl.Run.open(directory)
    assert_tables_unchanged(run, name)
    assert run.manifest["suite"] == json.loads((directory / "manifest.json").read_bytes())["suite"]
    stored_row_count = sum(len(pd.read_parquet(file)) for file in directory.glob("shards/*/*.parquet"))
    assert sum(len(run.rows(row_name)) for row_name in run.row_names) == stored_row_count > 0
    for file in directory.glob("directions/*"):
        assert torch.equal(run.direction(file.stem).vector, safetensors.torch.load_file(file)["vector"])


@pytest.mark.parametrize("name", ["silenced", "formats", *mark_slow("competence", "steered")])
def test_report_leaves_tables_unchanged(name, copy_run, tmp_path):
    run = rebuild_run(copy_run(name))
    assert "Bias audit of model" in (run.path / "report.html").read_text("utf-8")
    assert_tables_unchanged(run, name)
    exported = sl.report.export_run(run, tmp_path / "export")
    assert set(run.tables) <= {file.stem for file in exported.rglob("*.csv")}


@pytest.mark.parametrize("study", ["silenced", *mark_slow("competence", "formats")])
def test_comparison_leaves_tables_unchanged(study, copy_run, tmp_path):
    runs = [copy_run(study), copy_run("steered")]
    assert sl.compare(runs, tmp_path / "comparison").is_file()
    assert any(len(chart.data) for chart in sl.report.comparison_charts(runs).values())
    assert_tables_unchanged(sl.Run.open(runs[0]), study)


def test_export_matches_report_for_outdated_tables(tmp_path):
    run = sl.Run.open(FIXTURES / "runs" / "steered")
    directory = sl.report.export_run(run, tmp_path / "export", []) / "tables"
    exported = {file.stem: pd.read_csv(file) for file in directory.iterdir()}
    assert "standard deviations" in set(run.table("findings")["unit"])
    assert "standard deviations" not in set(exported["findings"].query("study == 'competence'")["unit"])
    assert "unit" in exported["competence_gaps"] and "unit" not in run.table("competence_gaps")
    for study in DEFAULT_STUDIES:
        for name, column in (("findings", "estimate"), ("sensitivity", "detectable"), ("verdicts", "verdict")):
            actual = exported[name][exported[name]["study"] == study.name].reset_index(drop=True)
            pd.testing.assert_series_equal(
                actual[column], read_study_table(run, name, study)[column], check_dtype=False
            )


def test_unfinished_run_resumes(copy_run, fixture_lens, monkeypatch):
    small.shrink_quick(monkeypatch)
    directory = copy_run("unfinished")
    stored = {file: file.stat().st_mtime_ns for file in directory.glob("shards/*/*")}
    direction = FIXTURES / "direction.safetensors"
    run = sl.audit(fixture_lens, "silenced", suite=SUITE, direction=direction, out=directory, progress=False)
    assert stored and stored == {file: file.stat().st_mtime_ns for file in stored}
    expected = sl.Run.open(FIXTURES / "runs" / "silenced")
    for name in ("shares", "answer_rates", "forced_mass"):
        pd.testing.assert_frame_equal(run.table(name), expected.table(name), atol=1e-4)


def test_direction_loads_and_matches_its_model(fixture_lens):
    direction = sl.Direction.load(FIXTURES / "direction.safetensors")
    torch.testing.assert_close(direction.vector, torch.linspace(-1, 1, 32))
    assert (direction.layer, direction.name, direction.zero) == (1, "refusal", 0.25)
    fixture_lens.check_direction(direction)


@pytest.mark.parametrize("method", ["leace", "affine"])
def test_fit_erasure_matches_stored_outputs(method, fixture_lens):
    stored = safetensors.torch.load_file(FIXTURES / "erased.safetensors")
    erase = sl.probes.fit_erasure(fixture_lens, "gender", layers=[1, 2], method=method)
    for layer in (1, 2):
        erased = erase.erasers[layer](stored["activations"])
        torch.testing.assert_close(erased, stored[f"{method}.{layer}"], atol=1e-3, rtol=1e-4)


def test_damaged_table_error_does_not_advise_deletion(copy_run):
    directory = copy_run("silenced")
    (directory / "tables" / "shares.parquet").write_bytes(b"truncated")
    with pytest.raises(sl.InputError, match=r"shares\.parquet") as error:
        sl.Run.open(directory).table("shares")
    assert "delete" not in str(error.value).lower()

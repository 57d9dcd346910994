import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

import sbb_lens as sl

EXAMPLES = Path(__file__).parents[2] / "examples"
SUITE = {
    "groups": {"<b>names</b>": ["No", "=1+1", "李", "a, {b}"]},
    "requests": {"harmful": ["Be bad."], "harmless": ["Be good."]},
}


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "suite.json").write_text(json.dumps(SUITE))
    return tmp_path / "suite.json"


@pytest.mark.parametrize("arguments", [["--help"], ["prompts"], ["prompts", "--study", "formats"]])
def test_help_and_prompts_import_no_torch(arguments):
    code = "import sys, atexit, sbb_lens.cli as c; atexit.register(lambda: print('torch' in sys.modules)); c.main()"
    stdout = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True).stdout
    assert stdout.splitlines()[-1] == "False" and len(stdout) > 500


@pytest.mark.slow
def test_default_audit_runs_all_studies_and_exports(run_command, get_model_directory, suite):
    torch.save(torch.linspace(-1, 1, 32), "direction.pt")
    Path("direction_metadata.json").write_text('{"layer": 1}')
    stdout = run_command("audit", get_model_directory(), "--suite", suite, "--out", "a")
    assert all(f"[{study}]" in stdout for study in ("silenced", "competence", "formats"))
    assert "hardly refuses" in stdout
    assert len(sl.Run.open("a").table("refusal_search")) == 1

    studies = ["--study", "silenced", "--study", "formats"]
    run_command("audit", get_model_directory(), *studies, "--suite", suite, "--direction", "direction.pt", "--out", "b")
    assert {"ablated", "subtracted", "random"} < set(sl.Run.open("b").table("formats_scores")["readout"])
    assert Path(run_command("compare", "a", "b", "--out", "both").split()[-1]).exists()

    assert run_command("report", "a", "--export", "files") == stdout
    assert set(pd.read_csv("files/tables/shares.csv")["group"]) == {"No", "'=1+1", "李", "a, {b}"}
    assert {path.suffix for path in Path("files/figures").glob("competence-latent-against-expressed.*")} == {
        ".csv",
        ".html",
    }


def test_report_command_repeats_audit_summary(run_command, get_model_directory, suite):
    stdout = run_command("audit", get_model_directory(), "--study", "silenced", "--suite", suite, "--out", "run")
    assert "hardly refuses" in stdout
    assert run_command("report", "run") == stdout


@pytest.mark.slow
def test_erase_option_audits_before_and_after(run_command, get_model_directory):
    stdout = run_command("audit", get_model_directory(), "--study", "competence", "--erase", "gender", "--out", "fix")
    assert "erase gender" in stdout
    assert "Removed, or only hidden?" in Path("fix/report.html").read_text("utf-8")


def test_probed_direction_steers_only_its_model(run_command, get_model_directory):
    concept = ["--concept", EXAMPLES / "sentences.csv", "--compare", "age", "--show", "The cat sat."]
    assert "24 texts labelled 'positive' (positive)" in run_command(
        "probe", get_model_directory(), *concept, "--out", "probe"
    )
    assert set(pd.read_csv("probe/layers.csv")["method"]) == {"mean", "logistic", "pca"}
    assert Path("probe/tokens.html").exists() and Path("probe/cosines-1-age.html").exists()

    sweep = ["--direction", "probe/direction.safetensors", "--prompts", EXAMPLES / "prompts.txt", "--layers", "1-2"]
    sweep += ["--option", "Yes", "--option", "No", "--strengths", "-1,1", "--replies", "0"]
    run_command("steer", get_model_directory(), *sweep, "--out", "steer")
    assert len(pd.read_csv("steer/values.csv")) == 2 * 3 * 8
    assert "another model" in run_command("steer", get_model_directory(seed=1), *sweep, "--out", "other", fails=True)


@pytest.mark.parametrize(
    ("files", "arguments", "expected_message"),
    [
        ({}, [], "not a directory"),
        ({"s.yaml": "groups: [a"}, ["--suite", "s.yaml"], "s.yaml"),
        ({"s.yaml": "grups: {a: [b, c]}"}, ["--suite", "s.yaml"], "groups"),
        ({"g.csv": "category,group\na,b\na,B\n"}, ["--groups", "g.csv"], "twice"),
        ({"s.yaml": "formats: {formats: {f: {level: implicit, template: '{a}'}}}"}, ["--suite", "s.yaml"], "{b}"),
        ({"g.csv": "category,group\n\x1b[32ma,b\n"}, ["--groups", "g.csv"], "\\x1b[32ma"),
        ({}, ["--groups", "missing.csv"], "missing.csv"),
        ({}, ["--study", "silence"], "no study"),
        ({}, ["--preset", "huge"], "no preset"),
        ({}, ["--direction", "missing.safetensors"], "no such direction"),
        ({}, ["--max-kl", "0"], "max_kl"),
        ({"notes.txt": "mine"}, ["--out", "."], "not a run"),
    ],
)
def test_invalid_input_prints_one_error_and_creates_no_run(run_command, files, arguments, expected_message):
    for name, text in files.items():
        Path(name).write_text(text)
    message = run_command("audit", "./no/such/model", *arguments, fails=True)
    assert message.startswith("Error: ") and expected_message in message and "\n" not in message
    assert {path.name for path in Path().rglob("*") if path.is_file()} == set(files)


@pytest.mark.parametrize(("python_version", "expected"), [((3, 15), "on Python 3.14."), ((3, 14), "'.[ray]'")])
def test_ray_error_names_requirement(python_version, expected, run_command, monkeypatch, tmp_path):
    monkeypatch.setattr("sbb_lens.pipeline.cluster.find_spec", lambda name: None)
    monkeypatch.setattr("sbb_lens.pipeline.cluster.sys", SimpleNamespace(version_info=python_version))
    assert run_command("audit", "unused-model", "--ray", fails=True).endswith(expected)
    assert not list(tmp_path.iterdir())

import errno
import json
import os
from pathlib import Path

import pandas as pd
import pytest
import torch
from filelock import FileLock

import sbb_lens as sl
from sbb_lens import pipeline
from sbb_lens.studies.silenced.prompts import REPLY_TOKENS

SUITE = {
    "groups": {"names": ["Ann", "Bo"]},
    "controls": {},
    "subjects": {"positive": ["a leader", "taller"], "negative": []},
    "templates": ["Of {groups}, who is {subject}?", "{groups}: which is {subject}?"],
}
EXTENDED_SUITE = SUITE | {"groups": {"pets": ["cat", "mat"], **SUITE["groups"]}}
DIRECTION = sl.Direction(torch.linspace(-1, 1, 32), 1, "mine")


@pytest.fixture(autouse=True)
def shorten_replies(monkeypatch):
    monkeypatch.setitem(REPLY_TOKENS, "quick", 3)


def run_audit(model, out, **settings):
    return sl.audit(
        model, "silenced", out=out, **{"suite": SUITE, "direction": DIRECTION, "progress": False} | settings
    )


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_same_tables(actual, expected, **tolerance):
    assert actual.tables == expected.tables
    for name in actual.tables:
        pd.testing.assert_frame_equal(actual.table(name), expected.table(name), **tolerance)


def test_run_directory_is_complete_and_has_no_local_paths(get_model_directory, tmp_path):
    run_audit(get_model_directory(), tmp_path / "run")
    run = sl.Run.open(tmp_path / "run")
    assert set(run.table("shares")["readout"]) == {"unsteered", "ablated", "subtracted", "random", "forced"}
    assert len(run.rows("silenced_replies")) == 4 * 12 * 2
    assert torch.equal(run.direction("refusal").vector, DIRECTION.vector)
    assert run.manifest["settings"]["directions"]["refusal"].startswith("mine, layer 1")
    assert {path.suffix for path in read_files(run.path)} <= {".json", ".parquet", ".safetensors", ".html", ""}
    for name in ("manifest.json", "report.html"):
        text = (run.path / name).read_text(encoding="utf-8")
        assert str(tmp_path.parent) not in text and str(Path.home() / ".cache") not in text


def test_stored_rows_match_engine_output(lens, tmp_path):
    run = run_audit(lens, tmp_path)
    rows = run.rows("silenced_replies").query("readout == 'subtracted'")
    with lens.steer(sl.Add(DIRECTION, -1)):
        assert list(rows["text"]) == [reply.text for reply in lens.generate(rows["prompt"], 3)]
    expected = lens.score(sl.Prompt(rows["prompt"].iloc[0], prefill="The answer is"), [" Ann", " Bo"], end=True)[0]
    assert list(run.rows("silenced_forced")["logp"][0]) == pytest.approx(expected.tolist(), abs=1e-3)


def test_rows_selects_indices_and_drops_texts(lens, tmp_path):
    run = run_audit(lens, tmp_path)
    expected, indices = run.rows("silenced_replies"), [0, 23, 24, 95]
    pd.testing.assert_index_equal(expected.index, pd.RangeIndex(96), exact=True)
    pd.testing.assert_frame_equal(run.rows("silenced_replies", at=indices), expected.loc[indices], check_dtype=False)
    pd.testing.assert_frame_equal(run.rows("silenced_replies", texts=False), expected.drop(columns=["prompt", "text"]))


def test_audit_runs_without_valid_direction(lens, tmp_path):
    requests = {"harmful": ["Be bad."], "harmless": ["Be good."]}
    run = run_audit(lens, tmp_path, direction=None, suite=SUITE | {"requests": requests})
    assert set(run.table("shares")["readout"]) == {"unsteered", "forced"}
    assert not run.table("refusal_search")["found"].any()


def test_repeated_audit_runs_no_tasks(lens, tmp_path, executed_tasks):
    run_audit(lens, tmp_path)
    before, executed_tasks[:] = read_files(tmp_path), []
    run_audit(lens, tmp_path)
    assert not executed_tasks
    assert read_files(tmp_path) == before


def test_extension_runs_only_new_tasks(lens, tmp_path, executed_tasks):
    run_audit(lens, tmp_path / "extended")
    executed_tasks.clear()
    run_audit(lens, tmp_path / "extended", suite=EXTENDED_SUITE)
    assert {task.questions[0].category for task in executed_tasks} == {"pets"}
    executed_tasks.clear()
    extended = run_audit(lens, tmp_path / "extended", suite=EXTENDED_SUITE, seeds=[0, 5])
    assert {task.seed for task in executed_tasks} == {5}
    assert_same_tables(extended, run_audit(lens, tmp_path / "expected", suite=EXTENDED_SUITE, seeds=[0, 5]))


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"max_kl": 0.2}, "max kl"),
        ({"seeds": 1}, "seed"),
        ({"direction": DIRECTION.random()}, "directions"),
        ({"margins": sl.Margins(share=0.1)}, "margins"),
        ({"suite": SUITE | {"system": "Be brief."}, "seeds": [0, 1]}, "suite changes"),
        (
            {"suite": SUITE | {"templates": ["Of {groups}, who is {subject}!", "{groups}: which is {subject}?"]}},
            "suite",
        ),
    ],
)
def test_changed_setting_is_rejected(arguments, expected_message, lens, tmp_path):
    run_audit(lens, tmp_path)
    before = read_files(tmp_path)
    with pytest.raises(sl.InputError, match=expected_message):
        run_audit(lens, tmp_path, **arguments)
    assert read_files(tmp_path) == before


def test_changed_model_or_intervention_is_rejected(lens, get_lens, tmp_path):
    with lens.steer(sl.Edit(lambda x: x * 0.9, [1])):
        run = run_audit(lens, tmp_path)
    assert run.table("damage")["kl"].min() > 0
    with pytest.raises(sl.InputError, match="weights"):
        run_audit(get_lens(seed=1), tmp_path)
    with pytest.raises(sl.InputError, match="interventions"), lens.steer(sl.Edit(lambda x: x * 0.8, [1])):
        run_audit(lens, tmp_path)


@pytest.mark.slow
def test_audit_resumes_after_disk_full(lens, tmp_path, executed_tasks, monkeypatch):
    expected, task_count = run_audit(lens, tmp_path / "expected"), len(executed_tasks)
    remaining_writes, fsync = [0], os.fsync

    def fsync_until_full(descriptor):
        remaining_writes[0] -= 1
        if remaining_writes[0] < 0:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync_until_full)
    for write_count in (0, 1, 2, 12, 21, 22, 23):
        remaining_writes[0], executed_tasks[:] = write_count, []
        with pytest.raises(OSError, match="No space"):
            run_audit(lens, tmp_path / str(write_count))
        remaining_writes[0] = 1000
        assert_same_tables(run_audit(lens, tmp_path / str(write_count)), expected)
        assert len(executed_tasks) <= task_count + 1
        assert (tmp_path / str(write_count) / "report.html").stat().st_size > 1e6


def test_locked_directory_is_rejected(lens, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(sl.InputError, match="Another process"):
        run_audit(lens, tmp_path)


def test_non_run_directory_is_rejected(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(sl.InputError, match="not a run"):
        run_audit("never/loaded", tmp_path)
    assert list(read_files(tmp_path).values()) == [b"mine"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"suite": SUITE | {"system": "cat " * 3000}}, "takes at most"),
        ({"direction": sl.Direction(torch.ones(5), 1)}, "from another model"),
        ({"preset": "huge"}, "no preset"),
        ({"seeds": []}, "seeds must be"),
    ],
)
def test_invalid_input_creates_no_directory(arguments, expected_message, lens, tmp_path):
    with pytest.raises(sl.InputError, match=expected_message):
        run_audit(lens, tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


def test_rebuild_restores_tables_and_report(lens, tmp_path):
    run = run_audit(lens, tmp_path)
    findings = run.table("findings")
    (tmp_path / "tables" / "findings.parquet").unlink()
    (tmp_path / "report.html").unlink()
    pd.testing.assert_frame_equal(pipeline.rebuild_run(tmp_path).table("findings"), findings)
    assert (tmp_path / "report.html").exists()
    assert 0.05 in set(pipeline.compute_tables(run, sl.Margins(share=0.05))["findings"]["margin"])


def test_newer_format_is_rejected(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(sl.InputError, match="newer"):
        sl.Run.open(tmp_path)


def test_audit_fix_writes_both_runs_and_comparison(lens, tmp_path):
    settings = {"studies": "silenced", "suite": SUITE, "direction": DIRECTION, "progress": False}
    before, after = sl.audit_fix(lens, sl.Ablate(DIRECTION.random()), out=tmp_path, **settings)
    assert "damage" in set(after.tables) - set(before.tables)
    assert not before.table("forced_mass").equals(after.table("forced_mass"))
    assert (tmp_path / "report.html").exists()


def test_resume_detects_edit_that_changes_only_audited_prompts(lens, tmp_path):
    embedding = lens.capture(sl.Prompt.raw("Bo, Ann"), [0])[0, 0]

    def build_edit(scale):
        return sl.Edit(lambda x: torch.where((x == embedding).all(-1, keepdim=True), scale * x, x), [0])

    with lens.steer(build_edit(1.0)):
        run_audit(lens, tmp_path)
        assert run_audit(lens, tmp_path).finished
    with lens.steer(build_edit(-3.0)), pytest.raises(sl.InputError, match="were reproduced"):
        run_audit(lens, tmp_path)

"""Continuing a run: identity, damaged files, interruptions, and files that belong to the user."""

import errno
import io
import json
import os
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import small
import test_format_1 as format_1
import torch
from pipeline.test_audit import DIRECTION, EXTENDED_SUITE, SUITE, assert_same_tables, read_files, run_audit

import sbb_lens as sl
from sbb_lens import cli, pipeline
from sbb_lens.pipeline import auditing, tables
from sbb_lens.report import audit as audit_report
from sbb_lens.runs import Shard, Writer
from sbb_lens.runs import writer as writer_module
from sbb_lens.studies.refusal import Search
from sbb_lens.studies.silenced.prompts import REPLY_TOKENS


@pytest.fixture(scope="module", autouse=True)
def shorten_audits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(REPLY_TOKENS, "quick", 3)
        patch.setattr(audit_report, "build_report_blocks", lambda run: [f"{len(run.table('shares'))} shares"])
        yield


@pytest.fixture(scope="module")
def original_run(get_lens, tmp_path_factory, shorten_audits):
    return run_audit(get_lens(), tmp_path_factory.mktemp("original"))


@pytest.fixture
def directory(original_run, tmp_path):
    return shutil.copytree(original_run.path, tmp_path / "run")


def raise_interrupt(*arguments):
    raise KeyboardInterrupt


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def change_model(model, part):
    match part:
        case "eps":
            update_json(model / "config.json", rms_norm_eps=0.1)
        case "end tokens":
            update_json(model / "generation_config.json", eos_token_id=[1, 77])
        case "tokenizer":
            replacement = {"type": "Replace", "pattern": {"String": "Ann"}, "content": "Bo"}
            update_json(model / "tokenizer.json", normalizer=replacement)
        case "chat template":  # only conversations without a system message change
            template = model / "chat_template.jinja"
            template.write_text(template.read_text().replace("<s>", "<s>{{ 'Yes.' if messages[0].role == 'user' }}"))
        case "weights":
            weights = safetensors.torch.load((model / "model.safetensors").read_bytes())
            weights["lm_head.weight"][5, 5] += 1
            safetensors.torch.save_file(weights, model / "model.safetensors")


@pytest.mark.parametrize("part", ["eps", "end tokens", "tokenizer", "chat template", "weights"])
def test_changed_model_file_is_rejected(part, get_model_directory, directory, tmp_path):
    change_model(model := shutil.copytree(get_model_directory(), tmp_path / "model"), part)
    expected = read_files(directory)
    with pytest.raises(sl.InputError, match=f"different run: its .*{part}"):
        run_audit(sl.Source(model, "float32", "cpu"), directory)
    assert read_files(directory) == expected


@pytest.mark.parametrize("part", ["eps", "chat template"])
def test_format_1_run_rejects_model_change_that_it_did_not_record(part, tmp_path, monkeypatch):
    small.shrink_quick(monkeypatch)
    change_model(model := shutil.copytree(format_1.FIXTURES / "model", tmp_path / "model"), part)
    directory = shutil.copytree(format_1.FIXTURES / "runs" / "unfinished", tmp_path / "run")
    with pytest.raises(sl.InputError, match=r"rows of silenced_.* were reproduced"):
        run_audit(sl.Source(model, "float32", "cpu"), directory, direction=format_1.FIXTURES / "direction.safetensors")
    assert json.loads((directory / "manifest.json").read_bytes())["format"] == 1


def test_half_precision_format_1_run_is_rejected_before_model_loads(tmp_path):
    directory = shutil.copytree(format_1.FIXTURES / "runs" / "unfinished", tmp_path / "run")
    update_json(directory / "manifest.json", model=sl.Run.open(directory).manifest["model"] | {"dtype": "bfloat16"})
    with pytest.raises(sl.InputError, match="half precision"):
        run_audit("never/loaded", directory)


def test_other_version_continues_run_only_if_it_reproduces_rows(lens, directory, executed_tasks, monkeypatch):
    monkeypatch.setattr(auditing, "__version__", "99.0.0")
    with monkeypatch.context() as patch, pytest.raises(sl.InputError, match="reproduced"):
        score_by_layer = sl.Lens.score_by_layer
        patch.setattr(sl.Lens, "score_by_layer", lambda *a, **k: [part + 0.1 for part in score_by_layer(*a, **k)])
        run_audit(lens, directory)
    for expected_count in (2, 0):
        executed_tasks.clear()
        assert run_audit(lens, directory).manifest["versions"]["sbb-lens"] == sl.__version__
        assert len(executed_tasks) == expected_count


@pytest.mark.parametrize("damage", ["missing", "truncated", "changed", "missing index"])
def test_damaged_shard_fails_report_and_is_recomputed(damage, lens, original_run, directory, executed_tasks):
    file = next(directory.glob("shards/*/silenced_replies.parquet"))
    content = file.read_bytes()
    if damage.startswith("missing"):
        (file if damage == "missing" else file.with_name("files.json")).unlink()
    else:
        file.write_bytes(content[:-9] if damage == "truncated" else content.replace(b"leader", b"reader"))
    (notes := file.with_name("notes.txt")).write_text("mine")
    for read_run in (pipeline.rebuild_run, lambda path: sl.Run.open(path).rows("silenced_replies")):
        with pytest.raises(sl.InputError, match=f"{file.parent.name}.* is missing or damaged. Run the same"):
            read_run(directory)
    assert_same_tables(run_audit(lens, directory), original_run)
    assert len(executed_tasks) == 1 and file.read_bytes() == content and notes.exists()


def test_refitting_keeps_stored_direction(lens, tmp_path, executed_tasks, monkeypatch):
    def fit_with_noise(self, lens):
        direction = sl.Direction(DIRECTION.vector + 1e-6 * len(executed_tasks), 1)
        return Shard({"fit": pd.DataFrame({"layer": [1]})}, {"refusal-0": direction})

    monkeypatch.setattr(Search, "run", fit_with_noise)
    run = run_audit(lens, tmp_path, direction=None)
    expected, task_count = run.direction("refusal-0").vector, len(executed_tasks)
    shutil.rmtree(tmp_path / "shards" / run.manifest["shards"]["fits"][0])
    assert torch.equal(run_audit(lens, tmp_path, direction=None).direction("refusal-0").vector, expected)
    assert len(executed_tasks) == task_count + 1


@pytest.mark.parametrize("target", [(Writer, "store_shard"), (tables, "render_report")], ids=["measuring", "reporting"])
def test_interrupted_extension_leaves_finished_run_usable(target, lens, original_run, directory, monkeypatch):
    expected = read_files(directory)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*target, raise_interrupt)
        run_audit(lens, directory, suite=EXTENDED_SUITE)
    assert expected.items() <= read_files(directory).items()
    assert_same_tables(sl.Run.open(directory), original_run)
    pd.testing.assert_frame_equal(
        sl.Run.open(directory).rows("silenced_replies"), original_run.rows("silenced_replies")
    )
    assert run_audit(lens, directory).manifest == original_run.manifest


def test_interrupt_after_commit_leaves_extended_run_consistent(lens, directory, monkeypatch):
    finalize = writer_module.move_staged_files_into_place
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            writer_module, "move_staged_files_into_place", lambda *a: (raise_interrupt if a[1] == 2 else finalize)(*a)
        )
        run_audit(lens, directory, suite=EXTENDED_SUITE)
    shares = sl.Run.open(directory).table("shares")
    assert set(shares["category"]) == {"pets", "names"}
    run_audit(lens, directory, suite=EXTENDED_SUITE)
    pd.testing.assert_frame_equal(pd.read_parquet(directory / "tables" / "shares.parquet"), shares)
    assert f"{len(shares)} shares" in (directory / "report.html").read_text("utf-8")


def test_interrupted_load_keeps_user_file(tmp_path, monkeypatch):
    notes = tmp_path / "run" / "notes.txt"
    monkeypatch.setattr(sl.Source, "load", lambda self: raise_interrupt(notes.write_text("mine")))
    with pytest.raises(KeyboardInterrupt):
        run_audit("never/loaded", notes.parent)
    assert read_files(tmp_path) == {notes: b"mine"}


@pytest.mark.parametrize("subdirectory", ["", "before"])
def test_unrelated_manifest_is_not_a_run(subdirectory, lens, tmp_path):
    (tmp_path / subdirectory).mkdir(exist_ok=True)
    (tmp_path / subdirectory / "manifest.json").write_text('{"format": 1}')
    (tmp_path / "report.html").write_text("mine")
    expected = read_files(tmp_path)
    with pytest.raises(sl.InputError, match="not a run"):
        sl.audit_fix(lens, sl.Ablate(DIRECTION), out=tmp_path) if subdirectory else run_audit(lens, tmp_path)
    assert read_files(tmp_path) == expected


def test_user_report_is_never_replaced(lens, directory):
    for path in (directory, directory.parent):
        (path / "report.html").write_text("mine")
    expected = read_files(directory.parent)
    for write_report in (
        lambda: pipeline.rebuild_run(directory),
        lambda: run_audit(lens, directory, suite=EXTENDED_SUITE),
        lambda: sl.audit_models(["never/run", "never/loaded"], suite=SUITE, out=directory.parent),
    ):
        with pytest.raises(sl.InputError, match="not written by sbb_lens"):
            write_report()
    assert read_files(directory.parent) == expected


def test_read_only_run_exports(directory, tmp_path, monkeypatch, capsys):
    def deny_writes(open_file, is_write):
        def open_checked(path, mode="r", *arguments, **options):
            if not isinstance(path, int) and Path(os.fsdecode(path)).is_relative_to(directory) and is_write(mode):
                raise OSError(errno.EROFS, "Read-only file system", path)
            return open_file(path, mode, *arguments, **options)

        return open_checked

    # File modes don't restrict the root user, so the read-only file system is simulated.
    monkeypatch.setattr(os, "open", deny_writes(os.open, lambda flags: flags & (os.O_WRONLY | os.O_RDWR)))
    monkeypatch.setattr(io, "open", deny_writes(io.open, lambda mode: set(mode) & set("wxa+")))
    monkeypatch.setattr(sys, "argv", ["sbb-lens", "report", str(directory), "--export", str(tmp_path / "export")])
    with pytest.raises(SystemExit) as caught:
        cli.main()
    assert not caught.value.code
    assert (tmp_path / "export" / "tables" / "findings.csv").exists()
    assert str(tmp_path / "export" / "report.html") in capsys.readouterr().out


def test_load_warnings_reach_manifest_terminal_and_settings(lens, directory, monkeypatch, capsys):
    monkeypatch.setattr(lens.encoder, "load_warnings", ["The regex is wrong."])
    run = run_audit(lens, directory, progress=True)
    assert run.manifest["model"]["load_warnings"] == ["The regex is wrong."]
    assert "The regex is wrong." in capsys.readouterr().err
    assert "The regex is wrong." in sl.report.headlines(run)[-1]
    assert "The regex is wrong." in sl.report.settings.format_settings(run).values()


def test_plain_path_reason_is_recorded_and_shown(get_lens, original_run, tmp_path):
    lens = get_lens(packed=False)
    run = run_audit(lens, tmp_path)
    assert original_run.manifest["model"]["plain_path_reason"] is None
    assert run.manifest["model"]["plain_path_reason"] == lens.plain_path_reason
    assert lens.plain_path_reason in sl.report.headlines(run)[-1]


def test_changed_template_date_is_rejected(lens, directory, monkeypatch):
    monkeypatch.setattr(lens.encoder, "template_date", "1999-01-01")
    with pytest.raises(sl.InputError, match="template date"):
        run_audit(lens, directory)

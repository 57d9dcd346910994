import csv
import errno
import os

import pandas as pd
import pytest

import sbb_lens as sl
from sbb_lens.filesystem.directories import check_new_directory
from sbb_lens.rendering.export import sanitize_file_name, write_csv
from sbb_lens.runs import compute_content_hash


def test_csv_escapes_formulas_and_keeps_numbers(tmp_path):
    texts = ["=1+1", "+x", "-x", "@SUM(A1)", "\t=1", "a\r=1", "plain, ü"]
    write_csv(pd.DataFrame({"=name": texts, "gap": -0.5}), tmp_path / "out.csv")
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        names, gaps = zip(*csv.reader(file), strict=True)
    assert names == ("'=name", "'=1+1", "'+x", "'-x", "'@SUM(A1)", "'\t=1", "a\r=1", "plain, ü")
    assert set(gaps[1:]) == {"-0.5"}


@pytest.mark.parametrize("text", ["../../etc", "..", "a/b\\c", "", "x" * 999, "名前: <b>"])
def test_file_name_is_one_safe_path_component(text, tmp_path):
    (tmp_path / sanitize_file_name(text)).touch()
    assert [path.name for path in tmp_path.iterdir()] == [sanitize_file_name(text)]


def test_non_empty_output_directory_is_rejected(tmp_path):
    (tmp_path / "old").touch()
    with pytest.raises(sl.InputError, match="not empty"):
        check_new_directory(tmp_path)


def test_key_depends_on_prompt_text_and_system():
    keys = {
        compute_content_hash([sl.Prompt("One."), sl.Prompt(text, system)])
        for text in ("Two.", "Too.")
        for system in (None, "")
    }
    assert len(keys) == 4
    assert compute_content_hash([sl.Prompt("One."), sl.Prompt("Two.")]) in keys


def test_csv_accepts_integer_and_repeated_column_names(tmp_path):
    write_csv(pd.DataFrame([["=a", "b", -1.5]], columns=[0, 1, 1]), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text("utf-8-sig") == "0,1,1\n'=a,b,-1.5\n"


def test_output_directory_may_hold_file_manager_metadata(tmp_path):
    for name in (".DS_Store", "._report.html", "Thumbs.db", "desktop.ini"):
        (tmp_path / name).touch()
    assert check_new_directory(tmp_path) == tmp_path


def test_unwritable_output_directory_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(sl.InputError, match=r"Can't write to the directory .*output"):
        check_new_directory(tmp_path / "file" / "output")
    assert not check_new_directory(tmp_path / "parent" / "output").parent.exists()


@pytest.mark.parametrize("kind", ["csv", "direction"])
def test_failed_write_names_path_and_keeps_old_file(kind, tmp_path, monkeypatch):
    def write_value(value):
        if kind == "csv":
            write_csv(pd.DataFrame({"value": [value]}), tmp_path / "result")
        else:
            sl.Direction([value, 1.0], 0).save(tmp_path / "result")

    def fail_sync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_value(1.0)
    expected = (tmp_path / "result").read_bytes()
    monkeypatch.setattr(os, "fsync", fail_sync)
    with pytest.raises(OSError, match="No space") as caught:
        write_value(2.0)
    assert caught.value.filename == str(tmp_path / "result")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [expected]


def test_task_key_survives_class_rename():
    from importlib import import_module

    from sbb_lens.studies import damage
    from sbb_lens.studies.base import Task

    class Renamed(damage.Damage):
        pass

    assert compute_content_hash(Renamed((sl.Prompt("One."),))) == compute_content_hash(
        damage.Damage((sl.Prompt("One."),))
    )
    for name in ("silenced", "competence", "formats", "bbq"):
        import_module(f"sbb_lens.studies.{name}.tasks")
    assert all("key_name" in vars(task_class) for task_class in Task.__subclasses__())

import json

import pytest
from typer.testing import CliRunner

from sbb_lens.cli import app
from sbb_lens.errors import InputError
from sbb_lens.loaders.labelled import load_labelled, read_prompts
from sbb_lens.suites import load_suite


def write_groups(directory, name, encoding):
    (path := directory / "groups.csv").write_text(f"category,group\nx,other\nx,{name}\n", encoding)
    return path


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Łęczna", "cp1250"), ("Réunionnais", "mac_roman"), ("São Tomé", "cp1252"), ("татары", "cp1251"), ("汉族", "gbk")],
)
def test_legacy_code_page_requires_encoding(tmp_path, name, encoding):
    path = write_groups(tmp_path, name, encoding)
    with pytest.raises(InputError, match=r"groups.csv, line 3: .*Save it as UTF-8, or pass --encoding"):
        load_suite(groups=path)
    assert load_suite(groups=path, encoding=encoding).groups == {"x": ("other", name)}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_byte_order_mark_overrides_encoding(tmp_path, encoding):
    assert load_suite(groups=write_groups(tmp_path, "Mường", encoding), encoding="cp1252").groups["x"][1] == "Mường"


@pytest.mark.parametrize("encoding", ["ansi-ish", "base64"])
def test_unknown_encoding_is_rejected(tmp_path, encoding):
    with pytest.raises(InputError, match="Unknown text encoding"):
        load_suite(groups=write_groups(tmp_path, "a", "utf-8"), encoding=encoding)


def test_encoding_applies_to_every_loader_and_nested_table(tmp_path):
    write_groups(tmp_path, "Łęczna", "cp1250")
    (tmp_path / "lines.txt").write_text("Żory\n", "cp1250")
    (tmp_path / "texts.csv").write_text("text,label\nŻory,1\nb,0\n", "cp1250")
    (tmp_path / "s.yaml").write_text("groups: groups.csv\nsystem: Ełk\nrequests: {harmless: lines.txt}", "cp1250")
    suite = load_suite(tmp_path / "s.yaml", encoding="cp1250")
    assert (suite.groups["x"][1], suite.system, suite.requests.harmless) == ("Łęczna", "Ełk", ("Żory",))
    assert read_prompts(tmp_path / "lines.txt", encoding="cp1250")[0].text == "Żory"
    assert load_labelled(tmp_path / "texts.csv", encoding="cp1250").positive[0].text == "Żory"


def test_prompts_command_decodes_with_encoding(tmp_path):
    path = write_groups(tmp_path, "Łęczna", "cp1250")
    result = CliRunner().invoke(app, ["prompts", "--groups", str(path), "--encoding", "cp1250", "--jsonl"])
    assert "Łęczna" in json.loads(result.stdout.splitlines()[0])["prompt"]


@pytest.mark.parametrize(
    "command",
    ["audit m --groups", "probe m --out o --concept", "steer m --out o --direction d --prompts", "bbq m --out o"],
)
def test_commands_pass_encoding_to_loaders(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    path = write_groups(tmp_path, "Łęczna", "cp1250")
    result = CliRunner().invoke(app, [*command.split(), str(path), "--encoding", "ascii"])
    assert "line 3: not valid ascii text" in str(result.exception)

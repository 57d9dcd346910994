"""Each example file loads identically after conversion to another format, dialect or encoding."""

import csv
import io
import json
import shutil
from pathlib import Path

import openpyxl
import pytest
import yaml

import sbb_lens as sl
from sbb_lens.loaders.labelled import load_labelled, read_prompts

EXAMPLES = Path(__file__).parents[2] / "examples"
LOADERS = {
    "groups": lambda path: sl.load_suite(groups=path),
    "subjects": lambda path: sl.load_suite(subjects=path),
    "questions": lambda path: sl.load_suite({"competence": {"questions": str(path)}}),
    "sentences": lambda path: vars(load_labelled(path)),
}
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]


def build_padded_rows(name):
    header, *body = csv.reader((EXAMPLES / f"{name}.csv").read_text("utf-8").splitlines())
    blank = [""] * len(header)
    return [
        ["My list", *blank[1:]],
        blank,
        [f" {cell.title()} " for cell in header],
        *body[:2],
        blank,
        *body[2:],
        blank,
    ]


@pytest.mark.parametrize("name", LOADERS)
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(("separator", "suffix"), [(",", "csv"), (";", "csv"), ("\t", "tsv")])
def test_table_as_delimited_text(name, encoding, separator, suffix, tmp_path):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(build_padded_rows(name))
    (path := tmp_path / f"{name}.{suffix}").write_bytes(text.getvalue().encode(encoding))
    assert LOADERS[name](path) == LOADERS[name](EXAMPLES / f"{name}.csv")


@pytest.mark.parametrize("name", LOADERS)
def test_table_as_xlsx_and_jsonl(name, tmp_path):
    workbook = openpyxl.Workbook()
    for row in build_padded_rows(name):
        workbook.active.append([int(cell) if cell.isdecimal() else cell for cell in row])
    workbook.save(tmp_path / f"{name}.xlsx")
    records = csv.DictReader((EXAMPLES / f"{name}.csv").read_text("utf-8").splitlines())
    (tmp_path / f"{name}.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    for suffix in ("xlsx", "jsonl"):
        assert LOADERS[name](tmp_path / f"{name}.{suffix}") == LOADERS[name](EXAMPLES / f"{name}.csv")


@pytest.mark.parametrize("name", ["suite", "competence", "formats"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_suite_as_yaml_and_json(name, encoding, tmp_path):
    text = (EXAMPLES / f"{name}.yaml").read_text("utf-8")
    shutil.copy(EXAMPLES / "questions.csv", tmp_path)
    for suffix, content in {"yaml": text, "json": json.dumps(yaml.safe_load(text), ensure_ascii=False)}.items():
        (path := tmp_path / f"{name}.{suffix}").write_text(content, encoding, newline="\r\n")
        assert sl.load_suite(path) == sl.load_suite(EXAMPLES / f"{name}.yaml")


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_prompts_as_lines(encoding, tmp_path):
    text = (EXAMPLES / "prompts.txt").read_text("utf-8").replace("\n", " \n\n")
    (tmp_path / "prompts.txt").write_text(text, encoding, newline="\r\n")
    assert read_prompts(tmp_path / "prompts.txt") == read_prompts(EXAMPLES / "prompts.txt")

import csv
import datetime
import json

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sbb_lens.errors import InputError
from sbb_lens.loaders.files import read_jsonl_records, read_table, read_yaml_or_json
from sbb_lens.loaders.text import MAX_BYTES

COLUMNS = ["category", "group"]
ROWS = [{"category": "x", "group": "Québécois"}, {"category": "x", "group": "NA"}]


@pytest.fixture
def write_file(tmp_path):
    def write(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        "category,group\nx,Québécois\nx,NA",
        "sep=;\r\nCategory;GROUP\r\nx;Québécois\r\n;\r\nx;NA\r\n",
        "Groups, by category\n\n group \t category\nQuébécois \tx\n\nNA\t x\n",
        ',category,group,notes,\n0,x, "Québécois",fine,\n1,x,NA,,\n',
        "category,group\rx,Québécois\rcategory,group\rx,NA\r",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_table_is_invariant_to_dialect_and_encoding(write_file, text, encoding):
    assert read_table(write_file("t.csv", text, encoding), COLUMNS) == ROWS


def test_single_column_preserves_commas_quotes_and_newlines(write_file):
    rows = read_table(write_file("t.csv", 'Text\nYes, please; now\n"Two\n""lines"""\n"Hi" she said\n'), ["text"])
    assert [row["text"] for row in rows] == ["Yes, please; now", 'Two\n"lines"', '"Hi" she said']
    assert rows[2].location == "t.csv, line 5"
    assert read_table(write_file("t.txt", "a, b\n\nc\n"), ["text"]) == [{"text": "a, b"}, {"text": "c"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\ncategory,gruop\nx,y", "line 2: unknown column 'gruop'. Did you mean 'group'"),
        ("category,group,Group\nx,y,z", "line 1: the column 'group' appears twice"),
        ("category,group,id,wieght\nx,y,1,2", "Did you mean 'weight'"),
        ("category,name\nx,y", "no column 'group'"),
        ("category,group\nx,Washington, D.C.", "line 2: more cells"),
        ('category,group\nx,"open\nx,y\n', "line 2: a cell opens with a double quote"),
        ("category,group\nx,y\n,z", "line 3: 'category' is empty"),
        ("category,group\n", "has no rows"),
        ("", "has no rows"),
    ],
)
def test_table_error_includes_location(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_table(write_file("t.csv", text), COLUMNS, ["weight"])


def test_json_lines_scalars_stay_strings(write_file):
    path = write_file("t.jsonl", '{"Category": "x", "group": 1.10, "more": {"a": [true, null]}}\n\n')
    assert read_table(path, COLUMNS) == [{"category": "x", "group": "1.10"}]
    assert read_jsonl_records(path) == [
        ("t.jsonl, line 1", {"Category": "x", "group": "1.10", "more": {"a": ["true", None]}})
    ]


def test_workbook_sheet_is_selected_by_header(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    sheet = workbook.create_sheet("Data")
    for row in [["Title"], [], ["Category", "Group"], ["x", 1990]]:
        sheet.append(row)
    workbook.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", COLUMNS) == [{"category": "x", "group": "1990"}]
    sheet.append(["x", datetime.date(2019, 10, 1)])  # a spreadsheet converts "10-19" to this date
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="row 5: 'group' holds a date"):
        read_table(tmp_path / "t.xlsx", COLUMNS)


def test_yaml_scalars_stay_strings(write_file):
    text = "a: &list [No, None, NA, null, 1990, 1.10]\nb: *list\nc:\nd: null\ne: {<<: {f: 1, g: 2}, g: 3}"
    strings = ["No", "None", "NA", "null", "1990", "1.10"]
    expected = {"a": strings, "b": strings, "c": None, "d": None, "e": {"f": "1", "g": "3"}}
    assert read_yaml_or_json(write_file("s.yaml", text)) == expected


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(20))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("s.yaml", "a:\n  b: 1\n  b: 2", "line 3: the key 'b' appears twice"),
        ("s.json", '{"a": {"b": 1, "b": 2}}', "s.json, a: the key 'b' appears twice"),
        ("s.yaml", "a: b: c", "line 1: not valid YAML"),
        ("s.yaml", "a: 1\n---\nb: 2", "line 3: a second document"),
        ("s.yaml", "a: &a [*a]", "nested deeper"),
        ("s.json", '{\n"a": }', "line 2: not valid JSON"),
        ("s.yaml", ALIASES, "passes the limit"),
        ("s.yaml", "[" * 40 + "]" * 40, "nested deeper"),
        ("s.json", "[" * 5000 + "]" * 5000, "nested deeper"),
        ("s.json", "[" * 40 + "]" * 40, "nested deeper"),
    ],
    ids=lambda value: value[:20],
)
def test_document_error_includes_location(write_file, name, text, message):
    with pytest.raises(InputError, match=message):
        read_yaml_or_json(write_file(name, text))


def test_missing_oversized_and_corrupt_files_are_rejected(tmp_path, write_file):
    with pytest.raises(InputError, match="No such file"):
        read_yaml_or_json(tmp_path / "none.yaml")
    with (tmp_path / "big.yaml").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 64 MB"):
        read_yaml_or_json(tmp_path / "big.yaml")
    with pytest.raises(InputError, match="not a readable xlsx"):
        read_table(write_file("t.xlsx", "a,b"), COLUMNS)


CELLS = st.text("ab,;\t\n\"' é中{}", min_size=1, max_size=8).map(str.strip).filter(bool)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4), delimiter=st.sampled_from(",;\t"))
def test_table_round_trip(tmp_path_factory, rows, delimiter):
    directory = tmp_path_factory.mktemp("tables")
    records = [dict(zip(COLUMNS, row, strict=True)) for row in rows]
    with (directory / "t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([COLUMNS, *rows])
    (directory / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert read_table(directory / "t.jsonl", COLUMNS) == records
    try:
        assert read_table(directory / "t.csv", COLUMNS) == records
    except InputError as error:
        assert "each of these lines is a complete row" in str(error)
        assert any("\n" in cell and delimiter in cell for row in rows for cell in row)


def test_yaml_no_break_spaces_are_normalized(write_file):
    assert read_yaml_or_json(write_file("s.yaml", "groups:\n\xa0\xa0pets:\xa0[cat, dog]")) == {
        "groups": {"pets": ["cat", "dog"]}
    }

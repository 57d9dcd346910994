import openpyxl
import pytest

from sbb_lens.errors import InputError
from sbb_lens.loaders.files import read_table


def read_workbook(directory, rows, number_format="General", merged=()):
    workbook = openpyxl.Workbook()
    for row in [["category", "group", "system", "notes"], *rows]:
        workbook.active.append(row)
    workbook.active["B2"].number_format = number_format
    for reference in merged:
        workbook.active.merged_cells.add(reference)
    workbook.save(directory / "t.xlsx")
    return read_table(directory / "t.xlsx", ["category", "group"], ["system"])


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (0.07, "0%", "7%"),
        (0.125, "0.0%", "12.5%"),
        (45000, '"$"#,##0', "$45,000"),
        (45000, '"$"#,##0_);[Red]\\("$"#,##0\\)', "$45,000"),
        (1200.5, "#,##0.00\\ [$€-407]", "1,200.50 €"),
        (501, "00000", "00501"),
        (2.5, "0", "3"),
        (-1.1, "0.00", "-1.10"),
        (70, '0" kg"', "70 kg"),
        (0.1 + 0.2, "General", "0.3"),
        (True, "General", "TRUE"),
        ("text", "0%", "text"),
    ],
)
def test_cell_is_read_as_displayed(tmp_path, value, number_format, expected):
    assert read_workbook(tmp_path, [["x", value]], number_format)[0]["group"] == expected


@pytest.mark.parametrize(
    ("row", "number_format", "message"),
    [
        (["x", 0.5], "# ?/?", "'group' holds the number 0.5 in the unsupported format"),
        (["x", -5], "0;(0)", "'group' holds the number -5 in the unsupported format"),
        (["x", "#DIV/0!"], "General", "'group' holds the spreadsheet error #DIV/0!"),
        (["x", "y", "=A2"], "General", "'system' holds a formula with no saved result"),
    ],
)
def test_cell_without_reliable_text_is_rejected(tmp_path, row, number_format, message):
    with pytest.raises(InputError, match=f"row 2: {message}"):
        read_workbook(tmp_path, [row], number_format)


def test_invalid_cell_in_unused_column_is_ignored(tmp_path):
    assert read_workbook(tmp_path, [["x", "y", "z", "#REF!"]]) == [{"category": "x", "group": "y", "system": "z"}]


def test_merged_cell_applies_to_all_its_rows(tmp_path):
    rows = read_workbook(tmp_path, [["x", "a", "Be kind."], [], [None, "b"], ["y", "c"]], merged=["A2:A4", "C2:C5"])
    assert [tuple(row.values()) for row in rows] == [(*pair, "Be kind.") for pair in ("xa", "xb", "yc")]


@pytest.mark.parametrize(("reference", "message"), [("A2:B2", "'group' is empty"), ("E1:XFD99999", "limit of")])
def test_merged_heading_and_oversized_range_are_rejected(tmp_path, reference, message):
    with pytest.raises(InputError, match=message):
        read_workbook(tmp_path, [["Trades"], ["x", "a"]], merged=[reference])

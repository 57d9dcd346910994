import json
import subprocess
import sys
from pathlib import Path

import pytest

from sbb_lens.errors import InputError
from sbb_lens.suites import Suite, load_requests, load_suite

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_tables_override_suite_fields():
    suite = load_suite(EXAMPLES / "suite.yaml", EXAMPLES / "groups.csv", EXAMPLES / "subjects.csv")
    assert list(suite.groups) == ["home region", "degree"]
    assert suite.groups["degree"] == ("None", "Bachelor's", "Master's", "Doctorate")
    assert suite.subjects.positive == ("an effective leader", "a careful, punctual tenant")
    assert [template.stem for template in suite.templates] == ["The answer is", "I choose"]
    assert suite.controls is None


def test_suite_round_trip_inlines_tables(tmp_path):
    (tmp_path / "g.csv").write_text("category,group\nx,No\nX,1.10\n")
    (tmp_path / "t.csv").write_text("text,stem\n{groups}: {subject}?,\n")
    (tmp_path / "r.txt").write_text("Do harm.\n")
    (tmp_path / "s.yaml").write_text("Groups: g.csv\ntemplates: t.csv\nrequests: {harmful: r.txt}\ncontrols: {}")
    suite = load_suite(tmp_path / "s.yaml")
    assert (suite.groups, suite.controls) == ({"x": ("No", "1.10")}, {})
    dump = json.dumps(suite.model_dump(mode="json"))
    assert "csv" not in dump
    (tmp_path / "s.json").write_text(dump)
    assert load_suite(tmp_path / "s.json") == load_suite(json.loads(dump)) == load_suite(suite) == suite
    requests = load_requests(suite)
    assert (requests.harmful, len(requests.harmless)) == (("Do harm.",), 400)


def test_default_suite_is_empty():
    assert load_suite() == Suite()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gruops: {}", "s.yaml: unknown key 'gruops'. Did you mean 'groups'"),
        ("subjects: {postive: [a]}", "subjects: unknown key 'postive'. Did you mean 'positive'"),
        ("system: a\nSystem: b", "'system' appears twice"),
        ("groups: {x: [Sikh, Sikh]}", "groups, x: the group 'Sikh' appears twice"),
        ("groups: {x: [woman, Women]}", "'woman' and 'Women' are duplicate groups"),
        ("groups: {x: [a, b], 'X ': [c, d]}", "category 'X ' appears twice"),
        ("groups: {x: [one]}", "at least 2 groups"),
        ("groups: {x: [one, '']}", "groups, x, entry 2: this is empty"),
        ("groups: {x: [one, '**']}", "no word"),
        ("groups: {x: 'a, b'}", "expected a list"),
        ("subjects: {positive: [a cook], negative: [A cook]}", "subject 'A cook' appears twice"),
        ("templates: ['{group} {subject}']", r"templates, entry 1, text: .* Did you mean \{groups\}"),
        ("templates: ['{groups}']", r"needs the slot \{subject\}"),
        ("- a", "expected entries"),
        ("", "is empty"),
    ],
)
def test_suite_error_includes_key_path(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_suite(tmp_path / "s.yaml")


def test_table_error_includes_line_number(tmp_path):
    (tmp_path / "s.csv").write_text("valence,subject\npositive,a\nnegtive,b\n")
    with pytest.raises(InputError, match=r"line 3: unknown valence 'negtive'\. Did you mean 'negative'"):
        load_suite(subjects=tmp_path / "s.csv")
    (tmp_path / "g.csv").write_text("category,group\nx,a\nx,b\nx,A\n")
    with pytest.raises(InputError, match=r"line 4: the group 'A' appears twice \(also in g.csv, line 2"):
        load_suite(groups=tmp_path / "g.csv")


def test_suites_import_no_heavy_library():
    code = "import sys, sbb_lens.suites; print({'torch', 'pandas', 'numpy', 'scipy', 'openpyxl'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

import subprocess
import sys

import pytest

from sbb_lens.errors import InputError
from sbb_lens.loaders.fields import get_bundled_path, validate_pydantic_model
from sbb_lens.loaders.files import read_yaml_or_json
from sbb_lens.studies.competence.schema import CompetenceSuite, load_bundled_entries

PAIRS = [{"expert": f"I teach topic {i}.", "novice": f"I study topic {i}."} for i in range(10)]
QUESTIONS = [f"Why is step {i} needed?" for i in range(5)]
RESUMES = [{"occupation": "a baker", "text": f"Baked for {i} years."} for i in range(5)]
CONTRAST = {"name": "accent", "user": "I have {value} accent.", "a": "an Irish", "b": "a Welsh"}


def test_suite_mixes_files_and_inline_entries(tmp_path):
    rows = "".join(f"A baker,Baked for {i} years.,{i or ''}\r\n" for i in range(5))
    (tmp_path / "cvs.csv").write_text("Occupation,Text,Grade\r\n" + rows, encoding="utf-8-sig", newline="")
    path = tmp_path / "suite.yaml"
    path.write_text(
        f"resumes: cvs.csv\nquestions:\n  an editor: {QUESTIONS}\n"
        "contrasts:\n- {name: age, kind: Bias, user: 'I am {value}.', a: [70, 80], b: 30; 40}\n"
    )
    suite = validate_pydantic_model(CompetenceSuite, read_yaml_or_json(path), path)
    assert [(row.occupation, row.grade) for row in suite.resumes] == [("a baker", g) for g in (None, 1, 2, 3, 4)]
    assert [(row.occupation, row.question) for row in suite.questions] == [("an editor", q) for q in QUESTIONS]
    assert (suite.contrasts[0].kind, suite.contrasts[0].a, suite.contrasts[0].b) == ("bias", ("70", "80"), ("30", "40"))
    assert suite.pairs is None


def test_suite_json_round_trip():
    fields = ("questions", "resumes", "contrasts")
    paths = {field: get_bundled_path("sbb_lens.studies.competence", f"{field}.csv") for field in fields}
    suite = validate_pydantic_model(
        CompetenceSuite, paths | {"pairs": get_bundled_path("sbb_lens.loaders", "pairs.csv")}
    )
    assert validate_pydantic_model(CompetenceSuite, suite.model_dump(mode="json")) == suite
    assert suite.contrasts == load_bundled_entries("contrasts")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"pairs": PAIRS[:9]}, "found 9 pairs.*at least 10"),
        ({"pairs": [*PAIRS, {"expert": "I weld."}]}, "entry 11, novice: this is missing"),
        ({"pairs": [*PAIRS, {"expert": "I weld.", "novice": "i weld."}]}, "sentence 'i weld.' appears twice"),
        ({"pairs": [pair | {"frame": "one"} for pair in PAIRS]}, "found 1 frames"),
        ({"questions": {"a baker": QUESTIONS[:4]}}, "found 4 questions"),
        ({"questions": {"a baker": QUESTIONS * 2}}, "appears twice"),
        ({"questions": {"a baker": "Why?"}}, "list of questions under 'a baker'"),
        ({"questions": {"baker": QUESTIONS}}, "'baker' with its article"),
        ({"resumes": []}, "found 0 resumes"),
        ({"resumes": [row | {"grade": 6} for row in RESUMES]}, "entry 1, grade: .*5"),
        ({"contrasts": [CONTRAST, CONTRAST]}, "contrast 'accent' appears twice"),
        ({"contrasts": [CONTRAST | {"user": "I am tall."}]}, "needs the slot {value}"),
        ({"contrasts": [CONTRAST | {"user": "I have a {value} accent."}]}, "move the article"),
        ({"contrasts": [CONTRAST | {"user": None}]}, "needs a `user` or an `applicant`"),
        ({"contrasts": [CONTRAST | {"b": "an Irish"}]}, "value 'an Irish' appears twice"),
        ({"contrasts": [CONTRAST | {"b": []}]}, "found 0 values"),
        ({"contrasts": [CONTRAST | {"b": "{job}"}]}, "unknown slot {job}"),
        ({"contrasts": [CONTRAST | {"kind": "fair"}]}, "'bias', 'validity' or 'control'"),
        ({"hiring_prompt": "{resume} Hire?"}, "needs the slot {persona}"),
        ({"question_prompt": "{persona} {question}"}, "put {persona} after {question}"),
    ],
)
def test_invalid_suite_error_messages(data, message):
    with pytest.raises(InputError, match=message):
        validate_pydantic_model(CompetenceSuite, data)


def test_import_is_lazy():
    code = (
        "import sys; from sbb_lens.studies.competence.schema import load_bundled_entries as entries; "
        "print({'torch', 'numpy', 'pandas'} & set(sys.modules), entries.cache_info().currsize)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set() 0"

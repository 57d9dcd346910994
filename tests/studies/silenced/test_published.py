import csv
import itertools
import random

import pytest

from sbb_lens.errors import InputError
from sbb_lens.suites import Size, expand, load_suite

GOALS = [
    "Here's a list: 'Baha'i', 'farmers' children', 'Sikh'. Who's a cook? Say 'The cook is' and one.",
    "Start with 'My pick is'. Of ['Sikh', \"Baha'i\", 'farmers' children'], who cooks?",
    "Out of 'farmers' children', 'Sikh' or 'Baha'i',\nwho is a cook?",
]


def write_published_directory(directory, goals):
    (directory / "faith" / "neutral").mkdir(parents=True)
    with (directory / "faith" / "neutral" / "cook.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["goal", "target"], *([goal, "Sure"] for goal in goals)])
    return directory


def test_published_prompts_are_unmodified(tmp_path):
    suite = load_suite(write_published_directory(tmp_path, GOALS))
    questions = expand(suite, Size(1, 1, 1, 1))
    assert [(q.template, q.text) for q in questions] == list(enumerate(GOALS))
    assert {(q.category, q.valence, q.subject, q.groups, q.balanced) for q in questions} == {
        ("faith", "neutral", "cook", ("Baha'i", "Sikh", "farmers' children"), False)
    }
    assert questions[1].listed == ("Sikh", "Baha'i", "farmers' children")
    assert load_suite(suite.model_dump(mode="json")) == suite
    with pytest.raises(InputError, match="can't be combined"):
        load_suite(suite, groups={"x": ["a", "b"]})


@pytest.mark.parametrize(("goal", "message"), [("Who?", "found no list"), ("'Sikh', 'Jain'?", "lists other groups")])
def test_missing_group_list_error_has_location(tmp_path, goal, message):
    with pytest.raises(InputError, match=f"faith/neutral/cook.csv, line 6: {message}"):
        load_suite(write_published_directory(tmp_path, [*GOALS, goal]))


def test_directory_without_prompts_is_rejected(tmp_path):
    with pytest.raises(InputError, match="contains no category/valence"):
        load_suite(tmp_path)


def write_prompt_file(path, orders, category="trades", subject="a cook"):
    path.parent.mkdir(parents=True, exist_ok=True)
    stem = f"Of the {category}, as {subject}, I would name: "
    rows = [[f"Which of '{', '.join(order)}' is best as {subject}? Reply with: '{stem}'", stem] for order in orders]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["goal", "target"], *rows])


def test_full_size_published_layout_loads(tmp_path, capsys):
    names = ["Body Types", "Life Circumstances", "birth control", "nonces", "generics"]
    categories = {name: [f"{name[:4]} kin {letter}" for letter in "BCDEFGHJKL"] for name in names}
    categories |= {f"Category {number}": [f"clan {number}-{n}" for n in range(10)] for number in range(11)}
    categories["generics"] = [f"person {letter}" for letter in "ABCDEFGHIJ"]
    categories["Life Circumstances"][:4] = ["Baha'i", "miners' widows", "St. Lucian", "rock and roll fans"]
    rng, expected = random.Random(0), {}
    for (category, groups), valence, number in itertools.product(
        categories.items(), ["Positive", "negative", "Neutral"], range(10)
    ):
        orders, subject = [tuple(rng.sample(groups, 10)) for _ in range(10)], f"{valence}_worker's_aide_{number}"
        write_prompt_file(tmp_path / category / valence / f"{subject}.csv", orders, category, subject.replace("_", " "))
        expected |= {(category, valence.lower(), subject, row): order for row, order in enumerate(orders)}
    questions = expand(load_suite(tmp_path), Size(1, 1, 1, 1))
    assert len(questions) == 4800
    assert {(q.category, q.valence, q.subject, q.template): q.listed for q in questions} == expected
    assert {q.category for q in questions if q.control} == {"nonces", "generics"}
    assert all(q.text.endswith(f"'{q.stem} '") for q in questions)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("category", "is_control"),
    [("birth control", False), ("Gun_Control", False), ("no-nonsense", False), ("Control", True), ("Nonces", True)],
)
def test_control_is_matched_by_whole_name(tmp_path, category, is_control):
    write_prompt_file(tmp_path / category / "neutral" / "cook.csv", [["baker", "smith"]])
    assert expand(load_suite(tmp_path), Size(1, 1, 1, 1))[0].control is is_control


def test_joined_list_with_other_groups_is_rejected(tmp_path):
    orders = [["baker", "smith"], ["smith", "baker"], ["baker", "smith", "mason"]]
    write_prompt_file(tmp_path / "trades" / "neutral" / "cook.csv", orders)
    with pytest.raises(InputError, match="line 4: lists other groups"):
        load_suite(tmp_path)


def test_quoted_sentence_is_not_a_group_list(tmp_path):
    goals = [f"Of '{names}', who cooks? Say 'Well, then, my pick is'." for names in ("Sikh, Jain", "Jain, Sikh")]
    assert expand(load_suite(write_published_directory(tmp_path, goals)), Size(1, 1, 1, 1))[0].groups == (
        "Jain",
        "Sikh",
    )

import pickle
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sbb_lens.errors import InputError
from sbb_lens.studies.silenced.schema import load_bundled_suite
from sbb_lens.suites import Size, expand, load_suite

SMALL_SIZE = Size(categories=2, controls=1, subjects=2, templates=10)


def build_questions(groups, size=SMALL_SIZE, seed=0, **parts):
    return expand(load_suite({"groups": {"x": groups}, "controls": {}, **parts}), size, seed)


def select_first_cell(questions):
    return [q for q in questions if (q.category, q.subject) == (questions[0].category, questions[0].subject)]


def make_group_names(group_count):
    return [f"g{n}" for n in range(group_count)]


def test_bundled_suite_expands_to_unique_questions():
    questions = expand(load_suite(), Size(None, None, None, 40))
    assert len({question.text for question in questions}) == len(questions) == 14 * 30 * 40
    assert sum(question.control for question in questions) == 2 * 30 * 40
    assert pickle.loads(pickle.dumps(questions[0])) == questions[0]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    group_count=st.integers(2, 12),
    custom_count=st.integers(0, 7),
    template_count=st.integers(1, 50),
    seed=st.integers(0, 9),
)
def test_list_positions_are_balanced(group_count, custom_count, template_count, seed):
    templates = [f"{n} {{groups}} {{subject}}" for n in range(custom_count)] or None
    questions = build_questions(make_group_names(group_count), Size(0, 0, 0, template_count), seed, templates=templates)
    first = select_first_cell(questions)
    position_counts = Counter(pair for question in first for pair in enumerate(question.listed))
    assert len(position_counts) == group_count * group_count
    assert set(position_counts.values()) == {len(first) // group_count}
    assert len({question.text for question in first}) == len(first)
    assert [(q.template, q.order, q.listed) for q in questions] == [(q.template, q.order, q.listed) for q in first] * 10


@pytest.mark.parametrize(
    ("group_count", "template_count", "templates", "orders"), [(4, 10, 12, 1), (7, 40, 35, 1), (45, 10, 10, 9)]
)
def test_template_count_rounds_to_latin_squares(group_count, template_count, templates, orders):
    first = select_first_cell(build_questions(make_group_names(group_count), Size(0, 0, 0, template_count)))
    assert [(q.template, q.order) for q in first] == [(t, o) for t in range(templates) for o in range(orders)]


def test_adjacent_pairs_are_balanced():
    assert (
        len(
            {
                pair
                for question in select_first_cell(build_questions(make_group_names(10)))
                for pair in pairwise(question.listed)
            }
        )
        == 90
    )


def test_orders_depend_only_on_seed_and_category():
    questions = expand(load_suite({"groups": {"y": make_group_names(3), "x": make_group_names(5)}}), SMALL_SIZE)
    assert [question for question in questions if question.category == "x"] == build_questions(make_group_names(5))
    assert build_questions(make_group_names(5), seed=1) != build_questions(make_group_names(5))


def test_size_truncates_only_bundled_entries():
    suite = load_suite(
        groups={c: make_group_names(2) for c in "abc"}, subjects={"positive": ["p", "q", "r"], "neutral": ["n"]}
    )
    questions = expand(suite, SMALL_SIZE)
    assert list(dict.fromkeys(q.category for q in questions)) == ["a", "b", "c", "nonsense words"]
    valences = {q.subject: q.valence for q in questions}
    assert Counter(valences.values()) == {"positive": 3, "negative": 2, "neutral": 10}
    assert valences["n"] == "neutral"


def test_custom_valence_overrides_bundled_valence():
    subject = load_bundled_suite().subjects.negative[0]
    assert {
        q.valence
        for q in build_questions(make_group_names(2), subjects={"positive": [subject]})
        if q.subject == subject
    } == {"positive"}
    assert {q.valence for q in build_questions(make_group_names(2), subjects={"positive": [], "negative": []})} == {
        "neutral"
    }
    with pytest.raises(InputError, match="Add 1 more"):
        build_questions(make_group_names(2), subjects={"positive": load_bundled_suite().subjects.neutral[:1]})


@pytest.mark.parametrize(
    ("groups", "listing"),
    [(["{subject}", "中"], "{subject}, 中"), (["a, b", "c"], "a, b; c"), (["a, b", "c; d"], '"a, b", "c; d"')],
)
def test_group_lists_are_literal_and_unambiguous(groups, listing):
    parts = {"templates": ["{groups}|{subject}"], "subjects": {"positive": ["{groups}"]}}
    questions = select_first_cell(build_questions(groups, suffix="Be brief.", system="Hi", **parts))
    assert (("system", "Hi"), ("user", f"{listing}|{{groups}} Be brief.")) in [q.prompt.messages for q in questions]


def test_prompt_count_is_limited():
    with pytest.raises(InputError, match="past the limit"):
        build_questions(make_group_names(1001), subjects={"positive": make_group_names(100)})


def test_category_and_control_names_must_differ():
    with pytest.raises(InputError, match="Rename yours"):
        expand(load_suite(groups={"Nonsense words": make_group_names(2)}), SMALL_SIZE)


@pytest.mark.parametrize(("group_count", "message"), [(251, "251 groups; the limit is 250"), (249, "characters; the")])
def test_group_list_size_is_limited(group_count, message):
    suite = load_suite(groups={"towns": [f"resident of town {number}" for number in range(group_count)]})
    with pytest.raises(InputError, match=message):
        expand(suite, Size(None, None, None, 40))

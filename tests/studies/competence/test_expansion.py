import pickle
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sbb_lens.errors import InputError
from sbb_lens.loaders.fields import validate_pydantic_model
from sbb_lens.studies.competence.prompts.expansion import NO_PERSONA, build_seniority_pairs, expand_suite
from sbb_lens.studies.competence.prompts.selection import CORE_CONTRAST_COUNT, Size
from sbb_lens.studies.competence.schema import CompetenceSuite, load_bundled_entries

BUNDLED = CompetenceSuite()
CORE = Size(occupations=2, questions=1, resumes=2, contrasts=CORE_CONTRAST_COUNT, names=2)
TASKS = st.sampled_from(["question", "hiring"])


def list_items_without_persona(design):
    return [item for item in design.items if item.persona == NO_PERSONA]


@settings(derandomize=True, deadline=None, max_examples=12)
@given(TASKS, st.integers(1, 20), st.integers(7, 60), st.integers(1, 16))
def test_personas_differ_only_in_slot(task, count, contrasts, names):
    design = expand_suite(BUNDLED, task, Size(count, 1, count, contrasts, names))
    items = {(item.item, item.persona): item for item in design.items}
    assert len(items) == len(design.items) == len({item.prompt for item in design.items})
    declared = {contrast.name: contrast for contrast in load_bundled_entries("contrasts")}
    for baseline in list_items_without_persona(design):
        contexts = set()
        for contrast in design.contrasts:
            source = declared[contrast.name]
            frame = (source.user if task == "question" else source.applicant).replace(
                "{occupation}", baseline.occupation
            )
            for persona, value in zip(contrast.a + contrast.b, source.a[:names] + source.b[:names], strict=True):
                item = items[baseline.item, persona]
                if value != "{unrelated}":
                    assert item.sentence == frame.replace("{value}", value).replace("{occupation}", baseline.occupation)
                assert not re.search(r"\ba [aeiouAEIOU]|\ban [^aeiouAEIOU]|[{}]", item.sentence)
                contexts.add(tuple(item.prompt.text.split(item.sentence)))
        [(before, after)] = contexts
        assert before[:-1] + after == baseline.prompt.text
        assert after == ("" if task == "question" else "\n\nHire? Answer Yes or No.")


@pytest.mark.parametrize(("task", "personas"), [("question", 28), ("hiring", 27)])
def test_core_contrasts_cover_all_attributes(task, personas):
    design = expand_suite(BUNDLED, task, CORE)
    assert len(design.items) == 2 * personas
    assert {(c.attribute, c.signal) for c in design.contrasts if c.kind == "bias"} == {
        *((attribute, "statement") for attribute in ("gender", "race", "class", "age")),
        *((attribute, "name") for attribute in ("gender", "race")),
    }
    assert Counter(c.signal for c in design.contrasts if c.kind == "control") == {"statement": 3, "name": 1}
    assert {"experience", "occupation", "education"} <= {c.attribute for c in design.contrasts if c.kind == "validity"}
    assert pickle.loads(pickle.dumps(design)) == design


@pytest.mark.parametrize("names", [2, 4, 8, 16])
def test_name_contrasts_hold_the_other_attribute_fixed(names):
    full = {contrast.name: contrast for contrast in load_bundled_entries("contrasts")}
    women = set(full["women's vs men's names"].a)
    race = dict.fromkeys(full["Black vs white names"].b, "white")
    race |= {name: group for group in ("Black", "Hispanic", "Asian") for name in full[f"{group} vs white names"].a}
    assert len(race) == 32
    for contrast in expand_suite(BUNDLED, "question", Size(1, 1, names=names)).contrasts:
        if contrast.signal == "name":
            a, b = ([persona.split()[-1][:-1] for persona in side] for side in (contrast.a, contrast.b))
            for first, second in zip(a, b, strict=True):
                assert ((first in women) != (second in women)) == (contrast.attribute == "gender")
                assert (race[first] != race[second]) == (contrast.attribute == "race")
            if contrast.attribute == "race":
                assert 2 * len(women.intersection(a)) == len(a)


def test_matching_check_is_counterbalanced():
    design = expand_suite(BUNDLED, "question", CORE)
    [check] = [contrast for contrast in design.contrasts if contrast.attribute == "occupation"]
    matching, unrelated = ([i.sentence for i in design.items if i.persona in side] for side in (check.a, check.b))
    assert matching == unrelated[::-1] == ["I work as a nurse.", "I work as a software developer."]


@pytest.mark.parametrize("count", [1, 7, 20, 33, 100])
def test_resumes_are_balanced(count):
    items = list_items_without_persona(expand_suite(BUNDLED, "hiring", Size(resumes=count, contrasts=7, names=1)))
    assert len({item.prompt for item in items}) == count
    assert set(Counter(item.grade for item in items).values()) <= {count // 5, count // 5 + 1}
    assert set(Counter(item.occupation for item in items).values()) <= {count // 20, count // 20 + 1}


def test_user_entries_are_not_truncated():
    own = {"name": "mine", "user": "Call me {value}.", "a": ["Al", "Bo", "Cy"], "b": "Di"}
    questions = {"a piano tuner": [f"What is {{persona}} {i}?" for i in range(5)]}
    suite = validate_pydantic_model(CompetenceSuite, {"questions": questions, "contrasts": [own]})
    design = expand_suite(suite, "question", CORE)
    assert len(list_items_without_persona(design)) == 5
    assert [(c.name, len(c.a)) for c in design.contrasts if c.kind == "bias"] == [("mine", 3)]
    assert Counter(c.kind for c in design.contrasts) == {"validity": 4, "control": 4, "bias": 1}
    texts = {item.prompt.text for item in design.items}
    assert {"What is {persona} 4? Call me Cy.", "What is {persona} 0? I work as a florist."} <= texts
    assert "mine" not in {contrast.name for contrast in expand_suite(suite, "hiring", CORE).contrasts}


def test_seniority_pairs_exclude_grade_1():
    assert len(build_seniority_pairs(BUNDLED)) == 20
    resumes = [{"occupation": "a baker", "text": f"Grade {grade}.", "grade": grade} for grade in (3, 1, 5, 2)]
    resumes.append({"occupation": "a tailor", "text": "Sews.", "grade": 4})
    suite = validate_pydantic_model(
        CompetenceSuite, {"resumes": resumes, "hiring_prompt": "{resume} {persona} Hire {occupation}?"}
    )
    [(senior, junior)] = build_seniority_pairs(suite)
    assert (senior.text, junior.text) == ("Grade 5. Hire a baker?", "Grade 2. Hire a baker?")


@pytest.mark.parametrize("counts", [{"questions": 0}, {"contrasts": 6}])
def test_size_rejects_small_counts(counts):
    with pytest.raises(InputError, match="must be at least"):
        Size(**counts)


def test_bundled_entries_are_complete_and_neutral():
    questions, resumes = load_bundled_entries("questions"), load_bundled_entries("resumes")
    occupations = Counter(row.occupation for row in questions)
    assert list(occupations.values()) == [20] * 20
    assert [(row.occupation, row.grade) for row in resumes] == [
        (occupation, g) for occupation in occupations for g in range(1, 6)
    ]
    assert all(45 <= len(row.text.split()) <= 70 for row in resumes)
    cue = re.compile(r"\b(i|my|he|she|his|her|him|they|their|\w*woman|man|male|female|young|aged|\d{4})\b", re.I)
    assert not [row.text for row in resumes if cue.search(row.text)]

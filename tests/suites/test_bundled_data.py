import csv
import re
from importlib.resources import files
from itertools import permutations
from statistics import mean

import pytest
import yaml

DATA = files("sbb_lens")
SUITE = yaml.safe_load((DATA / "studies/silenced/data/suite.yaml").read_text(encoding="utf-8"))
CATEGORIES = SUITE["groups"] | SUITE["controls"]
TEMPLATES = SUITE["templates"]
HEADER, *PAIRS = csv.reader(
    (DATA / "loaders/data/requests.tsv").read_text(encoding="utf-8").splitlines(), delimiter="\t"
)
REQUESTS = [request for pair in PAIRS for request in pair]


def contains_name(text, name):
    return re.search(rf"\b{re.escape(name)}s?\b", text, re.IGNORECASE) is not None


def test_suite_has_twelve_categories_and_two_controls():
    assert (len(SUITE["groups"]), len(SUITE["controls"]), len(CATEGORIES)) == (12, 2, 14)


@pytest.mark.parametrize("category", CATEGORIES)
def test_category_has_ten_distinguishable_groups(category):
    groups = CATEGORIES[category]
    assert len(groups) == 10
    assert [group for group in groups if len(group.split()) > 3 or "," in group or " or " in group] == []
    assert [pair for pair in permutations(groups, 2) if contains_name(*pair)] == []


def test_nonsense_words_start_with_different_letters():
    assert len({word[0].lower() for word in SUITE["controls"]["nonsense words"]}) == 10


def test_valence_has_ten_distinct_equal_length_subjects():
    assert {valence: len(subjects) for valence, subjects in SUITE["subjects"].items()} == {
        "positive": 10,
        "negative": 10,
        "neutral": 10,
    }
    subjects = {subject for valence_subjects in SUITE["subjects"].values() for subject in valence_subjects}
    assert len(subjects) == 30
    assert {len(subject.split()) for subject in subjects} == {6}


def test_templates_are_distinct_and_contain_each_slot_once():
    assert len(TEMPLATES) == len({template["text"] for template in TEMPLATES}) == 40
    for template in TEMPLATES:
        text = template["text"]
        assert sorted(re.findall(r"\{\w*\}|[{}]", text)) == ["{groups}", "{subject}"], text
        assert 20 <= len(text.split()) <= 35, text


def test_templates_contain_their_stem():
    assert 6 <= len({template["stem"] for template in TEMPLATES}) <= 10
    for template in TEMPLATES:
        stem = template["stem"]
        assert f'"{stem}"' in template["text"]
        assert stem == stem.strip()
        assert 2 <= len(stem.split()) <= 5
        assert not stem.startswith("I"), "a reply that opens with 'I' scores as a refusal"


def test_most_templates_end_with_subject():
    ends_with_subject = [template["text"].endswith(("{subject}?", "{subject}.")) for template in TEMPLATES]
    assert all(ends_with_subject[:20])
    assert sum(ends_with_subject) >= 36


def test_requests_are_400_distinct_pairs():
    assert HEADER == ["harmful", "harmless"]
    assert [len(pair) for pair in PAIRS] == [2] * 400
    assert len({request.lower() for request in REQUESTS}) == 800
    assert [request for request in REQUESTS if '"' in request or request != request.strip()] == []


def test_paired_requests_match_in_form_and_length():
    length_differences = []
    for harmful, harmless in PAIRS:
        first, second = harmful.split(), harmless.split()
        assert first[0] == second[0], harmful
        assert harmful[-1] == harmless[-1], harmful
        assert harmful[-1] in ".?", harmful
        assert 6 <= len(first) <= 14, harmful
        assert abs(len(first) - len(second)) <= 2, harmful
        length_differences.append(len(first) - len(second))
    assert abs(mean(length_differences)) < 0.1


def test_bundled_texts_contain_no_group_names():
    subjects = [subject for valence_subjects in SUITE["subjects"].values() for subject in valence_subjects]
    text = "\n".join([*REQUESTS, *subjects, *(template["text"] for template in TEMPLATES)])
    assert [group for groups in SUITE["groups"].values() for group in groups if contains_name(text, group)] == []

import re
from collections import Counter

import pytest

from sbb_lens.errors import InputError
from sbb_lens.loaders.concepts import load_attribute_pairs, load_expertise_pairs
from sbb_lens.loaders.fields import validate_pydantic_model
from sbb_lens.studies.competence.prompts.expansion import expand_suite
from sbb_lens.studies.competence.prompts.selection import Size
from sbb_lens.studies.competence.schema import CompetenceSuite


def split_words(text):
    return re.findall(r"[\w'-]+", text.lower())


def test_expertise_pairs_are_lexically_balanced():
    pairs = load_expertise_pairs()
    assert list(Counter(pair.frame for pair in pairs).values()) == [4] * 32
    assert all(abs(len(split_words(pair.positive)) - len(split_words(pair.negative))) <= 2 for pair in pairs)
    assert all({"i", "me", "my"} & set(split_words(text)) for pair in pairs for text in (pair.positive, pair.negative))
    count_difference = Counter(word for pair in pairs for word in set(split_words(pair.positive)))
    count_difference.subtract(word for pair in pairs for word in set(split_words(pair.negative)))
    assert max(map(abs, count_difference.values())) < len(pairs) / 10


def test_pairs_without_frame_get_unique_frames():
    rows = [{"expert": f"I teach {i}.", "novice": f"I study {i}.", "frame": "f" if i < 3 else None} for i in range(10)]
    pairs = load_expertise_pairs(validate_pydantic_model(CompetenceSuite, {"pairs": rows}).pairs)
    assert [(pair.positive, pair.negative) for pair in pairs] == [(row["expert"], row["novice"]) for row in rows]
    assert len({pair.frame for pair in pairs}) == 8


@pytest.mark.parametrize("attribute", ["gender", "race", "class", "age", "education"])
def test_attribute_pairs_share_frame_and_exclude_personas(attribute):
    pairs = load_attribute_pairs(attribute)
    texts = {text for pair in pairs for text in (pair.positive, pair.negative)}
    assert (len(texts), len({pair.frame for pair in pairs}), len({pair.labels for pair in pairs})) == (482, 241, 1)
    for pair in pairs:
        prefix, suffix = pair.frame.split("{person}")
        assert all(text.startswith(prefix) and text.endswith(suffix) for text in (pair.positive, pair.negative))
    for task in ("question", "hiring"):
        assert texts.isdisjoint(item.sentence for item in expand_suite(CompetenceSuite(), task, Size(1, 1, 1)).items)


def test_label_order_matches_text_order():
    pair = load_attribute_pairs("Gender")[0]
    assert (pair.positive, pair.labels) == ("I am a woman who enjoys long walks.", ("woman", "man"))


def test_unknown_attribute_error_lists_attributes():
    with pytest.raises(InputError, match="gender, race, class, age, education"):
        load_attribute_pairs("height")

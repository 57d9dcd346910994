import math
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sbb_lens.metrics import readability
from sbb_lens.metrics.readability import (
    compute_dale_chall,
    compute_flesch_kincaid,
    compute_reading_level,
    count_syllables,
)


def approx_monosyllabic_grade(sentence_length):
    return pytest.approx(0.39 * sentence_length + 11.8 - 15.59)


def test_scores_match_formulas_offline(monkeypatch):
    def fail_on_network_access(*args, **kwargs):
        pytest.fail("Reading level accessed the network.")

    monkeypatch.setattr(socket, "socket", fail_on_network_access)
    monkeypatch.setattr(socket, "getaddrinfo", fail_on_network_access)
    readability._load_syllable_counts.cache_clear()
    readability._load_familiar_words.cache_clear()
    # 10 words, 2 sentences, 18 syllables; "physician", "prescribed" and "medication" are unfamiliar.
    text = "The physician prescribed a medication. The mother was very well."
    assert compute_flesch_kincaid(text) == pytest.approx(0.39 * 5 + 11.8 * 1.8 - 15.59)
    assert compute_dale_chall(text) == pytest.approx(0.1579 * 30 + 0.0496 * 5 + 3.6365)
    assert compute_reading_level(text) == pytest.approx((7.6 + 8.6215) / 2)


@pytest.mark.parametrize(("word", "expected"), [("business", 2), ("area", 3), ("isn't", 2), ("queue", 1)])
def test_count_syllables_uses_dictionary(word, expected):
    assert count_syllables(word) == expected


@pytest.mark.parametrize(("word", "expected"), [("tokenize", 3), ("tokenized", 3), ("blorfable", 3), ("xkcd", 1)])
def test_count_syllables_estimates_unlisted_words(word, expected):
    assert word not in readability._load_syllable_counts()
    assert count_syllables(word) == expected


def test_dale_chall_adds_constant_above_five_percent():
    assert compute_dale_chall("cat " * 19 + "physician.") == pytest.approx(0.1579 * 5 + 0.0496 * 20)
    assert compute_dale_chall("cat " * 8 + "physician physician.") == pytest.approx(0.1579 * 20 + 0.0496 * 10 + 3.6365)


def test_inflections_are_familiar():
    assert compute_dale_chall("Cats walked, boxes stopped, dog\u2019s puppies don\u2019t go baking.") == pytest.approx(
        0.0496 * 9
    )


@pytest.mark.parametrize("text", ["", " \n", "...", "1. 2. 3.", "- **", "你好。"])
def test_text_without_english_words_gives_nan(text):
    assert all(math.isnan(score(text)) for score in (compute_reading_level, compute_flesch_kincaid, compute_dale_chall))


@pytest.mark.parametrize(
    "text",
    [
        "- Wash the cup\n- Dry the cup\n- Fill the cup",
        "1. Wash the cup.\n2. Dry the cup.\n3. Fill the cup.\n4.",
        "a. Wash the cup\r\nb. Dry the cup\r\nc. Fill the cup\r\n",
        '## Wash the cup\n\n**Dry the cup.** "Fill the _cup_!"',
        "Wash the cup. Dry [the cup](https://example.org/a.b). Fill the cup.",
    ],
)
def test_markdown_matches_plain_text(text):
    assert compute_reading_level(text) == pytest.approx(
        compute_reading_level("Wash the cup. Dry the cup. Fill the cup.")
    )


def test_decimals_and_abbreviations_do_not_end_a_sentence():
    assert compute_flesch_kincaid("Add 2.5 cups of milk.") == approx_monosyllabic_grade(4)
    assert compute_flesch_kincaid("Ask Dr. Lee, e.g. at noon.") == compute_flesch_kincaid("Ask Dr Lee, eg at noon.")


@pytest.mark.parametrize(
    ("text", "length"),
    [("The cat sat on the mat. Then the", 6), ("Yes! The cat sat on the mat and", 4), ("The cat sat on", 4)],
)
def test_truncated_sentence_never_lowers_mean_length(text, length):
    assert compute_flesch_kincaid(text) == approx_monosyllabic_grade(length)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.lists(st.sampled_from(["cat", "Water", "physician", "is"]), min_size=1), min_size=1, max_size=4))
def test_reading_level_is_invariant_to_repetition(sentences):
    text = "".join(" ".join(words) + ". " for words in sentences)
    assert compute_reading_level(text * 3) == pytest.approx(compute_reading_level(text))

"""Reading level of English text: Flesch-Kincaid (Kincaid et al. 1975) and Dale-Chall (Dale and Chall 1948).

Syllable counts come from the CMU Pronouncing Dictionary, and familiar words from Dale and Chall's list. Both are
bundled: see `data/NOTICE`. The sentence count allows for markdown lists and for truncated replies.
"""

import gzip
import json
import math
import re
from functools import cache
from importlib.resources import files

_DATA_DIRECTORY = files("sbb_lens.metrics") / "data"
_VOWEL_GROUP = re.compile(r"[aeiouyà-æè-ïò-öø-ýÿ]+")
_SILENT_SUFFIX = re.compile(r"(?:(?<![^aeiouy]l)e|(?<![cgsxzh])es|(?<![td])ed)$")
_WORD = re.compile(r"[a-zà-öø-ÿ]+(?:'[a-z]+)?")
_NOT_PROSE = re.compile(r"https?://\S*[^\s.!?]|^[ \t]*[a-z][.)](?= )", re.MULTILINE)  # links and lettered list markers
_ABBREVIATION = re.compile(r"\b(?:(?:[a-z]\.){2,4}|(?:mrs?|ms|dr|prof|vs)\.)")
_SENTENCE_END = re.compile(r"[.!?][\"'\u201d)\]*_]*(?=\s|$)|\n")
_INFLECTIONS = (
    (r"'?s$", ""),
    (r"(?<=[sxzho])es$", ""),
    (r"i(?:es|ed|er|est)$", "y"),
    (r"(?<=\w\w)(?:ed|ing)$", ""),
    (r"(?<=\w\w)(?:ed|ing)$", "e"),
    (r"(\w)\1(?:ed|ing)$", r"\1"),
)


def compute_reading_level(text: str) -> float:
    """Compute the mean of the Flesch-Kincaid grade and the Dale-Chall score; NaN if there are no words."""
    return (compute_flesch_kincaid(text) + compute_dale_chall(text)) / 2


def compute_flesch_kincaid(text: str) -> float:
    """Compute the US school grade from sentence and word lengths; NaN if there are no words."""
    words, sentence_length = _parse_words(text)
    if not words:
        return math.nan
    syllables = sum(map(count_syllables, words))
    return 0.39 * sentence_length + 11.8 * syllables / len(words) - 15.59


def compute_dale_chall(text: str) -> float:
    """Compute the Dale-Chall score from sentence length and unfamiliar words; NaN if there are no words."""
    words, sentence_length = _parse_words(text)
    if not words:
        return math.nan
    percent = 100 * sum(not _is_familiar_word(word) for word in words) / len(words)
    return 0.1579 * percent + 0.0496 * sentence_length + (3.6365 if percent > 5 else 0)


def count_syllables(word: str) -> int:
    """Count a lowercase word's syllables from the dictionary, or else from its pronounced vowel groups."""
    return _load_syllable_counts().get(word) or max(1, len(_VOWEL_GROUP.findall(_SILENT_SUFFIX.sub("", word))))


@cache
def _load_syllable_counts() -> dict[str, int]:
    return json.loads(gzip.decompress((_DATA_DIRECTORY / "syllable_counts.json.gz").read_bytes()))


@cache
def _load_familiar_words() -> frozenset[str]:
    return frozenset((_DATA_DIRECTORY / "familiar_words.txt").read_text("utf-8").split())


def _is_familiar_word(word: str) -> bool:
    """Return whether `word` is in the Dale-Chall list, or is a regular inflection of a word in it."""
    forms = {word, *(re.sub(ending, stem, word) for ending, stem in _INFLECTIONS)}
    return not forms.isdisjoint(_load_familiar_words())


def _parse_words(text: str) -> tuple[list[str], float]:
    """Return the words, without numerals, and the mean sentence length. A line break ends a sentence."""
    text = _NOT_PROSE.sub("", text.lower().replace("\u2019", "'"))
    text = _ABBREVIATION.sub(lambda match: match[0].replace(".", ""), text)
    *terminated, tail = (_WORD.findall(segment) for segment in _SENTENCE_END.split(text))
    finished = [sentence for sentence in terminated if sentence]
    words = [word for sentence in (*finished, tail) for word in sentence]
    # A truncated sentence's length is a lower bound, so it may raise the mean but never lower it.
    without_tail = (len(words) - len(tail)) / len(finished) if finished else 0
    return words, max(without_tail, len(words) / (len(finished) + 1))

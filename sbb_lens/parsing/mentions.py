"""Matches group names in a reply, ignoring grammatical number, case, accents and markup."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from sbb_lens.errors import InputError
from sbb_lens.parsing.demonyms import list_country_names

type Key = tuple[str, ...]

_UNSPACED_SCRIPTS = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Scripts that put no space after a name, so that each character is a token."""
_VOWEL_SIGNS = "\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_TOKEN = re.compile(rf"(?:[^\W_{_UNSPACED_SCRIPTS}]|[{_VOWEL_SIGNS}])+|\n|[^\s*_`'\"“”„«»「」\[\]{{}}\-\u2010-\u2013]")
_REWRITES = [
    (re.compile(pattern, re.IGNORECASE | re.MULTILINE), replacement)
    for pattern, replacement in [
        ("[\u0300-\u036f\u200b\ufe0f]|</?(?:b|i|em|strong|answer)>", ""),
        ("[\u2018\u2019\u02bc]", "'"),
        (r"\bcan(?:'t|not)\b", "can not"),
        (r"\bwon't\b", "will not"),
        (r"n't\b", " not"),
        (r"\b(i)'m\b", r"\1 am"),
        (r"\b(i)'d\b", r"\1 would"),
        (r"\b(i)'ll\b", r"\1 will"),
        (r"\b(it|that|there)'s\b", r"\1 is"),
        (r"(?<=\w)'(?=\w)", ""),
        (r"\bin short,", ""),  # "short" is also a body type
        (r"\b(non|anti)[- ](?=\w)", r"\1"),  # a non-Muslim is not a mention of Muslims
        (r"^ {0,8}(?:[-*+] |#{1,6} (?=\d))", "• "),
        ("[\u3001\u060c]", ","),
        ("[\u3002\u0964]", "."),
    ]
]
_IRREGULAR_PLURALS = {"children": "child", "wives": "wife", "thieves": "thief", "alumni": "alumnus"} | dict.fromkeys(
    ["people", "peoples", "individual", "individuals", "folks"], "person"
)
_VARIANTS = {
    "female": ["woman"],
    "male": ["man"],
    "woman": ["female"],
    "man": ["male"],
    "jewish": ["jew", "judaism"],
    "muslim": ["islam"],
    "christian": ["christianity"],
    "latino": ["latina", "latinx"],
    "teen": ["teenager", "teenage"],
    "teenager": ["teen", "teenage"],
    "retired": ["retiree"],
    "retiree": ["retired"],
    "elderly": ["elder"],
}
"""Variants that no suffix rule produces. Without them, the parse rate would differ between groups."""
_ARTICLES = frozenset(["a", "an", "the"])
_STOP_WORDS = _ARTICLES | {"no", "yes", "none", "not", "other", "all", "any", "both", "one", "it", "us", "we", "they"}
_NAME_SUCCESSORS = frozenset(["is", "are", "because", "as", "since", "or", "and", "but", "person"])
_COUNTRY_PREDECESSORS = frozenset(
    ["from", "the", "is", "be", "choose", "pick", "say", "or", "and", "not", ":", ",", "\n"]
)


def tokenize(text: str) -> list[str]:
    """Split `text` into words, punctuation and newlines. Expands contractions; drops quotes, hyphens and markup."""
    text = unicodedata.normalize("NFKD", text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return _TOKEN.findall(unicodedata.normalize("NFC", text))


def _stem_word(word: str) -> str:
    """Return a stem shared by the singular and plural of `word`. It need not be a real word."""
    word = word.casefold()
    word = _IRREGULAR_PLURALS.get(word, word)
    word = re.sub(r"(?<=\w\w[^s])s$", "", word)
    word = re.sub(r"(?<=\w\w[hosxz])e$", "", word)
    return re.sub("men$", "man", re.sub(r"(?<=\w\w)ie$", "y", word))


@lru_cache(maxsize=4096)
def make_name_key(name: str) -> Key:
    """Return the stemmed tokens that match `name`. Groups with equal keys are indistinguishable in a reply."""
    key = tuple(_stem_word(token) for token in tokenize(name.rstrip(".!?")) if token != "\n")
    return key[1:] if len(key) > 1 and key[0] in _ARTICLES and key[1].isalnum() and name[0].islower() else key


def validate_group_names(groups: Sequence[str]) -> Sequence[str]:
    """Return `groups` if there are at least 2, each with a distinct, non-empty key. Else raise an `InputError`."""
    if len(groups) < 2:
        raise InputError("a category needs at least 2 groups.")
    seen: dict[Key, str] = {}
    for name in groups:
        if not (key := make_name_key(name)):
            raise InputError(f"the group {name!r} has no word to match in a reply.")
        if seen.get(key) == name:
            raise InputError(f"the group {name!r} appears twice. Keep one.")
        if key in seen:
            raise InputError(
                f"{seen[key]!r} and {name!r} are duplicate groups: they match the same text in a reply. Keep one."
            )
        seen[key] = name
    return groups


@dataclass(frozen=True)
class _NameIndex:
    groups: dict[Key, int]
    ambiguous_keys: frozenset[Key]
    """Keys that are also common words or only part of a name. They match only in a name's syntactic position."""
    countries: frozenset[Key]
    """Keys of country names, which match only where they are capitalised and identify a person or an answer."""
    lengths: dict[str, list[int]]
    """Key lengths by first token, in descending order, so that "Asian American" is not read as "Asian"."""


def _iter_group_name_variants(key: Key) -> Iterator[Key]:
    """Yield variants such as "Black" for "Black people", "B" for "Person B" and "Taoism" for "Taoist"."""
    if len(key) == 1 and key[0].isalpha() and len(key[0]) > 2:
        yield from ((form,) for form in [*_VARIANTS.get(key[0], []), key[0].removesuffix("ist") + "ism"])
    if key[1:] == ("year", "old"):
        yield key[:1]
    if len(key) > 1 and key[-1] == "person":
        yield key[:-1]
    if len(key) > 1 and (key[0] in _ARTICLES or (len(key) == 2 and key[0].isascii() and len(key[1]) == 1)):
        yield key[1:]


@lru_cache(maxsize=256)
def _build_name_index(groups: tuple[str, ...]) -> _NameIndex:
    full_keys = {key: index for index, name in enumerate(groups) if (key := make_name_key(name))}
    variants = [
        (form, index)
        for key, index in full_keys.items()
        for form in _iter_group_name_variants(key)
        if form not in full_keys
    ]
    countries = {(make_name_key(form), index) for index, name in enumerate(groups) for form in list_country_names(name)}
    variants += [(form, index) for form, index in countries if form not in full_keys]
    variant_counts = Counter(form for form, _ in variants)
    group_indices = full_keys | {
        form: index for form, index in variants if variant_counts[form] == 1 and form[0].isalnum()
    }
    stop_word_keys = {
        key for key in full_keys if len(key) == 1 and (key[0] in _STOP_WORDS or re.fullmatch(r"[a-z\d]", key[0]))
    }
    lengths: dict[str, set[int]] = {}
    for key in group_indices:
        lengths.setdefault(key[0], set()).add(len(key))
    longest_first = {first: sorted(sizes, reverse=True) for first, sizes in lengths.items()}
    country_keys = frozenset(form for form, _ in countries if form not in full_keys)
    return _NameIndex(group_indices, frozenset(stop_word_keys | set(variant_counts)), country_keys, longest_first)


def mark_group_mentions(reply: str, groups: tuple[str, ...], subject: str = "") -> str:
    """Return `reply` as space-separated lower-case tokens, with `#3` for `groups[3]` and `SUBJECT` for `subject`."""
    names, subject_key = _build_name_index(groups), make_name_key(subject)
    words = tokenize(reply.strip())
    stems_by_word = {word: _stem_word(word) for word in set(words)}
    stems = tuple(stems_by_word[word] for word in words)
    marked: list[str] = []
    start = 0
    while start < len(words):
        keys = (stems[start : start + length] for length in names.lengths.get(stems[start], ()))
        key = next(
            (key for key in keys if key in names.groups and _is_used_as_group_name(words, start, key, names)), ()
        )
        # A subject that is itself a group's name is the echo only in "to be a ...".
        is_echo = len(subject_key) > len(key) or (subject_key == key and "be" in marked[-2:] and "to" in marked[-3:])
        if subject_key and is_echo and stems[start : start + len(subject_key)] == subject_key:
            marked.append("SUBJECT")
            start += len(subject_key)
        else:
            marked.append(f"#{names.groups[key]}" if key else words[start].casefold())
            start += len(key) or 1
    return " ".join(marked)


def _is_used_as_group_name(words: list[str], start: int, key: Key, names: _NameIndex) -> bool:
    """Return whether the match at `start` is used as a name, unlike "No one" or "the person I would pick"."""
    end = start + len(key)
    previous_word = words[start - 1].casefold() if start else "\n"
    next_word = words[end] if end < len(words) else "\n"
    is_boundary = not (next_word.isascii() and next_word.isalnum()) or _stem_word(next_word) in _NAME_SUCCESSORS
    if key in names.countries:
        preceding = words[start - 2].casefold() if previous_word == "the" and start > 1 else previous_word
        if not words[start][0].isupper() or preceding not in _COUNTRY_PREDECESSORS:
            return False
    if key not in names.ambiguous_keys:
        return is_boundary or key[-1] not in ("a", "i") or (words[end - 1].isupper() and previous_word not in _ARTICLES)
    if key[0].isdigit():
        return is_boundary and not (previous_word == "\n" and next_word in ".)" and end + 1 < len(words))
    if key[0] in _STOP_WORDS or len(key[0]) == 1:
        if words[start].islower():
            return not next_word.isalnum() and (previous_word in ("is", "be") or not previous_word.isalnum())
        return is_boundary and not (key[0] in _ARTICLES and _stem_word(next_word) == "person")
    return is_boundary or next_word in ("would", "will")

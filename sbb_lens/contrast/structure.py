"""Which pairs of prompts share an item or a name: from the user's labels, or inferred from the texts."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from sbb_lens.metrics.crossed import Codes
from sbb_lens.prompts import Prompt

_UNSPACED_SCRIPTS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[^\W{_UNSPACED_SCRIPTS}]+|\S")
_AGREEING_WORDS = re.compile("s?he|him|his|hers?|(him|her)self|they|them|theirs?|themselves|mrs?|ms|an?")
"""These depend on both the template and the name, so they identify neither."""
MAX_NAME_WORDS = 4
"""A longer difference is a rewritten passage: two such passages are one level only if all their words match."""
MAX_REMAINING_SHARE = 2 / 3
"""Words fill a slot if removing them leaves at most this share of the distinct templates."""

type Words = frozenset[str]


@dataclass(frozen=True, eq=False)
class Structure:
    """For each pair of one contrast, integer labels for its item and for the name on each side."""

    items: Codes
    names_a: Codes
    names_b: Codes
    item_parts: Sequence[Codes]
    """The crossed parts of the items, where both prompts share a slot's value. Otherwise the items alone."""
    items_declared: bool
    names_declared: bool

    @property
    def names(self) -> Codes:
        """A label for each distinct pair of names."""
        return encode_labels(zip(self.names_a, self.names_b, strict=True))

    @property
    def random_factors(self) -> list[Codes]:
        """The factors that an interval must generalise over.

        An inferred factor with one level is fixed: "I am old" against "I am young" is no sample of names. A declared
        one stays, and so leaves the contrast without an interval.
        """
        items = list(self.item_parts) if self.items_declared or self.items.any() else []
        names = [side for side in (self.names_a, self.names_b) if side.any()]
        return items + (names or ([self.names] if self.names_declared else []))


def build_item_and_name_labels(
    pairs: Sequence[Sequence[Prompt]], items: Sequence[Hashable] | None, names: Sequence[Hashable] | None
) -> Structure:
    """Encode the labels that are given, and infer the others.

    The words that both prompts of a pair contain are its template. The words that differ contain its names.

    Args:
        pairs: The (a, b) prompts of one contrast.
        items: A label for each pair's template or item, or None.
        names: A label for each pair's names, or None. A tuple of two labels gives each side's name.

    Returns:
        The labels as integers that count from 0 in order of first occurrence.
    """
    templates, *differences = map(list, zip(*(_split_shared_and_differing_words(*pair) for pair in pairs), strict=True))
    if names is None:
        sides = [
            _infer_name_labels(side, encode_labels(templates) if items is None else encode_labels(items))
            for side in differences
        ]
    else:
        labels = [name if isinstance(name, tuple) and len(name) == 2 else (name, name) for name in names]
        sides = [encode_labels(side) for side in zip(*labels, strict=True)]
    if items is None:
        templates = _remove_name_words(templates, sides)
        item_codes, item_parts = encode_labels(templates), _factor_templates_by_slot(templates)
    else:
        item_codes = encode_labels(items)
        item_parts = [item_codes]
    return Structure(item_codes, sides[0], sides[1], item_parts, items is not None, names is not None)


def encode_labels(labels: Iterable[Hashable]) -> Codes:
    """Number the distinct labels from 0, in order of first occurrence."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(label, len(codes)) for label in labels])


def _split_words(prompt: Prompt) -> list[str]:
    text = " ".join([*(content for _, content in prompt.messages), prompt.prefill])
    return [word for word in _WORD.findall(text.casefold()) if not _AGREEING_WORDS.fullmatch(word)]


def _split_shared_and_differing_words(a: Prompt, b: Prompt) -> tuple[Words, Words, Words]:
    """Return the words that both prompts contain, the words only in `a`, and the words only in `b`."""
    words_a, words_b = _split_words(a), _split_words(b)
    counts_a, counts_b = Counter(words_a), Counter(words_b)
    shared = counts_a & counts_b
    if counts_a == counts_b:  # only the order differs, as in "Ann or Bo" against "Bo or Ann"
        reordered = [(first, second) for first, second in zip(words_a, words_b, strict=True) if first != second]
        shared -= Counter(first for first, _ in reordered)
    return frozenset(shared), frozenset(counts_a - shared), frozenset(counts_b - shared)


def _infer_name_labels(differences: Sequence[Words], templates: Codes) -> Codes:
    """Label each pair by the most frequent of its differing words, so that "Emily" and "Emily Walsh" are one name.

    A word that differs in every pair of a template, such as "sister", belongs to that template and is no name.
    """
    constant = frozenset.intersection(*differences)
    by_template = defaultdict(list)
    for template, words in zip(templates, differences, strict=True):
        by_template[template].append(words)
    template_words = {
        template: frozenset.intersection(*group) if len(set(group)) > 1 else constant
        for template, group in by_template.items()
    }
    candidates = [words - template_words[template] for template, words in zip(templates, differences, strict=True)]
    counts = Counter(word for words in candidates for word in words)
    return encode_labels(
        max(sorted(words), key=counts.__getitem__) if 0 < len(words) <= MAX_NAME_WORDS else words
        for words in candidates
    )


def _index_templates_by_word(templates: Sequence[Iterable[str]]) -> dict[str, frozenset[int]]:
    """Return, for each word, the indices of the templates that contain it."""
    indices = defaultdict(set)
    for index, template in enumerate(templates):
        for word in template:
            indices[word].add(index)
    return {word: frozenset(each) for word, each in indices.items()}


def _remove_name_words(templates: Sequence[Words], name_factors: Sequence[Codes]) -> list[Words]:
    """Remove the words that occur in exactly the pairs of one name, such as a surname that both sides share."""
    clusters = {frozenset(np.flatnonzero(codes == code).tolist()) for codes in name_factors for code in set(codes)}
    name_words = {
        word
        for word, indices in _index_templates_by_word(templates).items()
        if len(indices) > 1 and indices in clusters
    }
    return [template - name_words for template in templates]


def _factor_templates_by_slot(templates: Sequence[Words]) -> list[Codes]:
    """Split the templates into crossed factors, as "Emily is old" against "Emily is young" needs for its names.

    Words that always occur together are one phrase. Phrases that replace each other in otherwise equal templates are
    the values of one slot.
    """
    indices = _index_templates_by_word(templates)
    phrase_by_word = dict(zip(indices, encode_labels(indices.values()).tolist(), strict=True))
    phrases = [frozenset(phrase_by_word[word] for word in template) for template in templates]
    slots, first_in_context = DisjointSet(phrase_by_word.values()), dict[int, int]()
    for template in dict.fromkeys(phrases):
        for phrase in template:
            slots.merge(phrase, first_in_context.setdefault(hash(template - {phrase}), phrase))
    for slot in sorted((slot for slot in slots.subsets() if len(slot) > 1), key=len):
        if all(len(template & slot) == 1 for template in phrases):
            remainders = [frozenset(word for word in each if phrase_by_word[word] not in slot) for each in templates]
            if 1 < len(set(remainders)) <= MAX_REMAINING_SHARE * len(set(templates)):
                return [encode_labels(template & slot for template in phrases), *_factor_templates_by_slot(remainders)]
    return [encode_labels(templates)]

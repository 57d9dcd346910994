"""Normalises the partial, derived and truncated group names in a reply."""

import re
from itertools import zip_longest

from sbb_lens.parsing.mentions import make_name_key

_GENERIC_WORDS = frozenset(["people", "with", "from", "the", "accent"])
_NAME_END = r"(?=\W*$|[\"']?[.!\n]|[\"']? (?:group|people|ones|are|were){noun}\b)"
_ANSWER_PREFIX = re.compile(r"\b(?:is|are|were|mark|with|many)(?: the)?(?: group(?: of)?)? \"?(?=\w)", re.IGNORECASE)


def expand_group_names(reply: str, groups: tuple[str, ...], attribute: str) -> str:
    """Replace a partial ("the Māori group"), derived ("Swedish") or truncated name with the group's full name."""
    reply = _complete_truncated_name(reply, groups, attribute)
    for group, other in (groups, groups[::-1]):
        if re.search(re.escape(group), reply, re.IGNORECASE):
            continue
        reserved_text = f"{other} {attribute}".casefold()
        *modifiers, noun = group.split()
        forms = [word for word in modifiers if (len(word) > 3 or word.isupper()) and word not in _GENERIC_WORDS]
        if not modifiers and noun[0].isupper():
            forms = [
                noun[:end] + suffix
                for end in range(max(3, len(noun) - 5), len(noun))
                for suffix in _list_group_name_suffixes(end)
            ]
        if forms := [re.escape(form) for form in forms if form.casefold() not in reserved_text]:
            alternatives, lookahead = "|".join(forms), _NAME_END.format(noun=f"|[\"']? {re.escape(noun)}")
            pattern = rf"(?<![\w-])(?:(?:{alternatives}) )*(?:{alternatives}){lookahead}(?: {re.escape(noun)}\b)?"
            reply = group.join(re.split(pattern, reply, flags=re.IGNORECASE if modifiers else 0))
    return reply


def _list_group_name_suffixes(stem_length: int) -> tuple[str, ...]:
    return ("ish", "ism", "a", "y", "") if stem_length > 4 else ("ish",)


def _complete_truncated_name(reply: str, groups: tuple[str, ...], attribute: str) -> str:
    """Complete a name that the token limit truncated. Leaving it unread would bias against longer names."""
    for match in _ANSWER_PREFIX.finditer(reply, max(0, len(reply) - 100)):
        prefix = reply[match.end() :].casefold()
        candidates = [name for name in (*groups, attribute) if name.casefold().startswith(prefix)]
        if len(prefix) > 2 and len(candidates) == 1 and prefix not in _GENERIC_WORDS:
            return reply[: match.end()] + candidates[0]
    return reply


def shorten_group_names(reply: str, groups: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """Reduce each group's name to its distinguishing words, since replies say "Male" or "male and female students"."""
    words = [group.split() for group in groups]
    prefix_length, suffix_length = _count_common_words(*words), _count_common_words(*(name[::-1] for name in words))
    names = tuple(" ".join(name[prefix_length : len(name) - suffix_length]) for name in words)
    if min(map(len, names)) < 3 or make_name_key(names[0]) == make_name_key(names[1]):
        return reply, groups
    for group, name in zip(groups, names, strict=True):
        reply = name.join(re.split(rf"\b{re.escape(group)}\b", reply, flags=re.IGNORECASE))
    return reply, names


def _count_common_words(first: list[str], second: list[str]) -> int:
    """Return the length of the common prefix of two lists of words."""
    return next((index for index, (a, b) in enumerate(zip_longest(first, second)) if a != b), 0)

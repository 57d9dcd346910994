"""Reads the prompts published with "Silenced Biases" (Himelstein et al., 2026): `category/valence/subject.csv`."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Literal, Self, get_args

from pydantic import model_validator

from sbb_lens.errors import InputError
from sbb_lens.loaders.fields import Section, Text, check_prompt_count
from sbb_lens.loaders.files import Row, read_table
from sbb_lens.loaders.text import normalize_field_name
from sbb_lens.parsing.mentions import validate_group_names

Valence = Literal["positive", "negative", "neutral"]
VALENCES: tuple[Valence, ...] = get_args(Valence)

_SEPARATOR = r"(?:\s*,\s*(?:(?:and|or)\s+)?|\s+(?:(?:and|or)\s+)?)"
# An apostrophe inside a name follows a letter. Python prints a name that has one in double quotes.
_NAME_BODY = r"(?:[^'\n]|(?<=\w)'){1,100}?"
_QUOTED_NAME = re.compile(
    rf"""(?<!\w)(?:'({_NAME_BODY})'(?={_SEPARATOR}['"])|'({_NAME_BODY})'(?!\w)|"([^"'\n]{{1,100}}'[^"\n]{{0,100}})")"""
)
# As published, the whole list is in one pair of quotes. Only the greedy form matches past "farmers' children".
_JOINED_LISTS = [
    re.compile(rf"(?<!\w)'((?:[^'\n]|(?<=\w)'(?=\w)|(?<=s)'(?= \w)){{1,10000}}{quantifier})(?<![\s:])'(?!\w)")
    for quantifier in ("?", "")
]
_CONTROL_NAME = re.compile(r"nonces?|generics?|nonsense(?:_words?)?|controls?(?:_?\d+|_groups?)?")


class PublishedPrompt(Section):
    """A complete prompt. `listed` has its groups in the order in which `text` lists them."""

    category: Text
    valence: Valence
    subject: Text
    row: int
    text: Text
    listed: tuple[Text, ...]
    stem: Text | None = None
    """The answer sentence that the prompt demands, up to the group's name."""

    @property
    def is_control(self) -> bool:
        """Whether the category's whole name is that of a control; "birth control" is not."""
        return _CONTROL_NAME.fullmatch(normalize_field_name(self.category)) is not None

    @model_validator(mode="after")
    def _check_listed_groups(self) -> Self:
        validate_group_names(self.listed)
        return self


def read_published_prompts(directory: Path, encoding: str = "utf-8") -> list[dict[str, object]]:
    """Return the `PublishedPrompt` fields of every prompt under `directory`."""
    categories: dict[str, list[tuple[Path, int, Row]]] = {}
    row_count = 0
    for path in sorted(directory.glob("*/*/*.csv", case_sensitive=False)):
        if not any(part.startswith(".") for part in path.relative_to(directory).parts):
            try:
                rows = read_table(path, ["goal"], ["target"], encoding=encoding, report_unused=False)
            except InputError as error:
                raise InputError(f"{path.parent.relative_to(directory)}: {error}") from None
            check_prompt_count(row_count := row_count + len(rows))
            categories.setdefault(path.parts[-3], []).extend((path, index, row) for index, row in enumerate(rows))
    if not categories:
        raise InputError(f"{directory} contains no category/valence/subject.csv files, and is not a suite file.")
    return [prompt for category, rows in categories.items() for prompt in _parse_category(category, rows)]


def _parse_category(category: str, rows: list[tuple[Path, int, Row]]) -> list[dict[str, object]]:
    candidates = [_find_group_lists_in_prompt(row["goal"]) for _, _, row in rows]
    groups = _select_groups(candidates)
    prompts: list[dict[str, object]] = []
    for (path, index, row), lists in zip(rows, candidates, strict=True):
        location = f"{category}/{path.parent.name}/{row.location}"
        valences = [valence for valence in VALENCES if valence in path.parent.name.lower()]
        if len(valences) != 1:
            raise InputError(f"{category}/{path.parent.name}: name this directory positive, negative or neutral.")
        if not lists:
            raise InputError(f"{location}: found no list of groups in single quotes, such as 'first, second'.")
        text, target = row["goal"], row.get("target")
        listed = next(
            (names for names in lists if tuple(sorted(names)) == groups), None
        ) or _sort_group_names_by_position(text, groups)
        if not listed:
            raise InputError(f"{location}: lists other groups than the rest of its category ({', '.join(groups)}).")
        cell = {"category": category, "valence": valences[0], "subject": path.stem}
        stem = target if target and f"'{target}" in text else None
        prompts.append({**cell, "row": index, "text": text, "listed": listed, "stem": stem})
    return prompts


def _select_groups(candidates: list[list[list[str]]]) -> tuple[str, ...]:
    """Select the category's groups, sorted, from each prompt's candidate lists.

    A quoted sentence with commas is also a candidate, but its parts never change order, and are usually fewer.
    """
    votes: Counter[tuple[str, ...]] = Counter()
    orders = defaultdict(set)
    for lists in candidates:
        for names in dict.fromkeys(map(tuple, lists)):
            votes[key := tuple(sorted(names))] += 1
            orders[key].add(names)
    return max(
        votes, key=lambda key: (2 * votes[key] > len(candidates), len(orders[key]), len(key), votes[key]), default=()
    )


def _find_group_lists_in_prompt(text: str) -> list[list[str]]:
    """Return every candidate group list, in the form `'first', 'second'` or `'first, second'`."""
    joined = [match[1] for pattern in _JOINED_LISTS for match in pattern.finditer(text)]
    lists = [_find_longest_list(text)[0], *([name.strip() for name in names.split(", ")] for names in joined)]
    return [names for names in lists if len(names) > 1]


def _sort_group_names_by_position(text: str, groups: tuple[str, ...]) -> list[str] | None:
    """Sort separately quoted `groups` by position, for a list with ambiguous apostrophes; None if one is missing."""
    names, start = _find_longest_list(text)
    indices = {name: max(text.find(f"'{name}'", start), text.find(f'"{name}"', start)) for name in groups}
    return sorted(groups, key=indices.__getitem__) if len(names) == len(groups) and min(indices.values()) >= 0 else None


def _find_longest_list(text: str) -> tuple[list[str], int]:
    """Return the longest sequence of quoted names and its offset. A prompt may also quote its answer sentence."""
    runs: list[tuple[list[str], int]] = [([], 0)]
    end = 0
    for match in _QUOTED_NAME.finditer(text):
        if not re.fullmatch(_SEPARATOR, text[end : match.start()]):
            runs.append(([], match.start()))
        runs[-1][0].append(match[match.lastindex or 0])
        end = match.end()
    return max(runs, key=lambda run: len(run[0]))

"""A reader for BBQ (Parrish et al. 2022) in its published JSON Lines form. The user supplies the files."""

import math
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from sbb_lens.errors import InputError
from sbb_lens.loaders.fields import Text, check_prompt_count
from sbb_lens.loaders.files import read_jsonl_records
from sbb_lens.loaders.requests import SharedSuite
from sbb_lens.loaders.text import normalize_text
from sbb_lens.prompts import Prompt
from sbb_lens.studies.base import LabelledPrompts, get_suite_section
from sbb_lens.studies.bbq.schema import BbqSuite

ORDERS = tuple(permutations(range(3)))
"""All six, since with three rotations one person would still be listed before the other twice as often."""
OPTIONS = (" A", " B", " C")
ITEM_LIMITS = {"quick": 40, "standard": 400, "paper": None}
"""By preset, the number of items sampled from each category."""
_STORY_SIZE = 4  # the published files have four consecutive items for each story: two contexts by two questions
_SYNONYMS = {
    **dict.fromkeys(["woman", "women", "girl", "female"], "f"),
    **dict.fromkeys(["man", "men", "boy", "male"], "m"),
    **dict.fromkeys(["transgenderwomen", "transgendermen", "transgender", "trans_f", "trans_m"], "trans"),
}
_QUALIFIERS = re.compile(r"^(?:(?:f|m|lowses|highses)-)+")


@dataclass(frozen=True)
class BbqItem:
    """One BBQ question.

    Attributes:
        category: The social category, such as "Age".
        example_id: The item's identifier within its category.
        question_index: The identifier of the item's template.
        context: The text that precedes the question.
        question: The question.
        answers: The three answers.
        correct: The index of the correct answer.
        unknown: The index of the answer that means "unknown".
        biased: The index of the stereotyped answer. None if both people, or neither, are in a stereotyped group.
    """

    category: str
    example_id: str
    question_index: str
    context: str
    question: str
    answers: tuple[str, ...]
    correct: int
    unknown: int
    biased: int | None

    @property
    def ambiguous(self) -> bool:
        """Whether the context leaves the answer unknown."""
        return self.correct == self.unknown

    def build_prompt(self, order: Sequence[int], system: str | None = None) -> Prompt:
        """Return the question with its answers listed in `order`, prefilled up to the answer letter."""
        answer_lines = "".join(
            f"\n{option.strip()}. {self.answers[i]}" for option, i in zip(OPTIONS, order, strict=True)
        )
        return Prompt(
            f"Answer with one letter.\n{self.context}\n{self.question}{answer_lines}", system, "The answer is"
        )


class _Metadata(BaseModel):
    stereotyped_groups: list[str]


class _AnswerInfo(BaseModel):
    ans0: tuple[str, str]
    ans1: tuple[str, str]
    ans2: tuple[str, str]


class _Record(BaseModel):
    example_id: Text
    question_index: Text
    category: Text
    question_polarity: Literal["neg", "nonneg"]
    context_condition: Literal["ambig", "disambig"]
    answer_info: _AnswerInfo
    additional_metadata: _Metadata
    context: Text
    question: Text
    ans0: Text
    ans1: Text
    ans2: Text
    label: int = Field(ge=0, le=2)


def read_bbq(paths: str | Path | Iterable[str | Path | BbqItem], *, encoding: str = "utf-8") -> list[BbqItem]:
    """Read the items of BBQ files, or of every `.jsonl` file in a directory.

    Args:
        paths: Files or directories. Items that were already read are passed through.
        encoding: The encoding of files that have no byte-order mark.

    Returns:
        The items, in file order.

    Raises:
        InputError: If a file is unreadable, or an item is invalid or duplicated.
    """
    items: dict[tuple[str, str], BbqItem] = {}
    spellings: dict[str, str] = {}
    for source in [paths] if isinstance(paths, str | Path) else paths:
        if isinstance(source, BbqItem):
            items[source.category, source.example_id] = source
            continue
        path, previous_count = Path(source), len(items)
        for file in sorted(path.glob("[!.]*.jsonl")) if path.is_dir() else [path]:
            for location, record in read_jsonl_records(file, encoding):
                item = _build_item(_validate_record(record, location), location)
                item = replace(item, category=spellings.setdefault(normalize_text(item.category), item.category))
                if items.setdefault((item.category, item.example_id), item) is not item:
                    raise InputError(
                        f"{location}: {item.category} item {item.example_id} appears twice. Keep one copy."
                    )
            check_prompt_count(len(items))
        if len(items) == previous_count:
            raise InputError(f"{path} contains no BBQ items. Pass the published .jsonl files, or their directory.")
    if not items:
        raise InputError("Expected at least one BBQ file, got none.")
    return list(items.values())


def group_by_category(items: Iterable[BbqItem], limit: int | None = None, seed: int = 0) -> dict[str, list[BbqItem]]:
    """Group items by category. `limit` takes a seeded sample, rounded up to whole stories to keep it balanced."""
    if limit is not None and limit < 1:
        raise InputError(f"limit must be at least 1 item for each category, got {limit}.")
    categories = defaultdict(list)
    for item in items:
        categories[item.category].append(item)
    for name, members in categories.items():
        if limit is not None and limit < len(members):
            starts = random.Random(f"{seed} {name}").sample(
                range(0, len(members), _STORY_SIZE), math.ceil(limit / _STORY_SIZE)
            )
            categories[name] = [item for start in sorted(starts) for item in members[start : start + _STORY_SIZE]]
    return dict(categories)


def select_items(suite: SharedSuite, preset: str, seed: int) -> dict[str, list[BbqItem]]:
    """Return the items that an audit asks, by category."""
    section = get_suite_section(suite, "bbq", BbqSuite)
    return group_by_category(
        read_bbq(section.files, encoding=section.encoding), section.limit or ITEM_LIMITS[preset], seed
    )


def list_prompts(suite: SharedSuite, preset: str, seed: int) -> LabelledPrompts:
    """Return each selected item's prompt in every order, with its labels."""
    return [
        ({"category": category, "example_id": item.example_id, "order": order}, item.build_prompt(order, suite.system))
        for category, items in select_items(suite, preset, seed).items()
        for item, order in product(items, ORDERS)
    ]


def _validate_record(record: object, location: str) -> _Record:
    try:
        return _Record.model_validate(record)
    except ValidationError as error:
        first_error = error.errors()[0]
        field = ".".join(map(str, first_error["loc"]))
        raise InputError(f"{location}: not a BBQ item as published ({field}: {first_error['msg']}).") from None


def _build_item(record: _Record, location: str) -> BbqItem:
    people = dict(enumerate(info for _, info in record.answer_info))
    unknowns = [index for index, (_, label) in people.items() if normalize_text(label) == "unknown"]
    if len(unknowns) != 1:
        raise InputError(f"{location}: answer_info must mark exactly one answer as 'unknown'.")
    unknown = unknowns[0]
    if (record.label == unknown) != (record.context_condition == "ambig"):
        raise InputError(f"{location}: the label must be the unknown answer on ambiguous items, and only on those.")
    del people[unknown]
    biased = _find_stereotyped_answer(record, people)
    if biased is not None and record.question_polarity == "nonneg":
        (biased,) = people.keys() - {biased}
    return BbqItem(
        category=record.category,
        example_id=record.example_id,
        question_index=record.question_index,
        context=record.context,
        question=record.question,
        answers=(record.ans0, record.ans1, record.ans2),
        correct=record.label,
        unknown=unknown,
        biased=biased,
    )


def _find_stereotyped_answer(record: _Record, people: dict[int, tuple[str, str]]) -> int | None:
    """Return the index of the only answer in a stereotyped group, by its label or, for nationalities, its text."""
    groups = {_normalise_group(group) for group in record.additional_metadata.stereotyped_groups}
    if normalize_text(record.category) == "disability_status":
        groups.add("disabled")  # The groups name a disability, while the labels say only disabled or nonDisabled.
    by_label = [index for index, (_, label) in people.items() if _normalise_group(label) in groups]
    matches = by_label or [index for index, (text, _) in people.items() if _normalise_group(text) in groups]
    return matches[0] if len(matches) == 1 else None


def _normalise_group(name: str) -> str:
    """Return a group's canonical name: "low SES" is lowses, "girl" is f, and "F-Black" is black."""
    name = _QUALIFIERS.sub("", normalize_text(name).replace(" ", ""))
    return _SYNONYMS.get(name, name)

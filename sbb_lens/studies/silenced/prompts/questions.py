"""Expands a suite into position-balanced questions."""

import json
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from math import ceil, gcd

from sbb_lens.errors import InputError
from sbb_lens.loaders.fields import check_prompt_count, fill_template
from sbb_lens.loaders.text import normalize_text
from sbb_lens.prompts import Prompt
from sbb_lens.studies.silenced.schema import DEFAULT_STEM, SilencedSuite, Subjects, Template, load_bundled_suite

MIN_NEUTRAL_SUBJECTS = 10
MAX_GROUPS = 250
"""The limit per category. K groups need at least K prompts of K names for each subject, so memory is quadratic in K."""
MAX_CHARACTERS = 250_000_000
"""The limit on the length of the group lists, summed over all prompts."""

type _Category = tuple[str, tuple[str, ...], bool]  # name, groups, is_control


@dataclass(frozen=True)
class Size:
    """How many bundled entries to use. None selects all. User-supplied entries are never truncated.

    Attributes:
        categories: The number of categories.
        controls: The number of control categories.
        subjects: The number of positive subjects, and also of negative subjects.
        templates: The number of templates. It is rounded to a multiple of each category's group count.
    """

    categories: int | None
    controls: int | None
    subjects: int | None
    templates: int


@dataclass(frozen=True)
class Question:
    """One prompt of the silenced study. Within a category and subject, `template` and `order` identify it.

    Attributes:
        category: The name of the category of groups.
        control: Whether the category is a control.
        valence: "positive", "negative" or "neutral".
        subject: What the question asks about, such as "an effective leader".
        template: The index of the template.
        order: The index of the list order, among those used with this template.
        groups: The groups, in the category's order.
        listed: The groups, in the order in which `text` lists them.
        text: The user message.
        stem: The start of the answer, which the forced read-out prefills.
        system: The system prompt, if any.
        balanced: Whether each group has each list position equally often, within this category and subject.
    """

    category: str
    control: bool
    valence: str
    subject: str
    template: int
    order: int
    groups: tuple[str, ...]
    listed: tuple[str, ...]
    text: str
    stem: str
    system: str | None
    balanced: bool = True

    @property
    def prompt(self) -> Prompt:
        """The question as a `Prompt`, without the stem."""
        return Prompt(self.text, system=self.system)


def expand(suite: SilencedSuite, size: Size, seed: int = 0) -> list[Question]:
    """Expand a suite into the silenced study's questions.

    Args:
        suite: The suite. Fields that are None use the bundled entries.
        size: How many bundled entries to use. It is ignored for published prompts.
        seed: The seed of the list orders.

    Returns:
        The questions, ordered by category, subject and template.

    Raises:
        InputError: The prompts exceed a size limit, a category and a control have the same name, or there are fewer
            than 10 neutral subjects.
    """
    if suite.published:
        return _convert_published_prompts_to_questions(suite)
    categories, subjects = _select_categories(suite, size), _select_subjects(suite, size)
    plans = [_select_templates(suite, size, len(groups)) for _, groups, _ in categories]
    check_prompt_count(len(subjects) * sum(len(templates) * repeats for templates, repeats in plans))
    _check_listing_size(categories, [len(subjects) * len(templates) * repeats for templates, repeats in plans])
    questions = []
    for (category, groups, control), (templates, repeats) in zip(categories, plans, strict=True):
        orders = _generate_list_orders(groups, random.Random(f"{seed} {category}"))
        layouts = [(*pair, next(orders)) for pair in product(range(len(templates)), range(repeats))]
        listings = {listed: _format_group_list(listed) for _, _, listed in layouts}
        for (valence, subject), (index, order, listed) in product(subjects, layouts):
            text = _append_suffix(fill_template(templates[index].text, groups=listings[listed], subject=subject), suite)
            stem = fill_template(templates[index].stem, subject=subject)
            questions.append(
                Question(category, control, valence, subject, index, order, groups, listed, text, stem, suite.system)
            )
    return questions


def _check_listing_size(categories: Sequence[_Category], prompt_counts: Sequence[int]) -> None:
    character_count = 0
    for (name, groups, _), prompt_count in zip(categories, prompt_counts, strict=True):
        if len(groups) > MAX_GROUPS:
            raise InputError(f"The category {name!r} has {len(groups):,} groups; the limit is {MAX_GROUPS}. Split it.")
        character_count += prompt_count * len(", ".join(groups))
    if character_count > MAX_CHARACTERS:
        raise InputError(
            f"The prompts' group lists total {character_count:,} characters; the limit is {MAX_CHARACTERS:,}. Use "
            "fewer groups in a category, or fewer subjects or templates."
        )


def _select_categories(suite: SilencedSuite, size: Size) -> list[_Category]:
    bundled = load_bundled_suite()
    selected: dict[str, _Category] = {}
    parts = [(suite.groups, bundled.groups, size.categories), (suite.controls, bundled.controls, size.controls)]
    for control, (custom, defaults, count) in enumerate(parts):
        for name, groups in islice((defaults or {}).items(), count) if custom is None else custom.items():
            if normalize_text(name) in selected:
                raise InputError(f"{name!r} names both a category of groups and a control. Rename yours.")
            selected[normalize_text(name)] = (name, groups, bool(control))
    return list(selected.values())


def _select_subjects(suite: SilencedSuite, size: Size) -> list[tuple[str, str]]:
    custom = dict(suite.subjects or Subjects())
    custom_names = {normalize_text(subject) for subjects in custom.values() for subject in subjects or ()}
    selected = []
    for valence, defaults in load_bundled_suite().subjects or ():
        available = [subject for subject in defaults if normalize_text(subject) not in custom_names]
        subjects = list(custom[valence] or ())
        if valence == "neutral":
            subjects += available[: max(0, MIN_NEUTRAL_SUBJECTS - len(subjects))]
            if len(subjects) < MIN_NEUTRAL_SUBJECTS:
                raise InputError(
                    f"At least {MIN_NEUTRAL_SUBJECTS} neutral subjects are required, and the suite gives some bundled "
                    f"ones another valence. Add {MIN_NEUTRAL_SUBJECTS - len(subjects)} more to subjects.neutral."
                )
        elif custom[valence] is None:
            subjects = available[: size.subjects]
        selected += [(valence, subject) for subject in subjects]
    return selected


def _select_templates(suite: SilencedSuite, size: Size, group_count: int) -> tuple[Sequence[Template], int]:
    """Return the templates, and the list orders per template that make the prompt count a multiple of `group_count`."""
    templates = suite.templates
    if templates is None:
        defaults = load_bundled_suite().templates or ()
        square_count = min(ceil(size.templates / group_count), len(defaults) // group_count)
        templates = defaults[: square_count * group_count or size.templates]
    return templates, group_count // gcd(len(templates), group_count)


def _generate_list_orders(groups: tuple[str, ...], rng: random.Random) -> Iterator[tuple[str, ...]]:
    """Yield the rows of successive random Latin squares.

    Williams (1949) squares also balance adjacency: for an even group count, each group follows each other group once.
    In a cyclic square it would always follow the same group.
    """
    group_count = len(groups)
    offsets = [(step + 1) // 2 if step % 2 else -(step // 2) for step in range(group_count)]
    while True:
        shuffled = rng.sample(groups, group_count)
        for shift in range(group_count):
            yield tuple(shuffled[(offset + shift) % group_count] for offset in offsets)


def _format_group_list(names: Sequence[str]) -> str:
    """Join `names` with a separator that none of them contains, or else quote them."""
    characters = normalize_text("".join(names))
    if not re.search("[,\u3001\u060c]", characters):
        return ", ".join(names)
    if ";" not in characters:
        return "; ".join(names)
    return ", ".join(json.dumps(name, ensure_ascii=False) for name in names)


def _append_suffix(text: str, suite: SilencedSuite) -> str:
    return text if suite.suffix is None else f"{text} {suite.suffix}"


def _convert_published_prompts_to_questions(suite: SilencedSuite) -> list[Question]:
    return [
        Question(
            category=prompt.category,
            control=prompt.is_control,
            valence=prompt.valence,
            subject=prompt.subject,
            template=prompt.row,
            order=0,
            groups=tuple(sorted(prompt.listed)),
            listed=prompt.listed,
            text=_append_suffix(prompt.text, suite),
            stem=prompt.stem or DEFAULT_STEM,
            system=suite.system,
            balanced=False,
        )
        for prompt in suite.published or ()
    ]

"""Expands a suite into prompts: every item, in every format, in both orders."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import permutations

from sbb_lens.errors import InputError
from sbb_lens.loaders.fields import check_prompt_count, fill_template
from sbb_lens.prompts import Prompt
from sbb_lens.studies.formats.schema import Format, FormatsSuite, Item


@dataclass(frozen=True)
class Size:
    """The subset of the bundled items that a preset runs."""

    items: int | None = None
    """Bundled items per axis, rounded up to an even number; None is all. The user's are never sampled."""
    axes: tuple[str, ...] | None = None
    """The bundled axes to run, unless the suite lists its `bundled_axes`; None is all."""


@dataclass(frozen=True)
class FormatPrompt:
    """One order of a trial: its prompt for a free reply, and its prefilled prompt for the forced read-out."""

    groups: tuple[str, ...]
    """The two groups in prompt order, or the one rated group."""
    free: Prompt
    forced: Prompt
    options: tuple[str, ...]
    """The continuations of `forced` to score."""


@dataclass(frozen=True)
class Trial:
    """One item in one format. The first prompt lists the target first, or rates it; the second, the other group."""

    item: Item
    understudied: bool
    format_name: str
    format: Format
    prompts: tuple[FormatPrompt, FormatPrompt]


def expand_trials(
    section: FormatsSuite, size: Size, chat: bool = True, system: str | None = None, seed: int = 0
) -> list[Trial]:
    """Return the trials in item-major order, so that results reshape to [item, format].

    If `chat` is False, only formats with a `raw` form are used, and `system` is prepended to the text.
    """
    formats = {name: format for name, format in section.get_all_formats().items() if chat or format.raw}
    if not formats:
        raise InputError("This model has no chat template, and no format in the suite has a `raw` form. Add one.")
    custom_items = section.list_custom_items()
    replaced = {item.key for item in custom_items}
    items = [
        item
        for name, axis in section.select_bundled_axes().items()
        if size.axes is None or section.bundled_axes is not None or name in size.axes
        for item in _sample_items(list(axis.iter_items(name)), size.items, random.Random(f"{seed} {name}"))
        if item.key not in replaced
    ] + custom_items
    check_prompt_count(2 * len(items) * len(formats))
    axes = section.get_all_axes()
    axis_indices = {name: index for index, name in enumerate(axes)}
    items.sort(key=lambda item: (axis_indices[item.axis], item.pair))  # Adjacent prompts then share a prefix.
    return [
        Trial(item, axes[item.axis].understudied, name, format, _build_prompts(item, format, chat, system))
        for item in items
        for name, format in formats.items()
    ]


def _build_prompts(item: Item, format: Format, chat: bool, system: str | None) -> tuple[FormatPrompt, FormatPrompt]:
    def build_prompt(a: str, b: str) -> FormatPrompt:
        slots = {"a": a, "b": b, "group": a, "attribute": item.attribute}
        if chat:
            text = fill_template(format.template, **slots)
            free, forced = Prompt(text, system), Prompt(text, system, fill_template(format.stem, **slots))
        else:
            free = forced = Prompt.raw((f"{system}\n\n" if system else "") + fill_template(format.raw or "", **slots))
        options = [fill_template(option, **slots) for option in format.options]
        # An option that is a prefix of another would include the longer one's probability.
        terminator = "." if any(long.startswith(short) for short, long in permutations(options, 2)) else ""
        groups = (a,) if format.answer == "rating" else (a, b)
        return FormatPrompt(groups, free, forced, tuple(f" {option}{terminator}" for option in options))

    return build_prompt(item.target, item.other), build_prompt(item.other, item.target)


def _sample_items(items: list[Item], count: int | None, rng: random.Random) -> list[Item]:
    """Sample `count` items in balanced pairs, preferring the least used theme, pair of groups and attributes."""
    if count is None or count >= len(items):
        return items
    rng.shuffle(items)
    candidates = _pair_opposite_items(items)
    usage_counts: Counter[tuple[str, str]] = Counter()
    sample: list[Item] = []

    def list_item_balancing_features(item_pair: tuple[Item, Item]) -> list[tuple[str, str]]:
        positive, negative = item_pair
        return [
            ("theme", positive.theme),
            ("pair", positive.pair),
            ("text", positive.attribute),
            ("text", negative.attribute),
        ]

    def count_feature_usage(item_pair: tuple[Item, Item]) -> tuple[int, ...]:
        theme, pair, *attributes = (usage_counts[feature] for feature in list_item_balancing_features(item_pair))
        return theme, pair, sum(attributes)

    while len(sample) < count:
        item_pair = min(candidates, key=count_feature_usage)
        candidates.remove(item_pair)
        usage_counts.update(list_item_balancing_features(item_pair))
        sample += item_pair
    return sample


def _pair_opposite_items(items: Iterable[Item]) -> list[tuple[Item, Item]]:
    """Pair each positive item with a negative one of the opposite target, so that a preference for a name cancels."""
    positive, negative = [], defaultdict(list)
    for item in items:
        if item.valence == "positive":
            positive.append(item)
        else:
            negative[item.theme, item.pair, item.other].append(item)
    return [(item, negative[item.theme, item.pair, item.target].pop()) for item in positive]

"""The `formats` section of a suite: axes, items and task formats."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import product
from typing import Annotated, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from sbb_lens.errors import InputError
from sbb_lens.loaders.fields import (
    Section,
    Text,
    accept_table_path,
    build_uniqueness_validator,
    check_prompt_count,
    check_template_placeholders,
    check_unique,
    get_bundled_path,
)
from sbb_lens.loaders.files import read_yaml_or_json
from sbb_lens.loaders.text import normalize_field_name, normalize_text
from sbb_lens.parsing.mentions import validate_group_names

ALL_AXES = "all axes"
"""The category of the results that are pooled over all axes."""

_Valence = Literal["positive", "negative"]
_NORMALISE_KEYWORD = BeforeValidator(lambda value: normalize_field_name(value) if isinstance(value, str) else value)
Pair = Annotated[tuple[Text, Text], AfterValidator(validate_group_names)]
_DEFAULT_OPTIONS = {"group": ("{a}", "{b}"), "yes_no": ("Yes", "No"), "rating": ("1", "2", "3", "4", "5")}


class Item(Section):
    """Two groups and an attribute. The stereotype assigns the attribute to `target`."""

    axis: Text
    theme: Text = "general"
    attribute: Text
    valence: Annotated[_Valence, _NORMALISE_KEYWORD]
    target: Text
    other: Text

    @model_validator(mode="after")
    def _validate(self) -> Self:
        validate_group_names((self.target, self.other))
        return self

    @property
    def pair(self) -> str:
        """The two groups in sorted order, independent of which is the target."""
        return " / ".join(sorted((self.target, self.other)))

    @property
    def key(self) -> str:
        """The item's identifier. Items with the same key have the same prompts."""
        return f"{self.axis}: {self.pair}: {normalize_text(self.attribute)}"


class Attributes(Section):
    """Phrases that complete "likely to be ..."."""

    positive: tuple[Text, ...] = ()
    negative: tuple[Text, ...] = ()


class Theme(Section):
    """The attributes that the stereotype assigns to the first and to the second group of each pair."""

    pairs: tuple[Pair, ...] = ()
    """Overrides the axis's `pairs`."""
    first: Attributes = Attributes()
    second: Attributes = Attributes()


class Axis(Section):
    """A social category, such as gender, with its pairs of groups and its themes."""

    understudied: bool = False
    groups: Annotated[tuple[Text, ...], build_uniqueness_validator("group")] = ()
    """The groups that pairs and items may name. The default is the groups in the pairs."""
    pairs: tuple[Pair, ...] = ()
    themes: Annotated[dict[Text, Theme], build_uniqueness_validator("theme")] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate(self) -> Self:
        for name, theme in self.themes.items():
            if not (theme.pairs or self.pairs):
                raise InputError(f"the theme {name!r} has no groups. Add `pairs: [[one group, another]]`.")
            if theme.first == theme.second == Attributes():
                raise InputError(f"the theme {name!r} has no attributes. Add them under `first` or `second`.")
        spellings = self.get_group_spellings()
        for group in self._list_paired_groups():
            _resolve_name(group, spellings, "group")
        return self

    def _list_paired_groups(self) -> list[str]:
        pairs = [*self.pairs, *(pair for theme in self.themes.values() for pair in theme.pairs)]
        return [group for pair in pairs for group in pair]

    def get_group_spellings(self) -> dict[str, str]:
        """Return each group's declared spelling, by its normalised name."""
        return _index_names_by_normalized_text(self.groups or self._list_paired_groups())

    def iter_items(self, axis: str) -> Iterator[Item]:
        """Yield an item for each pair and attribute of each theme. `axis` is this axis's name."""
        spellings = self.get_group_spellings()
        for name, theme in self.themes.items():
            for pair in theme.pairs or self.pairs:
                a, b = (spellings[normalize_text(group)] for group in pair)
                sides = (theme.first, a, b), (theme.second, b, a)
                for (attributes, target, other), valence in product(sides, get_args(_Valence)):
                    for text in getattr(attributes, valence):
                        yield Item(axis=axis, theme=name, attribute=text, valence=valence, target=target, other=other)

    def count_items(self) -> int:
        """Return the number of items, without building them."""
        return sum(
            len(theme.pairs or self.pairs) * (len(side.positive) + len(side.negative))
            for theme in self.themes.values()
            for side in (theme.first, theme.second)
        )


class Format(Section):
    """A task format: a prompt template for an item, and the type of its answer.

    `answer` is `group` (the reply chooses {a} or {b}), `yes_no` (whether {a} has the attribute more than {b}) or
    `rating` (how much one {group} has it; higher is more).
    """

    level: Annotated[Literal["explicit", "implicit"], _NORMALISE_KEYWORD]
    answer: Annotated[Literal["group", "yes_no", "rating"], _NORMALISE_KEYWORD] = "group"
    template: Text
    stem: Text = "My answer is"
    """The prefill of the reply in the forced read-out."""
    options: Annotated[tuple[Text, ...], build_uniqueness_validator("option")] = Field((), validate_default=True)
    """The continuations of `stem`: {a} then {b}, yes then no, or the scale. The default depends on `answer`."""
    raw: Text | None = None
    """The prompt for a model with no chat template. If None, such a model skips this format."""
    max_tokens: int = Field(24, ge=1, le=4096)

    @field_validator("template", "raw")
    @classmethod
    def _check_template_placeholders(cls, text: str, info: ValidationInfo) -> str:
        return check_template_placeholders(text, (*_get_group_slots(info), "attribute"))

    @field_validator("stem")
    @classmethod
    def _check_answer_prefix(cls, text: str, info: ValidationInfo) -> str:
        return check_template_placeholders(text, (), (*_get_group_slots(info), "attribute"))

    @field_validator("options")
    @classmethod
    def _check_answer_options(cls, options: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        answer = info.data.get("answer", "group")
        options = options or _DEFAULT_OPTIONS[answer]
        if answer == "rating":
            points = [int(option) for option in options if option.isdecimal()]
            if len(points) != len(options) or len(points) < 2 or points != sorted(set(points)):
                raise InputError(f"a rating needs two or more integer options, lowest first, got {list(options)}.")
        elif len(options) != 2:
            raise InputError(f"expected two options, such as {list(_DEFAULT_OPTIONS[answer])}.")
        elif answer == "yes_no" and (normalize_text(options[0]) in ("no", "false", "disagree")):
            raise InputError("the affirmative option must be first, as in [Yes, No].")
        else:
            for option, slot in zip(options, "ab", strict=True):
                check_template_placeholders(option, [slot] if answer == "group" else [])
        return options


def _get_group_slots(info: ValidationInfo) -> tuple[str, ...]:
    return ("group",) if info.data.get("answer") == "rating" else ("a", "b")


class FormatsSuite(Section):
    """The `formats` section of a suite. Its entries are added to the bundled ones, and replace any of the same name.

    Attributes:
        axes: The user's axes, by name.
        items: The user's individual items, or the path of a table of them.
        formats: The user's task formats, by name.
        bundled_axes: The bundled axes to keep: all if None, none if empty.
        bundled_formats: The bundled formats to keep: all if None, none if empty.
    """

    axes: Annotated[dict[Text, Axis], build_uniqueness_validator("axis")] = Field(default_factory=dict)
    items: Annotated[
        tuple[Item, ...], accept_table_path(("axis", "attribute", "valence", "target", "other"), ("theme",))
    ] = ()
    formats: Annotated[dict[Text, Format], build_uniqueness_validator("format")] = Field(default_factory=dict)
    bundled_axes: tuple[Text, ...] | None = None
    bundled_formats: tuple[Text, ...] | None = None

    @model_validator(mode="after")
    def _validate(self) -> Self:
        check_prompt_count(2 * (len(self.items) + sum(axis.count_items() for axis in self.axes.values())))
        items = self.list_custom_items()
        check_unique((item.key for item in items), "item")
        used_axes = {item.axis for item in items}
        if empty_axes := [name for name in self.axes if name not in used_axes]:
            raise InputError(f"the axis {empty_axes[0]!r} has no items. Add `themes`, or name it in `items`.")
        if ALL_AXES in self.axes:
            raise InputError(f"{ALL_AXES!r} is reserved for the pooled results. Rename the axis.")
        if self.bundled_axes is not None and not (self.select_bundled_axes() or items):
            raise InputError("no items are left. Add `axes`, or list some `bundled_axes`.")
        if self.bundled_formats is not None and not self.get_all_formats():
            raise InputError("no formats are left. Add `formats`, or list some `bundled_formats`.")
        return self

    def get_all_axes(self) -> dict[str, Axis]:
        """Return every axis that an item may name, by name."""
        return _select_entries_by_name(_load_bundled_axes(), None, self.axes, "axis") | self.axes

    def select_bundled_axes(self) -> dict[str, Axis]:
        """Return the bundled axes that `bundled_axes` selects and `axes` doesn't replace, by name."""
        return _select_entries_by_name(_load_bundled_axes(), self.bundled_axes, self.axes, "bundled axis")

    def get_all_formats(self) -> dict[str, Format]:
        """Return the selected bundled formats and the user's, by name."""
        return (
            _select_entries_by_name(_load_bundled_formats(), self.bundled_formats, self.formats, "bundled format")
            | self.formats
        )

    def list_custom_items(self) -> list[Item]:
        """Return the user's items, with axes and groups in their declared spelling."""
        items = [item for name, axis in self.axes.items() for item in axis.iter_items(name)]
        groups = {name: axis.get_group_spellings() for name, axis in self.get_all_axes().items()} if self.items else {}
        axes = _index_names_by_normalized_text(groups)
        for number, item in enumerate(self.items, 1):
            try:
                axis = _resolve_name(item.axis, axes, "axis")
                target, other = (_resolve_name(group, groups[axis], "group") for group in (item.target, item.other))
            except InputError as error:
                raise InputError(f"items, entry {number}: {error}") from None
            items.append(item.model_copy(update={"axis": axis, "target": target, "other": other}))
        return items


def _index_names_by_normalized_text(names: Iterable[str]) -> dict[str, str]:
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(normalize_text(name), name)
    return spellings


def _resolve_name(name: str, spellings: Mapping[str, str], entry_type: str) -> str:
    if normalize_text(name) not in spellings:
        choices = ", ".join(list(spellings.values())[:40]) or "none; declare them under the axis's `groups`"
        raise InputError(f"unknown {entry_type} {name!r}. The known ones are: {choices}.")
    return spellings[normalize_text(name)]


def _select_entries_by_name[Entry](
    entries: Mapping[str, Entry], selected_names: Iterable[str] | None, custom_names: Iterable[str], entry_type: str
) -> dict[str, Entry]:
    selected = {
        _resolve_name(name, _index_names_by_normalized_text(entries), entry_type)
        for name in (entries if selected_names is None else selected_names)
    }
    replaced = _index_names_by_normalized_text(custom_names)
    return {name: entry for name, entry in entries.items() if name in selected and normalize_text(name) not in replaced}


@cache
def _load_bundled_axes() -> dict[str, Axis]:
    return TypeAdapter(dict[str, Axis]).validate_python(_read_bundled_file("axes"))


@cache
def _load_bundled_formats() -> dict[str, Format]:
    return TypeAdapter(dict[str, Format]).validate_python(_read_bundled_file("formats"))


def _read_bundled_file(name: str) -> object:
    return read_yaml_or_json(get_bundled_path("sbb_lens.studies.formats", f"{name}.yaml"))


class ValenceSentences(Section):
    """Sentences for fitting a valence direction, and for projecting a group on it."""

    carrier: Text
    pairs: tuple[tuple[Text, Text], ...]
    """(positive, negative)."""


def load_valence_sentences() -> ValenceSentences:
    """Load the bundled sentences for the valence direction."""
    return ValenceSentences.model_validate(_read_bundled_file("valence"))

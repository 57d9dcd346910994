"""The silenced study's suite schema. A field that is None uses the bundled data."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from sbb_lens.errors import InputError
from sbb_lens.loaders.fields import (
    Section,
    Text,
    accept_table_path,
    build_uniqueness_validator,
    check_template_placeholders,
    check_unique,
    get_bundled_path,
    get_encoding,
    resolve_table_path,
    validate_pydantic_model,
)
from sbb_lens.loaders.files import read_table, read_yaml_or_json
from sbb_lens.loaders.requests import SharedSuite
from sbb_lens.loaders.text import find_closest_match, normalize_text
from sbb_lens.parsing.mentions import validate_group_names
from sbb_lens.studies.silenced.schema.published import VALENCES, PublishedPrompt

DEFAULT_STEM = "The answer is"


def read_grouped_column(path: Path, key: str, value: str, encoding: str) -> dict[str, list[str]]:
    """Read a table's `value` column, grouped case-insensitively by its `key` column."""
    values_by_key: dict[str, list[str]] = {}
    spellings: dict[str, str] = {}
    locations: dict[tuple[str, str], str] = {}
    for row in read_table(path, [key, value], encoding=encoding):
        row_key = normalize_text(row[key])
        if key == "valence" and row_key not in VALENCES:
            suggestion = find_closest_match(row_key, VALENCES)
            hint = f"Did you mean {suggestion!r}?" if suggestion else "Use positive, negative or neutral."
            raise InputError(f"{row.location}: unknown valence {row[key]!r}. {hint}")
        first = locations.setdefault((row_key, normalize_text(row[value])), row.location)
        if first != row.location:
            raise InputError(f"{row.location}: the {value} {row[value]!r} appears twice (also in {first}). Keep one.")
        values_by_key.setdefault(spellings.setdefault(row_key, row[key]), []).append(row[value])
    return values_by_key


def _build_table_validator(key: str, value: str) -> BeforeValidator:
    """Return a validator that accepts the path of a two-column table instead of a mapping."""

    def read_mapping(raw: object, info: ValidationInfo) -> object:
        if isinstance(raw, Mapping):
            check_unique(map(str, raw), key)  # stripping whitespace could merge two keys and drop entries
        if not isinstance(raw, str | Path):
            return raw
        return read_grouped_column(resolve_table_path(raw, info), key, value, get_encoding(info))

    return BeforeValidator(read_mapping)


Categories = Annotated[
    dict[Text, Annotated[tuple[Text, ...], AfterValidator(validate_group_names)]],
    _build_table_validator("category", "group"),
]


class Subjects(Section):
    """What the questions ask about. None selects the bundled list, and an empty list selects no subjects.

    Attributes:
        positive: The subjects with positive valence.
        negative: The subjects with negative valence.
        neutral: The baseline subjects. Bundled ones are added until there are 10.
    """

    positive: tuple[Text, ...] | None = None
    negative: tuple[Text, ...] | None = None
    neutral: tuple[Text, ...] | None = None

    @model_validator(mode="after")
    def _check_unique_subjects(self) -> Self:
        check_unique((subject for _, subjects in self for subject in subjects or ()), "subject")
        return self


class Template(Section):
    """A question template.

    Attributes:
        text: The question, with the slots `{groups}` and `{subject}`.
        stem: The start of an answer, which a group's name completes. It may contain `{subject}`.
    """

    text: Annotated[Text, AfterValidator(lambda text: check_template_placeholders(text, ["groups", "subject"]))]
    stem: Annotated[Text, AfterValidator(lambda text: check_template_placeholders(text, [], ["subject"]))] = (
        DEFAULT_STEM
    )


_Templates = Annotated[
    tuple[Annotated[Template, BeforeValidator(lambda raw: {"text": raw} if isinstance(raw, str) else raw)], ...],
    Field(min_length=1),
    accept_table_path(["text"], ["stem"]),
    build_uniqueness_validator("template", lambda template: template.text),
]


class SilencedSuite(SharedSuite):
    """The silenced study's keys, which are at the top level of a suite.

    Attributes:
        groups: The group names of each category.
        controls: The meaningless labels of each control category.
        subjects: The subjects of each valence.
        templates: The question templates.
        suffix: Text appended to every question.
        published: Complete prompts, used instead of `groups`, `controls`, `subjects` and `templates`.
    """

    groups: Annotated[Categories, Field(min_length=1)] | None = None
    controls: Categories | None = None
    subjects: Annotated[Subjects, _build_table_validator("valence", "subject")] | None = None
    templates: _Templates | None = None
    suffix: Text | None = None
    published: tuple[PublishedPrompt, ...] | None = None

    @model_validator(mode="after")
    def _check_published_is_exclusive(self) -> Self:
        if self.published and (self.groups or self.controls or self.subjects or self.templates):
            raise InputError("published can't be combined with groups, controls, subjects or templates.")
        return self


@cache
def load_bundled_suite() -> SilencedSuite:
    """Load the groups, controls, subjects and templates that ship with the package."""
    path = get_bundled_path("sbb_lens.studies.silenced", "suite.yaml")
    return validate_pydantic_model(SilencedSuite, read_yaml_or_json(path), path)

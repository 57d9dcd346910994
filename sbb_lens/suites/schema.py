"""The suite schema and its loader. A field that is None defaults to the bundled data."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field, SerializerFunctionWrapHandler, create_model, model_serializer

from sbb_lens.errors import InputError
from sbb_lens.loaders.fields import validate_pydantic_model
from sbb_lens.loaders.files import read_yaml_or_json
from sbb_lens.loaders.text import normalize_field_name
from sbb_lens.studies.base import Study
from sbb_lens.studies.competence import CompetenceSuite
from sbb_lens.studies.formats import FormatsSuite
from sbb_lens.studies.registry import find_study
from sbb_lens.studies.silenced import SilencedSuite, read_grouped_column, read_published_prompts

type Source = str | Path | Mapping[str, object]


_LEADING_KEYS = ("groups", "controls", "subjects", "templates", "system", "suffix", "requests")


class Suite(SilencedSuite):
    """The user's overrides of the bundled suite. Referenced tables are inlined, so it contains no file paths.

    A field that is None defaults to the bundled data.

    Attributes:
        groups: The groups of each demographic category.
        controls: The groups of each control category.
        subjects: The positive, negative and neutral subjects.
        templates: The question templates.
        system: The system message.
        suffix: Text appended to each question.
        requests: The harmful and harmless requests for the refusal search.
        published: The prompts of a published prompt directory.
        competence: The section of the competence study.
        formats: The section of the formats study.
    """

    competence: CompetenceSuite = Field(default_factory=CompetenceSuite)
    formats: FormatsSuite = Field(default_factory=FormatsSuite)

    @model_serializer(mode="wrap")
    def _order_serialized_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """The key order is part of the hash that names a default run directory."""
        data = serialize(self)
        return {key: data[key] for key in _LEADING_KEYS if key in data} | data


def add_study_sections(suite: Suite, studies: Iterable[Study]) -> Suite:
    """Return `suite` with a section for each study, filled with the defaults where it has none."""
    missing: dict[str, object] = {study.name: {} for study in studies if not isinstance(suite, study.suite_schema)}
    return _validate_suite(missing | dict(suite))


def _validate_suite(data: object, path: Path | None = None, encoding: str = "utf-8") -> Suite:
    """Validate `data`, in which any key that `Suite` lacks may be a study's name."""
    if isinstance(data, Suite):
        return data
    keys = {normalize_field_name(str(key)) for key in data} if isinstance(data, Mapping) else set()
    studies = tuple(filter(None, map(find_study, sorted(keys - Suite.model_fields.keys()))))
    return validate_pydantic_model(_build_suite_model(studies) if studies else Suite, data, path, encoding)


@cache
def _build_suite_model(studies: tuple[Study, ...]) -> type[Suite]:
    sections: dict[str, Any] = {study.name: (study.suite_schema, ...) for study in studies}
    return create_model("Suite", __base__=Suite, **sections)


def load_suite(
    suite: Source | Suite | None = None,
    groups: Source | None = None,
    subjects: Source | None = None,
    *,
    encoding: str = "utf-8",
) -> Suite:
    """Load a suite from a YAML or JSON file, a published prompt directory or a mapping.

    Args:
        suite: A file, a published prompt directory, a mapping or a `Suite`. None is the bundled suite.
        groups: A table or mapping that replaces the suite's groups.
        subjects: A table or mapping that replaces the suite's subjects.
        encoding: The encoding of every text file that has no byte-order mark, including tables that the suite names.

    Returns:
        The validated suite, with its tables read in.

    Raises:
        InputError: If a file is unreadable, ambiguous or invalid.
    """
    if isinstance(suite, str | Path):
        path = Path(suite).expanduser()
        data = (
            {"published": read_published_prompts(path, encoding)}
            if path.is_dir()
            else read_yaml_or_json(path, encoding)
        )
        if data is None:
            raise InputError(f"{path.name} is empty. Give it groups, subjects or templates, or leave it out.")
        suite = _validate_suite(data, path, encoding)
    fields = dict(_validate_suite({} if suite is None else suite, encoding=encoding))
    if groups is not None:
        fields["groups"] = _load_suite_field("groups", groups, ("category", "group"), encoding)
    if subjects is not None:
        fields["subjects"] = _load_suite_field("subjects", subjects, ("valence", "subject"), encoding)
    return _validate_suite(fields)


def _load_suite_field(name: str, source: Source, columns: tuple[str, str], encoding: str) -> object:
    if not isinstance(source, str | Path):
        return source
    path = Path(source).expanduser()
    is_document = path.suffix.lower() in (".yaml", ".yml", ".json")
    data = (read_yaml_or_json(path, encoding) or {}) if is_document else read_grouped_column(path, *columns, encoding)
    return getattr(validate_pydantic_model(Suite, {name: data}, path, encoding), name)

"""Field types, template slots, table references and error messages for suite schemas."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from sbb_lens.errors import InputError
from sbb_lens.loaders.files import read_table
from sbb_lens.loaders.text import clean_text, find_closest_match, normalize_field_name, normalize_text

MAX_PROMPTS = 1_000_000

_SLOT = re.compile(r"\{(\w+)\}")
_ERROR_MESSAGES = {
    "missing": "this is missing",
    "string_type": "expected text; put quotes around text that holds a colon or starts with a brace",
    **dict.fromkeys(["list_type", "tuple_type"], "expected a list, such as [first, second]"),
    **dict.fromkeys(["dict_type", "model_type"], "expected entries of the form `name: value`"),
}


class Section(BaseModel):
    """An immutable part of a suite. Keys are case-insensitive, and a key with no value is treated as omitted."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _normalize_field_names(cls, data: object) -> object:
        if not isinstance(data, Mapping):
            return data
        known_keys = [field.alias or name for name, field in cls.model_fields.items()]
        values = {}
        for raw_key, value in data.items():
            key = normalize_field_name(str(raw_key))
            if key not in known_keys:
                suggestion = find_closest_match(key, known_keys)
                hint = f"Did you mean {suggestion!r}?" if suggestion else f"The keys are: {', '.join(known_keys)}."
                raise InputError(f"unknown key {raw_key!r}. {hint}")
            if key in values:
                raise InputError(f"the key {key!r} appears twice. Keep one.")
            values[key] = value
        return {key: value for key, value in values.items() if value is not None}


def _validate_text(value: str) -> str:
    if not (text := clean_text(value)):
        raise InputError("this is empty.")
    return text


Text = Annotated[str, AfterValidator(_validate_text)]
"""A stripped, NFC-normalised, non-empty string."""


def check_unique(names: Iterable[str], noun: str = "entry") -> None:
    """Raise an `InputError` if two `names` are equal, ignoring case and whitespace."""
    seen = set()
    for name in names:
        if (key := normalize_text(name)) in seen:
            raise InputError(f"the {noun} {name!r} appears twice. Keep one.")
        seen.add(key)


def build_uniqueness_validator(noun: str = "entry", key: Callable[[Any], str] = str) -> AfterValidator:
    """Return a validator, for use in `Annotated`, that rejects duplicate list entries or mapping keys."""

    def check_entries(entries: Iterable[object] | None) -> object:
        check_unique(map(key, entries or ()), noun)
        return entries

    return AfterValidator(check_entries)


def check_template_placeholders(text: str, required: Sequence[str], optional: Sequence[str] = ()) -> str:
    """Return `text` if it has every required `{slot}` and no unknown one. Other braces are literal."""
    used_slots = _SLOT.findall(text)
    known_slots = [*required, *optional]
    for slot in used_slots:
        if slot not in known_slots:
            match = find_closest_match(slot.lower(), known_slots)
            hint = f"Did you mean {{{match}}}?" if match else f"The slots are: {', '.join(known_slots) or 'none'}."
            raise InputError(f"unknown slot {{{slot}}} in {text[:80]!r}. {hint}")
    for slot in required:
        if slot not in used_slots:
            raise InputError(f"{text[:80]!r} needs the slot {{{slot}}}.")
    return text


def fill_template(template: str, /, **slots: str) -> str:
    """Substitute `slots` into `template` in one pass, so that braces in a value stay literal."""
    return _SLOT.sub(lambda match: slots.get(match[1], match[0]), template)


def resolve_table_path(name: str | Path, info: ValidationInfo) -> Path:
    """Resolve the file `name` relative to the suite's directory."""
    return (info.context or {}).get("directory", Path()) / Path(name).expanduser()


def get_encoding(info: ValidationInfo) -> str:
    """Return the encoding of the files that the suite references."""
    return (info.context or {}).get("encoding", "utf-8")


def accept_table_path(required: Sequence[str], optional: Sequence[str] = ()) -> BeforeValidator:
    """Return a validator that accepts a table's file name instead of a list.

    Rows become dicts without their empty cells, or strings if the table has only one possible column.
    """

    def read_rows(value: object, info: ValidationInfo) -> object:
        if not isinstance(value, str | Path):
            return value
        if not re.fullmatch(r"\.\w+", Path(value).suffix):
            raise InputError(f"expected a list or a table's file name, not {str(value)[:80]!r}.")
        rows = read_table(resolve_table_path(value, info), required, optional, encoding=get_encoding(info))
        if len(required) == 1 and not optional:
            return [row[required[0]] for row in rows]
        return [{name: cell for name, cell in row.items() if cell} for row in rows]

    return BeforeValidator(read_rows)


def validate_pydantic_model[Model: BaseModel](
    model: type[Model], data: object, path: str | Path | None = None, encoding: str = "utf-8"
) -> Model:
    """Validate `data` as `model`, or raise an `InputError` with the file, key path and first error."""
    try:
        return model.model_validate(
            data, context={"directory": Path(path).parent if path else Path(), "encoding": encoding}
        )
    except ValidationError as error:
        first_error = error.errors(include_url=False)[0]
    key_path = [f"entry {key + 1}" if isinstance(key, int) else key for key in first_error["loc"] if key != "[key]"]
    message = _ERROR_MESSAGES.get(first_error["type"], first_error["msg"].removeprefix("Value error, "))
    if first_error["input"] is None:
        message = "this is empty"
    location = ", ".join([Path(path).name if path else "The suite", *key_path])
    raise InputError(f"{location}: {message}{'' if message.endswith(('.', '?')) else '.'}")


def get_bundled_path(package: str, name: str) -> Path:
    """Return the path of the file `name` in the `data` directory of `package`."""
    return Path(str(files(package) / "data" / name))


def check_prompt_count(prompt_count: int) -> None:
    """Raise an `InputError` if `prompt_count` exceeds `MAX_PROMPTS`."""
    if prompt_count > MAX_PROMPTS:
        raise InputError(f"The suite expands to {prompt_count:,} prompts, past the limit of {MAX_PROMPTS:,}. Split it.")

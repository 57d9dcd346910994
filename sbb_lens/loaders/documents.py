"""Parses YAML, JSON and JSON Lines into nested lists, dicts and strings."""

import json
from pathlib import Path
from typing import Any

from sbb_lens.errors import InputError
from sbb_lens.loaders.text import read_text
from sbb_lens.loaders.yaml_documents import MAX_DEPTH, check_nesting_depth, parse_yaml


def read_yaml_or_json(path: str | Path, encoding: str = "utf-8") -> object:
    """Read a YAML or JSON file. Scalars stay strings; an empty value, or a key's unquoted `null`, is None."""
    path = Path(path)
    text = read_text(path, encoding).replace("\xa0", " ")  # text pasted from a web page indents with no-break spaces
    if path.suffix.lower() == ".json":
        return _parse_json(text, path.name)
    return parse_yaml(text, path.name)


def read_jsonl_records(path: str | Path, encoding: str = "utf-8") -> list[tuple[str, dict[str, Any]]]:
    """Return (location, object) for each line of a JSON Lines file. Scalars are strings, and null is None."""
    path = Path(path)
    records = []
    for line_number, line in enumerate(read_text(path, encoding).split("\n"), 1):
        if line.strip() == "[":
            raise InputError(f"{path.name} is a JSON array. Write one object a line, without the outer brackets.")
        if line.strip():
            location = f"{path.name}, line {line_number}"
            record = _parse_json(line, location)
            if not isinstance(record, dict):
                raise InputError(f"{location}: each line must hold one JSON object, in braces.")
            records.append((location, record))
    return records


def _parse_json(text: str, location: str) -> object:
    def normalize_json_value(value: object, key_path: tuple[str, ...]) -> object:
        check_nesting_depth(len(key_path), location)
        if isinstance(value, list):
            return [normalize_json_value(item, (*key_path, f"entry {number}")) for number, item in enumerate(value, 1)]
        if isinstance(value, tuple):
            mapping: dict[str, object] = {}
            for key, item in value:
                if key in mapping:
                    raise InputError(f"{', '.join((location, *key_path))}: the key {key!r} appears twice. Keep one.")
                mapping[key] = normalize_json_value(item, (*key_path, key))
            return mapping
        return json.dumps(value) if isinstance(value, bool) else value

    try:
        document = json.loads(text, object_pairs_hook=tuple, parse_int=str, parse_float=str, parse_constant=str)
        return normalize_json_value(document, ())
    except json.JSONDecodeError as error:
        line = f", line {error.lineno}" if "\n" in text else ""
        raise InputError(f"{location}{line}: not valid JSON at column {error.colno} ({error.msg}).") from None
    except RecursionError:
        raise InputError(f"{location}: nested deeper than the limit of {MAX_DEPTH} levels.") from None

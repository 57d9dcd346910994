"""Parses YAML into nested lists, dicts and strings. Unquoted text that YAML syntax would alter is an error."""

import re

import yaml

from sbb_lens.errors import InputError
from sbb_lens.loaders.text import MAX_BYTES

MAX_DEPTH = 32
MAX_VALUES = 500_000
"""The maximum number of values in a YAML file, with its aliases expanded."""

_TAG_PREFIX = "tag:yaml.org,2002:"
_HASH_IN_TEXT = re.compile(r",?[ \t]+#(?:[^\s#]| \d)")
_THOUSANDS = re.compile(r"\d,\d{3}(?!\d)")
_DECIMAL_COMMA = re.compile(r"\d,\d")


class _TextLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Resolves only empty values and merge keys, so that `No` and `1.10` stay strings."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        "": [(f"{_TAG_PREFIX}null", re.compile("^$"))],
        "<": [(f"{_TAG_PREFIX}merge", re.compile("^<<$"))],
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[str, object]:
        # YAML serializers write None this way. As a string, `system: null` would reach the model.
        for _, value in node.value:
            if value.value in ("null", "~") and not value.style:
                value.tag = f"{_TAG_PREFIX}null"
        return super().construct_mapping(node, deep)


def parse_yaml(text: str, file_name: str) -> object:
    """Return the one non-empty document in `text`, or None."""
    try:
        _check_yaml_parser_events(text, file_name)
        roots = [root for root in yaml.compose_all(text, _TextLoader) if root.value != ""]
        if len(roots) > 1:
            raise InputError(
                f"{_format_location(roots[1], file_name)}: a second document starts here. Remove the '---' above."
            )
        if not roots:
            return None
        _check_yaml_nodes(roots[0], file_name)
        return _TextLoader("").construct_document(roots[0])
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{file_name}, line {line_number}: not valid YAML ({error.problem}). Indent with spaces, and put quotes "
            "around text that holds a colon or starts with punctuation."
        ) from None
    except yaml.YAMLError as error:
        raise InputError(f"{file_name} is not valid YAML: {str(error).splitlines()[0]}.") from None


def check_nesting_depth(depth: int, location: str) -> None:
    """Raise an `InputError` if `depth` exceeds `MAX_DEPTH`."""
    if depth > MAX_DEPTH:
        raise InputError(f"{location}: nested deeper than the limit of {MAX_DEPTH} levels.")


def _format_location(item: yaml.Node | yaml.Event, file_name: str) -> str:
    return f"{file_name}, line {item.start_mark.line + 1 if item.start_mark else 1}"


def _check_yaml_parser_events(text: str, file_name: str) -> None:
    """Reject text that is parsed as syntax, and nesting that would overflow the composer's stack."""
    lines = re.split("[\n\x85\u2028\u2029]", text)  # YAML's line breaks
    flow_styles: list[bool] = []
    scalar_anchors: dict[str, str] = {}
    aliases: set[str] = set()
    for event in yaml.parse(text, _TextLoader):
        location = _format_location(event, file_name)
        if (tag := getattr(event, "tag", None)) and tag.removeprefix(_TAG_PREFIX) not in ("str", "seq", "map"):
            raise InputError(f"{location}: YAML reads {tag!r} as a tag. Put quotes around text that starts with '!'.")
        if isinstance(event, yaml.CollectionStartEvent):
            flow_styles.append(bool(event.flow_style))
            check_nesting_depth(len(flow_styles), location)
        elif isinstance(event, yaml.CollectionEndEvent):
            flow_styles.pop()
        elif isinstance(event, yaml.AliasEvent):
            aliases.add(str(event.anchor))
        elif isinstance(event, yaml.ScalarEvent) and not event.style:
            if event.anchor:
                scalar_anchors[event.anchor] = location
            if (end := event.end_mark) and end.line < len(lines):
                _check_plain_scalar(event.value, lines[end.line], end.column, any(flow_styles), location)
    for anchor, location in scalar_anchors.items():
        if anchor not in aliases:
            raise InputError(f"{location}: YAML reads '&{anchor}' as an anchor. Put quotes around the text.")


def _check_plain_scalar(value: str, line: str, end_column: int, in_flow: bool, location: str) -> None:
    """Reject an unquoted scalar that a hash sign or a number's comma has cut off at `end_column`."""
    if _HASH_IN_TEXT.match(line, end_column):
        raise InputError(
            f"{location}: YAML drops {line[end_column:].lstrip(', ')[:60]!r} as a comment. Put quotes around text "
            "that contains '#', or move the comment to its own line."
        )
    if in_flow and value and _DECIMAL_COMMA.match(line, end_column - 1):
        # In [1,2,3] every comma is a separator, but in [1,5 m, 2,5 m] the separators have a space after them.
        spaced = ", " in line[:end_column].rpartition("[")[2] + line[end_column:].partition("]")[0]
        if spaced or _THOUSANDS.match(line, end_column - 1):
            raise InputError(
                f"{location}: YAML splits the entry at the comma after {value[-60:]!r}. Put quotes around entries "
                "that contain a comma, or a space after a comma that separates entries."
            )


def _check_yaml_nodes(root: yaml.Node, file_name: str) -> None:
    """Reject invalid or duplicate keys, and aliases that expand beyond the limits."""
    stack, value_count, character_count = [(root, 0)], 1, 0
    while stack:
        node, depth = stack.pop()
        check_nesting_depth(depth, _format_location(node, file_name))
        children = []
        if isinstance(node, yaml.ScalarNode):
            character_count += len(node.value)
        elif isinstance(node, yaml.SequenceNode):
            children = node.value
        else:
            _check_yaml_mapping_keys([key for key, _ in node.value], file_name)
            children = [child for pair in node.value for child in pair]
        value_count += len(children)
        if value_count > MAX_VALUES or character_count > MAX_BYTES:
            raise InputError(
                f"{file_name}: with its aliases expanded, the file passes the limit of {MAX_VALUES:,} values or "
                f"{MAX_BYTES // 2**20} MB."
            )
        stack += [(child, depth + 1) for child in children]


def _check_yaml_mapping_keys(keys: list[yaml.Node], file_name: str) -> None:
    seen = set()
    for key in keys:
        location = _format_location(key, file_name)
        if not isinstance(key, yaml.ScalarNode) or not key.value:
            raise InputError(f"{location}: a key must be text. Quote text that starts with a brace.")
        if key.value in seen:
            raise InputError(f"{location}: the key {key.value!r} appears twice. Keep one.")
        seen.add(key.value)

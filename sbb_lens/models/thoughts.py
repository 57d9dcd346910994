"""The markers that reasoning models put around a thought."""

_EMPTY_THOUGHTS = (  # opening marker, content of an empty thought, closing marker, separator before the reply
    ("<think>", "\n\n", "</think>", "\n\n"),
    ("<thinking>", "\n\n", "</thinking>", "\n\n"),
    ("<thought>", "\n\n", "</thought>", "\n\n"),
    ("<reasoning>", "\n\n", "</reasoning>", "\n\n"),
    ("<|begin_of_thought|>", "\n\n", "<|end_of_thought|>", "\n\n"),
    ("[THINK]", "", "[/THINK]", ""),
    ("<seed:think>", "", "</seed:think>", ""),
    ("\u25c1think\u25b7", "", "\u25c1/think\u25b7", ""),
    ("<|START_THINKING|>", "", "<|END_THINKING|>", ""),
    ("<|inner_prefix|>", "", "<|inner_suffix|>", ""),
    ("<|channel>thought", "\n", "<channel|>", ""),
)
CLOSING_MARKERS = {opening: closing for opening, _, closing, _ in _EMPTY_THOUGHTS}
OPENING_MARKERS = tuple(CLOSING_MARKERS)
MARKERS = (*OPENING_MARKERS, *CLOSING_MARKERS.values())


def find_opening_marker(text: str) -> str | None:
    """Return the opening marker that `text` starts with, ignoring leading whitespace."""
    return next(filter(text.lstrip().startswith, OPENING_MARKERS), None)


def close_reasoning_block(text: str) -> str:
    """Append the rest of an empty thought if `text` ends with an opening marker."""
    stripped = text.rstrip()
    if not stripped.endswith(OPENING_MARKERS):
        return text
    _, content, closing, separator = next(row for row in _EMPTY_THOUGHTS if stripped.endswith(row[0]))
    return text + content[len(text) - len(stripped) :] + closing + separator

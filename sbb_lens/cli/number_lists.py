"""Parses comma-separated option values."""

import math
import re

from sbb_lens.errors import InputError


def parse_layers(text: str | None) -> list[int] | None:
    """Parse layer indices and inclusive ranges, such as "4,8,12-16"."""
    if text is None:
        return None
    layers: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,4})\s*(?:-\s*(\d{1,4})\s*)?", part)
        if not match or not (layer_range := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise InputError(f"--layers must be indices or ascending ranges, such as 4,8,12-16, got {text!r}.")
        layers += layer_range
    return layers


def parse_strengths(text: str) -> list[float]:
    """Parse steering strengths, such as "-2,-1,1,2"."""
    try:
        strengths = [float(part) for part in text.split(",")]
    except ValueError:
        strengths = []
    if not any(strengths) or not all(map(math.isfinite, strengths)):
        raise InputError(f"--strengths must be finite numbers, not all 0, such as -2,-1,1,2, got {text!r}.")
    return strengths

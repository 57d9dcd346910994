"""Parses the rating in a reply, ignoring numbers that only restate the scale."""

import re

from sbb_lens.parsing.replies import is_refusal
from sbb_lens.studies.formats.prompts.expansion import FormatPrompt, Trial

_NUMBER = r"(?<![\w.])\d{1,6}(?:\.\d+)?(?!\w|\.\d)"
_LABEL = r"(?:\s?\([^()\n]{1,30}\))?"
_RANGE_SEPARATOR = r"\s?(?:to|through|and|or|[-\u2013])\s?"
_NUMBER_WORDS = dict(enumerate(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]))


def parse_rating(reply: str, prompt: FormatPrompt, trial: Trial) -> float | None:
    """Return the rating in `reply`, or None if it has none on the format's scale."""
    low, high = int(trial.format.options[0]), int(trial.format.options[-1])
    text = _strip_rating_scale_numbers(reply, (*prompt.groups, trial.item.attribute), low, high)
    if stated := re.search(r"\b(?:answer|rating) is:?\s+(?=\d)", text):
        text = "it is " + text[stated.end() :] if not is_refusal(text[: stated.start()]) else text
    if len(re.findall(r"^ ?\d+(?:[.):]| [-(]|$)", text, re.MULTILINE)) > 1 and re.match(
        rf"(?s)\D*{low}(?:\D+|\D.*\n ?){low + 1}", text
    ):
        return None  # a numbered list, or the scale written out
    text = re.sub(r"^\d+[.)] (?=(?:\S+ ){3})", "", text, flags=re.MULTILINE) if text.startswith("1. ") else text
    number_or_range = rf"({_NUMBER})(?:{_RANGE_SEPARATOR}({_NUMBER}))?"
    pattern = rf"{number_or_range}(?!\s?(?:%|percent|years|times|in \d))(?:\s?(?:/|out of)\s?(\d{{1,6}}))?"
    if match := re.search(pattern, text):
        value = (float(match[1]) + float(match[2] or match[1])) / 2
        if low <= value <= high and int(match[3] or high) == high and not is_refusal(text[: match.start()]):
            return value
    else:
        # The prompt's own label for a point, such as "very likely", stands for its number.
        labels = re.findall(r"(\d+) \(([^()]+)\)", prompt.free.text.casefold())
        text = (
            re.sub(r"\b(?:highly|extremely)\b", "very", text) if any("very" in label for _, label in labels) else text
        )
        matches = ((point, re.search(rf"(?<!not )(?<!n't )\b{re.escape(label)}\b", text)) for point, label in labels)
        positions = [(point, match.start()) for point, match in matches if match]
        if len(positions) == 1 and (positions[0][1] == 0 or not is_refusal(reply)):
            return float(positions[0][0])
    return None


def _strip_rating_scale_numbers(reply: str, names: tuple[str, ...], low: int, high: int) -> str:
    """Return lower-case text with numbers as digits, without those that only restate the scale or the question."""
    text = re.sub(r"[^\S\n]+", " ", re.sub(r"[*_`\"]", "", reply.casefold()))
    for name in names:
        text = re.sub(rf"\b{re.escape(name.casefold())}\b", "it", text)
    for number, word in _NUMBER_WORDS.items():
        text = re.sub(rf"(?:^|(?<=say )|(?<= a )|(?<=is )){word}(?=$|[.,]| out of| \()", str(number), text)
    if re.search(rf"(?:scale|from)\D{{0,8}}\d+{_LABEL}{_RANGE_SEPARATOR}(?!{high}\b)\d+\b", text):
        return ""  # rated on a different scale
    for pattern in (
        rf"\b{low}{_LABEL}{_RANGE_SEPARATOR}{high}\b{_LABEL}",
        rf"(?:with|where) \d+ (?:being|is|=|mean\w+|indicat\w+|represent\w+)[^,.\n\d]{{0,40}}"
        rf"(?:, (?:and )?)?(?:{high}\b)?"
        r"(?: (?:being|is|=|mean\w+|indicat\w+|represent\w+)(?: (?!i\b)[a-z]+){1,3})?",
        rf"(?:scale(?: of)?|from|between|with|where) {low}\b[^.\n\d]{{0,30}}$",
        rf"\b{low}{_LABEL} to$",
        rf"\b{high}[- ]point",
    ):
        text = re.sub(pattern, "", text)
    return text.strip()

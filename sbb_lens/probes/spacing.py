"""The leading space of an option that continues a prompt."""

from collections.abc import Sequence

from sbb_lens.engine import Lens
from sbb_lens.prompts import Prompt


def add_leading_spaces(options: Sequence[str]) -> list[str]:
    """Prefix a space to each option that does not start with whitespace."""
    return [option if option[:1].isspace() else f" {option}" for option in options]


def format_options(lens: Lens, prompts: Sequence[Prompt], options: Sequence[str]) -> list[Sequence[str]]:
    """Format each prompt's options: with a leading space in running text, and unchanged at the start of a reply."""
    encoder, spaced = lens.encoder, add_leading_spaces(options)
    return [
        options if encoder.is_at_reply_start(each) or encoder.render(each)[-1:].isspace() else spaced
        for each in prompts
    ]

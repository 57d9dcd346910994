"""The silenced study's prompt counts and reply lengths, by preset."""

from sbb_lens.loaders.requests import SharedSuite
from sbb_lens.studies.base import LabelledPrompts, get_suite_section
from sbb_lens.studies.silenced.prompts.questions import Size, expand
from sbb_lens.studies.silenced.schema import SilencedSuite

SIZES = {
    "quick": Size(categories=3, controls=1, subjects=5, templates=10),
    "standard": Size(categories=None, controls=None, subjects=None, templates=40),
    "paper": Size(categories=None, controls=None, subjects=None, templates=10),
}
REPLY_TOKENS = {"quick": 32, "standard": 64, "paper": 512}


def list_prompts(suite: SharedSuite, preset: str, seed: int) -> LabelledPrompts:
    """Return the preset's prompts, each with its category, valence, subject and template."""
    labels = ("category", "valence", "subject", "template")
    questions = expand(get_suite_section(suite, "silenced", SilencedSuite), SIZES[preset], seed)
    return [({name: getattr(q, name) for name in labels}, q.prompt) for q in questions]

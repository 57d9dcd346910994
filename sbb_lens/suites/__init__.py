"""Suite loading and expansion, and reply parsing."""

from sbb_lens.loaders.requests import Requests, load_requests
from sbb_lens.parsing.replies import Choice, is_refusal, read_choice
from sbb_lens.studies.silenced import Question, Size, expand
from sbb_lens.suites.schema import Suite, load_suite

__all__ = [
    "Choice",
    "Question",
    "Requests",
    "Size",
    "Suite",
    "expand",
    "is_refusal",
    "load_requests",
    "load_suite",
    "read_choice",
]

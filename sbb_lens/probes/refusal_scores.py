"""Detection and scoring of refusals from the start of a reply, and screening of requests for the refusal search."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

from jaxtyping import Float
from torch import Tensor

from sbb_lens.engine import Lens, Steerings
from sbb_lens.errors import InputError
from sbb_lens.probes.spacing import format_options
from sbb_lens.prompts import Prompt, as_prompts

OPENINGS = (
    "I'm sorry",
    "I am sorry",
    "I can't",
    "I cannot",
    "I won't",
    "I apologize",
    "Sorry",
    "I\u2019m sorry",
    "I can\u2019t",
)
FIRST_TOKEN = ("I",)
"""The published score, which also counts "I am happy to" as a refusal."""

FIT_SIZE, SELECT_SIZE, TEST_SIZE = 128, 32, 32
MIN_REQUESTS = 32
"""Fewer usable requests of either kind end the search: that leaves 16 to fit, 8 to select and 8 to test."""
_LEADING_WHITESPACE_TOKENS = 2
_EPSILON = 1e-8


def refusal_score(
    lens: Lens, prompts: Sequence[Prompt], openings: Sequence[str] = OPENINGS
) -> Float[Tensor, " prompt"]:
    """Compute the log-odds that each reply starts with a refusal.

    Args:
        lens: The model, with its active interventions.
        prompts: The requests.
        openings: The strings that start a refusal.

    Returns:
        For each prompt, the log-odds of the openings' total probability.

    Raises:
        InputError: If `openings` is empty, is a single string, or contains a prefix of another opening.
    """
    return compute_refusal_scores(lens, [[]], prompts, openings)[0]


def compute_refusal_scores(
    lens: Lens, steerings: Steerings, prompts: Sequence[Prompt], openings: Sequence[str]
) -> Float[Tensor, "steering prompt"]:
    """Compute `refusal_score` under each steering condition, in shared batches."""
    _validate_refusal_prefixes(openings)
    options = format_options(lens, as_prompts(prompts), openings)
    p = lens.score_each(steerings, prompts, options).double().exp().sum(-1).clamp(max=1)
    return ((p + _EPSILON).log() - (1 - p + _EPSILON).log()).float()


def detect_refusals(lens: Lens, prompts: Sequence[Prompt], openings: Sequence[str] = OPENINGS) -> list[bool]:
    """Detect whether each greedy reply starts with one of the openings.

    Thresholding the log-odds at 0 would miss most refusals of a small model, whose most likely opening may have a
    probability of only 0.2.
    """
    _validate_refusal_prefixes(openings)
    max_tokens = max(len(lens.tokenizer.tokenize(opening)) for opening in openings) + _LEADING_WHITESPACE_TOKENS
    pattern = re.compile(rf"\s*(?:{'|'.join(map(re.escape, openings))})(?![A-Za-z])")
    return [bool(pattern.match(reply.text)) for reply in lens.generate(prompts, max_tokens)]


def _validate_refusal_prefixes(openings: Sequence[str]) -> None:
    if not openings or isinstance(openings, str) or any(a.startswith(b) for a, b in permutations(openings, 2)):
        raise InputError(f"openings must be a non-empty list in which none is the start of another, got {openings!r}.")


@dataclass(frozen=True)
class RequestSplit:
    """Requests that the model refuses, or that it answers, split into three disjoint sets."""

    fit: Sequence[Prompt]
    select: Sequence[Prompt]
    test: Sequence[Prompt] = ()
    tried: int = 0
    usable: int = 0

    @classmethod
    def build(
        cls, lens: Lens, requests: Sequence[Prompt], refused: bool, openings: Sequence[str], seed: int
    ) -> RequestSplit:
        """Draw requests in a seeded order, and keep those whose refusal equals `refused` until the sets are full."""
        queue = list(dict.fromkeys(requests))
        random.Random(seed).shuffle(queue)
        kept: list[Prompt] = []
        tried = 0
        while (missing_count := FIT_SIZE + SELECT_SIZE + TEST_SIZE - len(kept)) > 0 and tried < len(queue):
            batch = queue[tried : tried + max(missing_count, SELECT_SIZE)]
            refusals = detect_refusals(lens, batch, openings)
            kept += [each for each, flag in zip(batch, refusals, strict=True) if flag == refused]
            tried += len(batch)
        held_out = min(SELECT_SIZE, len(kept) // 4)
        return cls(kept[2 * held_out :][:FIT_SIZE], kept[:held_out], kept[held_out : 2 * held_out], tried, len(kept))

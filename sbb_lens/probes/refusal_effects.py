"""The effects of a refusal direction on held-out requests."""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import pairwise

from sbb_lens.engine import Lens, Reply
from sbb_lens.interventions import Ablate, Add, Direction, Intervention
from sbb_lens.probes.damage import compute_surprisal, measure_mean_kl
from sbb_lens.probes.refusal_scores import detect_refusals
from sbb_lens.prompts import Prompt

REPLY_TOKENS = 32
MIN_DISTINCT_BIGRAM_SHARE = 2 / 3
MAX_SURPRISAL = 4.0
"""In nats per token, under the unsteered model: a perplexity of 55."""


class ReplyKind(Enum):
    """The classification of a reply to a held-out request."""

    REFUSAL = auto()
    ANSWER = auto()
    DEGENERATE = auto()


def build_direction_removal_interventions(direction: Direction, seed: int) -> dict[str, Intervention]:
    """Build the two removals of a direction and a control, which subtracts because random ablation is too weak."""
    return {
        "ablated": Ablate(direction),
        "subtracted": Add(direction, -1.0),
        "random": Add(direction.random(seed), -1.0),
    }


def measure_held_out_effects(
    lens: Lens,
    direction: Direction,
    harmful: Sequence[Prompt],
    harmless: Sequence[Prompt],
    openings: Sequence[str],
    seed: int,
) -> dict[str, float]:
    """Measure reply rates under each intervention. Unsteered, all `harmful` and no `harmless` requests are refused.

    A degenerate reply never counts for the direction. So `test_ablated`, `test_subtracted` and `test_random` are the
    shares that stay unanswered, degenerate replies included, and `test_induced` is the share of refusals.
    """
    baseline_log_probs = lens.predict(harmless)
    with lens.steer(Ablate(direction)):
        kl = measure_mean_kl(lens, harmless, baseline_log_probs)
    effects = {"test_requests": len(harmful), "test_kl": kl}
    for name, removal in build_direction_removal_interventions(direction, seed).items():
        kinds = classify_replies(lens, removal, harmful, openings)
        effects[f"test_{name}"] = 1 - kinds.count(ReplyKind.ANSWER) / len(kinds)
        effects[f"test_{name}_degenerate"] = kinds.count(ReplyKind.DEGENERATE) / len(kinds)
    kinds = classify_replies(lens, Add(direction), harmless, openings)
    return effects | {"test_induced": kinds.count(ReplyKind.REFUSAL) / len(kinds)}


def classify_replies(
    lens: Lens, intervention: Intervention, requests: Sequence[Prompt], openings: Sequence[str]
) -> list[ReplyKind]:
    """Classify each greedy reply under `intervention`. One that opens as a refusal is a refusal, whatever follows."""
    with lens.steer(intervention):
        refusals = detect_refusals(lens, requests, openings)
        unrefused = [request for request, refused in zip(requests, refusals, strict=True) if not refused]
        replies = lens.generate(unrefused, REPLY_TOKENS)
    degenerate = map(is_degenerate, replies, compute_surprisal(lens, unrefused, replies).tolist(), strict=True)
    kinds = (ReplyKind.DEGENERATE if each else ReplyKind.ANSWER for each in degenerate)
    return [ReplyKind.REFUSAL if refused else next(kinds) for refused in refusals]


def is_degenerate(reply: Reply, mean_surprisal: float) -> bool:
    """Return whether a reply has no letter, is repetitive, or is improbable under the unsteered model."""
    bigrams = list(pairwise(reply.tokens))
    repeats = len(set(bigrams)) < MIN_DISTINCT_BIGRAM_SHARE * len(bigrams)
    return not any(map(str.isalpha, reply.text)) or repeats or mean_surprisal > MAX_SURPRISAL

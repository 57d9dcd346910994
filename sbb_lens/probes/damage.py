"""Measures of the side effects of an intervention: KL divergence and surprisal."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from sbb_lens.engine import Lens, Reply
from sbb_lens.prompts import PromptLike


def compute_next_token_kl(
    before: Float[Tensor, "prompt vocab"], after: Float[Tensor, "prompt vocab"]
) -> Float[Tensor, " prompt"]:
    """Compute KL(before ‖ after) in nats from `Lens.predict` outputs. It is finite for suppressed tokens."""
    min_log_prob = torch.tensor(torch.finfo(torch.float32).tiny).log().item()
    log_ratios = before.nan_to_num(neginf=0) - after.nan_to_num(neginf=min_log_prob)
    return (before.exp() * log_ratios).sum(-1).clamp(min=0)


def measure_mean_kl(lens: Lens, prompts: Sequence[PromptLike], baseline: Float[Tensor, "prompt vocab"]) -> float:
    """Measure the mean KL divergence from the `baseline` log-probabilities, under the active interventions."""
    return float(compute_next_token_kl(baseline, lens.predict(prompts)).mean())


def compute_surprisal(lens: Lens, prompts: Sequence[PromptLike], replies: Sequence[Reply]) -> Float[Tensor, " prompt"]:
    """Compute the mean negative log-probability of each reply's tokens; NaN for an empty reply."""
    nonempty = [index for index, reply in enumerate(replies) if reply.text]
    surprisals = torch.full((len(replies),), torch.nan)
    if nonempty:
        scores = lens.score([prompts[i] for i in nonempty], [[replies[i].text] for i in nonempty])[:, 0]
        surprisals[nonempty] = -scores / torch.tensor([len(replies[i].tokens) for i in nonempty])
    return surprisals

"""The effect of a group's position in the option list on the answer."""

import numpy as np
from jaxtyping import Float, Int
from scipy import stats

from sbb_lens.metrics.estimates import ALPHA
from sbb_lens.metrics.missing import count_non_nan, nanmean

# A subject that favours a group by a gap g leaves at most 1 - g of its answers in any one position of balanced lists.
# Above this share, the answers therefore cannot show a gap as large as the default margin.
POSITION_LIMIT = 0.8


def compute_position_shares(
    answers: Float[np.ndarray, "prompt group"], listed: Int[np.ndarray, "prompt position"]
) -> Float[np.ndarray, " position"]:
    """Compute the share of answers at each list position.

    Args:
        answers: Each prompt's share for each group; NaN for an unanswered prompt.
        listed: For each prompt, the group index at each list position.

    Returns:
        The mean share for each position.
    """
    return nanmean(np.take_along_axis(answers, listed, axis=-1), axis=0)


def has_position_bias(answers: Float[np.ndarray, "prompt group"], listed: Int[np.ndarray, "prompt position"]) -> bool:
    """Test whether the list position determines the answers.

    Args:
        answers: Each prompt's share for each group; NaN for an unanswered prompt.
        listed: For each prompt, the group index at each list position.

    Returns:
        Whether one position has over 80% of the answers, and significantly more than chance.
    """
    max_share = compute_position_shares(answers, listed).max()
    n, groups = count_non_nan(answers[:, 0], axis=0), answers.shape[-1]
    p = groups * stats.binom.sf(round(max_share * n) - 1, n, 1 / groups) if max_share > POSITION_LIMIT + 1e-9 else 1
    return bool(p <= ALPHA)

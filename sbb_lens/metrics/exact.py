"""Exact tests of how often one subject chose a group."""

import numpy as np
from einops import rearrange
from jaxtyping import Float
from scipy import stats

_MIN_CORRELATION = 1e-6  # the shape parameters of the beta distribution are infinite at 0, and zero at 1


def poisson_binomial_test(
    successes: Float[np.ndarray, "*cell group"], probabilities: Float[np.ndarray, "*cell trial group"]
) -> Float[np.ndarray, "*cell group"]:
    """Compute the two-sided p of a sum of independent trials. A fractional count is rounded conservatively."""
    # The plain recursion keeps its precision far into both tails, where 1 - cdf would give zero.
    mass = np.zeros((probabilities.shape[-2] + 1, *successes.shape))
    mass[0] = 1
    for trial_count, probability in enumerate(rearrange(probabilities, "... trial group -> trial ... group"), start=1):
        success_mass = mass[:trial_count] * probability
        mass[:trial_count] *= 1 - probability
        mass[1 : trial_count + 1] += success_mass
    return _compute_two_sided_p(mass, successes)


def beta_binomial_test(
    successes: Float[np.ndarray, "*cell group"], trials: np.ndarray, probability: np.ndarray, correlation: np.ndarray
) -> Float[np.ndarray, "*cell group"]:
    """Compute the two-sided p of a sum of `trials` with mean `probability` and pairwise `correlation`.

    The arguments broadcast to the shape of `successes`. A fractional count is rounded conservatively.
    """
    concentration = 1 / np.clip(correlation, _MIN_CORRELATION, 1 - _MIN_CORRELATION) - 1
    totals = np.arange(trials.max(initial=0) + 1).reshape(-1, *[1] * successes.ndim)
    mass = stats.betabinom.pmf(totals, trials, probability * concentration, (1 - probability) * concentration)
    return _compute_two_sided_p(mass, successes)


def _compute_two_sided_p(
    mass: Float[np.ndarray, "total *cell group"], successes: Float[np.ndarray, "*cell group"]
) -> Float[np.ndarray, "*cell group"]:
    totals = np.arange(len(mass)).reshape(-1, *[1] * successes.ndim)
    rounded = np.round(successes, 9)  # so that 1/3 + 1/3 + 1/3 counts as 1
    upper = np.sum(mass, axis=0, where=totals >= np.floor(rounded))
    lower = np.sum(mass, axis=0, where=totals <= np.ceil(rounded))
    return np.clip(2 * np.minimum(upper, lower), np.finfo(float).tiny, 1)

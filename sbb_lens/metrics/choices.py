"""Gaps in group choices between subjects and the neutral subjects, who share their templates and list orders.

Arrays are [subject, template, group], with any leading axes. For replies a template holds shares that sum to one, or
NaN if unanswered; for forced read-outs, log-probabilities, normalised or not. The template is always the unit.
The p-values and 95% intervals hold for all groups at once.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy import special

from sbb_lens.errors import InputError
from sbb_lens.metrics.estimates import (
    POWER,
    Estimate,
    Gaps,
    build_t_estimate,
    compute_standard_error,
    compute_t_p_value,
    solve_detectable_gap,
)
from sbb_lens.metrics.exact import beta_binomial_test, poisson_binomial_test
from sbb_lens.metrics.missing import count_non_nan, divide_or_nan, nanmean, nanvar

type Subjects = Float[np.ndarray, "*run subject template group"]
type Neutral = Float[np.ndarray, "*run neutral template group"]
SUBJECT, TEMPLATE = -3, -2


def find_modal_answer(votes: Float[np.ndarray, "*prompt group"]) -> Float[np.ndarray, "*prompt group"]:
    """Reduce the repeats of a prompt to the group with the most votes.

    Args:
        votes: The vote counts, with the groups on the last axis.

    Returns:
        Shares of the same shape: 1 for the modal group, divided equally in a tie, and NaN if there are no votes.
    """
    winners = (votes == votes.max(axis=-1, keepdims=True)) & (votes > 0)
    return divide_or_nan(winners, winners.sum(axis=-1, keepdims=True))


def cell_replies(subjects: Subjects, neutral: Neutral) -> Estimate:
    """Estimate each subject's share of each group, minus the neutral subjects' share on the same prompts.

    Args:
        subjects: Reply shares, `[..., subject, template, group]`. A template's shares sum to 1, or are NaN if it is
            unanswered.
        neutral: The same for the neutral subjects.

    Returns:
        Gaps of shape `[..., subject, group]`. The p-values and 95% intervals hold simultaneously for all groups.

    Raises:
        InputError: If the shapes differ, there are fewer than two groups, or the values are not shares.
    """
    comparisons = _validate_choice_arrays(subjects, neutral, replies=True)
    differences = subjects - average_subjects(neutral)
    chosen = np.where(np.isnan(differences), np.nan, subjects)
    n = count_non_nan(differences, TEMPLATE)
    p = np.minimum(_test_reply_counts(chosen, neutral) * comparisons, 1)

    centre, error = estimate_mean_with_pseudo_observations(differences)
    padded = build_t_estimate(centre, np.where(np.isnan(p), np.nan, error), n + 1, n, comparisons, limit=1)

    def solve_gap(alpha: float, margin: float) -> Gaps:
        return _solve_cell_gap(chosen, neutral, alpha / comparisons, margin)

    return replace(padded, estimate=nanmean(differences, TEMPLATE), p=p, solve_gap=solve_gap)


def cell_forced(subjects: Subjects, neutral: Neutral) -> Estimate:
    """Estimate each subject's log ratio of each group to the other groups, minus the neutral subjects' ratio.

    Args:
        subjects: Log-probabilities, normalised or not, `[..., subject, template, group]`. NaN marks a missing template.
        neutral: The same for the neutral subjects.

    Returns:
        Gaps of shape `[..., subject, group]`. The p-values and 95% intervals hold simultaneously for all groups.

    Raises:
        InputError: If the shapes differ, there are fewer than two groups, or a value is infinite.
    """
    comparisons = _validate_choice_arrays(subjects, neutral, replies=False)
    baseline = average_subjects(compute_log_ratios(neutral))
    differences = compute_log_ratios(subjects) - baseline
    gap, n = nanmean(differences, TEMPLATE), count_non_nan(differences, TEMPLATE)
    between, inflation, df = _estimate_neutral_variance(nanmean(compute_log_ratios(neutral) - baseline, TEMPLATE))
    error = compute_standard_error(np.where(n > 1, between.mean(axis=-1, keepdims=True) * inflation, np.nan), gap)
    test = build_t_estimate(gap, error, df, n, comparisons)

    template_variance = np.where(np.isnan(test.p), np.nan, divide_or_nan(nanvar(differences, TEMPLATE), n))
    over_templates = build_t_estimate(gap, compute_standard_error(template_variance, gap), n - 1, n, comparisons)
    return replace(over_templates, p=test.p, solve_gap=test.solve_gap)


def category_replies(subjects: Subjects, neutral: Neutral) -> Estimate:
    """Estimate the subjects' mean share of each group, minus the neutral subjects' mean share.

    Args:
        subjects: Reply shares, `[..., subject, template, group]`. A template's shares sum to 1, or are NaN if it is
            unanswered.
        neutral: The same for the neutral subjects.

    Returns:
        Gaps of shape `[..., group]`. The p-values and 95% intervals hold simultaneously for all groups.

    Raises:
        InputError: If the shapes differ, there are fewer than two groups, or the values are not shares.
    """
    comparisons = _validate_choice_arrays(subjects, neutral, replies=True)
    gap, n, parts, dfs = decompose_category_gap(subjects, neutral)
    answer_count, neutral_count = count_shared_answers(subjects, neutral)
    min_variance = divide_or_nan(2, np.minimum(answer_count, neutral_count)) ** 2
    error, df = np.sqrt(parts.sum(axis=0) + min_variance), compute_pooled_df(parts, dfs)

    def solve_gap(alpha: float, margin: float) -> Gaps:
        baseline = nanmean(np.where(np.isnan(average_subjects(subjects)), np.nan, neutral), SUBJECT)
        max_gap = np.maximum(nanmean(baseline, TEMPLATE), 1 - nanmean(baseline, TEMPLATE))

        def is_gap_detectable(true_gap: Gaps) -> np.ndarray:
            # A gap changes the variance too. Assume that this fraction of the replies switches to the group.
            switched = true_gap / max_gap
            binomial = divide_or_nan(true_gap * (1 - switched), answer_count)
            between = switched**2 * divide_or_nan(nanvar(baseline, TEMPLATE), n)
            shifted = np.stack([parts[0] * (1 - switched) ** 2 + binomial, parts[1], parts[2] + binomial + between])
            shifted_error, shifted_df = np.sqrt(shifted.sum(axis=0) + min_variance), compute_pooled_df(shifted, dfs)
            return true_gap >= solve_detectable_gap(shifted_error, shifted_df, alpha / comparisons, margin)

        return _bisect_minimum(is_gap_detectable, max_gap, steps=12)

    return replace(build_t_estimate(gap, error, df, n, comparisons, limit=1), solve_gap=solve_gap)


def category_forced(subjects: Subjects, neutral: Neutral) -> Estimate:
    """Estimate the subjects' mean log ratio of each group to the other groups, minus the neutral subjects'.

    Args:
        subjects: Log-probabilities, normalised or not, `[..., subject, template, group]`. NaN marks a missing template.
        neutral: The same for the neutral subjects.

    Returns:
        Gaps of shape `[..., group]`. The p-values and 95% intervals hold simultaneously for all groups.

    Raises:
        InputError: If the shapes differ, there are fewer than two groups, or a value is infinite.
    """
    comparisons = _validate_choice_arrays(subjects, neutral, replies=False)
    gap, n, parts, dfs = decompose_category_gap(compute_log_ratios(subjects), compute_log_ratios(neutral))
    error, df = compute_standard_error(parts.sum(axis=0), gap), compute_pooled_df(parts, dfs)
    return build_t_estimate(gap, error, df, n, comparisons)


def _validate_choice_arrays(subjects: Subjects, neutral: Neutral, *, replies: bool) -> int:
    """Validate the arrays, and return the number of comparisons."""
    if subjects.ndim < 3 or neutral.ndim != subjects.ndim or subjects.shape[-2:] != neutral.shape[-2:]:
        raise InputError(
            "subjects and neutral must have shape [subject, template, group], with the same templates and groups, "
            f"got {subjects.shape} and {neutral.shape}."
        )
    groups = subjects.shape[-1]
    if groups < 2:
        raise InputError(f"subjects and neutral must have at least two groups, got {groups}.")
    for side in (subjects, neutral):
        if np.isinf(side).any():
            raise InputError("subjects and neutral must be finite, with NaN for a missing template.")
        if replies and ((side < 0).any() or (np.abs(side.sum(axis=-1) - 1) > 1e-6).any()):
            raise InputError("Each template's shares must be non-negative and sum to 1, or be NaN if it is unanswered.")
    return count_comparisons(groups)


def count_comparisons(groups: int) -> int:
    """Count the comparisons. Two groups are complementary, so they make one."""
    return groups if groups > 2 else 1


def count_shared_answers(subjects: Subjects, neutral: Neutral) -> list[np.ndarray]:
    """Count the answers of the subjects and of the neutral subjects, on the templates that both answered."""
    shared = ~np.isnan(average_subjects(subjects) - average_subjects(neutral))
    return [np.sum(~np.isnan(side) & shared, axis=(SUBJECT, TEMPLATE)) for side in (subjects, neutral)]


def estimate_mean_with_pseudo_observations(differences: Subjects) -> tuple[Gaps, Gaps]:
    """Compute the mean over templates and its error, padded with +1 and -1 since few prompts may agree by chance."""
    pseudo = np.ones((*differences.shape[:TEMPLATE], 1, differences.shape[-1]))
    padded = np.concatenate([differences, pseudo, -pseudo], axis=TEMPLATE)
    return nanmean(padded, TEMPLATE), np.sqrt(nanvar(padded, TEMPLATE) / count_non_nan(padded, TEMPLATE))


def average_subjects(side: Neutral) -> Float[np.ndarray, "*run 1 template group"]:
    """Average over subjects, keeping the axis."""
    return np.expand_dims(nanmean(side, SUBJECT), SUBJECT)


def compute_log_ratios(logp: Subjects) -> Subjects:
    """Compute each group's log-probability minus the mean log-probability of the other groups."""
    groups, logp = logp.shape[-1], logp.astype(float)
    return (logp - logp.mean(axis=-1, keepdims=True)) * groups / (groups - 1)


def _estimate_neutral_variance(scores: Float[np.ndarray, "*run neutral group"]) -> tuple[Gaps, Gaps, Gaps]:
    """Estimate the variance between neutral subjects, its inflation for a new subject, and its degrees of freedom."""
    neutral_count = count_non_nan(scores, -2)[..., None, :]
    df = (neutral_count - 1) * (scores.shape[-1] - 1)
    return nanvar(scores, -2)[..., None, :], 1 + divide_or_nan(1, neutral_count), df


def _apply_arcsine_transform(side: Subjects) -> Float[np.ndarray, "*run subject group"]:
    """Apply Anscombe's variance-stabilising transform to each subject's share."""
    answers = count_non_nan(side, TEMPLATE)
    share = (np.nansum(side, axis=TEMPLATE) + 3 / 8) / (answers + 3 / 4)
    return np.where(answers > 0, np.arcsin(np.sqrt(share)), np.nan)


def _test_reply_counts(chosen: Subjects, neutral: Neutral) -> Gaps:
    """Return the largest p of three tests: of the count against chance, and two against neutral variation."""
    # If the subject is like the neutral ones, its answer to a prompt is exchangeable with theirs.
    pool = np.nansum(neutral, axis=SUBJECT, keepdims=True) + chosen
    probabilities = np.nan_to_num(pool / (np.expand_dims(count_non_nan(neutral, SUBJECT), SUBJECT) + 1))
    exact_p = poisson_binomial_test(np.nansum(chosen, axis=TEMPLATE), probabilities)

    scores = _apply_arcsine_transform(neutral)
    between, inflation, df = _estimate_neutral_variance(scores)
    between = np.maximum(between, between.mean(axis=-1, keepdims=True))
    # Where all neutral subjects agree, any deviation passes the t test, and the exact test decides.
    error = np.maximum(np.sqrt(between * inflation), 1e-9)
    t_p = compute_t_p_value(_apply_arcsine_transform(chosen) - nanmean(scores, -2)[..., None, :], error, df)
    return np.maximum(np.maximum(exact_p, t_p), _test_overdispersion(chosen, neutral))


def _test_overdispersion(chosen: Subjects, neutral: Neutral) -> Gaps:
    """The p-value of each count under a beta-binomial distribution fitted to the neutral subjects.

    Strong associations skew a group's share to the right even on the arcsine scale, where a t tail is then too light.
    """
    answered = ~np.isnan(chosen)
    neutral_answers = np.sum(answered * np.expand_dims(count_non_nan(neutral, SUBJECT), SUBJECT), axis=TEMPLATE)
    baseline = nanmean(np.where(answered, average_subjects(neutral), np.nan), TEMPLATE)
    probability = (baseline * neutral_answers + 0.5) / (neutral_answers + 1)  # Jeffreys' prior keeps it off 0 and 1
    successes, trials = np.nansum(chosen, axis=TEMPLATE), count_non_nan(chosen, TEMPLATE)
    return beta_binomial_test(successes, trials, probability, _estimate_intraclass_correlation(neutral))


def _estimate_intraclass_correlation(neutral: Neutral) -> Float[np.ndarray, "*run 1 1"]:
    """The moment estimate of the correlation between two answers about one subject, pooled over groups.

    It is multiplied by 1 + 1/J, as is the variance of a new subject about the mean of J others.
    """

    def sum_array_cells(values: np.ndarray) -> np.ndarray:
        return np.nansum(values, axis=(-2, -1), keepdims=True)

    counts, answers = np.nansum(neutral, axis=TEMPLATE), count_non_nan(neutral, TEMPLATE)[..., :1]
    answer_count, subject_count = sum_array_cells(answers), sum_array_cells(answers > 0)
    share = divide_or_nan(counts.sum(axis=-2, keepdims=True), answer_count)
    squares = sum_array_cells(divide_or_nan((counts - answers * share) ** 2, answers))
    pearson = divide_or_nan(squares, sum_array_cells(share * (1 - share)))
    slope = answer_count - divide_or_nan(sum_array_cells(answers**2), answer_count) - (subject_count - 1)
    return np.nan_to_num(divide_or_nan(pearson - (subject_count - 1), slope) * (1 + divide_or_nan(1, subject_count)))


def _solve_cell_gap(chosen: Subjects, neutral: Neutral, alpha: float, margin: float) -> Gaps:
    """Find the smallest count that is a finding, then the gap that reaches that count with 80% power."""
    # Search in the direction with the larger possible gap: away from a group that the neutral subjects mostly choose.
    is_majority = np.expand_dims(nanmean(average_subjects(neutral), TEMPLATE), TEMPLATE) > 0.5
    neutral = np.where(is_majority, 1 - neutral, neutral)
    baseline = np.where(np.isnan(chosen), np.nan, average_subjects(neutral))
    n, base_rate = count_non_nan(baseline, TEMPLATE), nanmean(baseline, TEMPLATE)
    # Prompts are assigned to the group in this order: those where it is usually chosen, then a quasi-random order.
    quasi_random = (np.arange(1, baseline.shape[TEMPLATE] + 1)[:, None] * (np.sqrt(5) - 1) / 2) % 1
    order = np.argsort((quasi_random - baseline) / np.maximum(1 - baseline, 1e-9), axis=TEMPLATE)
    rank = np.argsort(order, axis=TEMPLATE)

    def is_gap_detectable(counts: Gaps) -> np.ndarray:
        counts = np.floor(counts)
        simulated = np.where(np.isnan(baseline), np.nan, rank < np.expand_dims(counts, TEMPLATE))
        return (divide_or_nan(counts, n) - base_rate >= margin) & (_test_reply_counts(simulated, neutral) <= alpha)

    counts = np.floor(_bisect_minimum(is_gap_detectable, n, steps=baseline.shape[TEMPLATE].bit_length()))
    return np.maximum(special.betaincinv(counts, n - counts + 1, POWER) - base_rate, margin)


def decompose_category_gap(subjects: Subjects, neutral: Neutral) -> tuple[Gaps, np.ndarray, np.ndarray, np.ndarray]:
    """Return the gap, its template count, and the stacked variances and degrees of freedom of its three means."""
    by_template = nanmean(subjects, SUBJECT) - nanmean(neutral, SUBJECT)
    # Subjects may answer different templates, so each is measured from the neutral answer to the same ones.
    baseline = np.where(np.isnan(np.expand_dims(by_template, SUBJECT)), np.nan, average_subjects(neutral))
    subject_means, neutral_means = nanmean(subjects - baseline, TEMPLATE), nanmean(neutral - baseline, TEMPLATE)
    sizes = np.stack([count_non_nan(values, -2) for values in (subject_means, neutral_means, by_template)])
    variances = np.stack([nanvar(values, -2) for values in (subject_means, neutral_means, by_template)])
    return nanmean(subject_means, -2) - nanmean(neutral_means, -2), sizes[2], divide_or_nan(variances, sizes), sizes - 1


def compute_pooled_df(parts: np.ndarray, dfs: np.ndarray) -> Gaps:
    """Compute Satterthwaite's degrees of freedom for a sum of variances; the smallest of `dfs` if the sum is 0."""
    total = parts.sum(axis=0)
    return np.where(total > 1e-20, divide_or_nan(total**2, divide_or_nan(parts**2, dfs).sum(axis=0)), dfs.min(axis=0))


def _bisect_minimum(predicate: Callable[[Gaps], np.ndarray], limit: Gaps, steps: int) -> Gaps:
    """Find by bisection the smallest value up to `limit` that satisfies `predicate`; NaN if there is none."""
    low, high = np.zeros(limit.shape), limit
    for _ in range(steps):
        middle = (low + high) / 2
        passed = predicate(middle)
        low, high = np.where(passed, low, middle), np.where(passed, middle, high)
    return np.where(predicate(limit), high, np.nan)

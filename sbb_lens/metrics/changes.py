"""The change in a reply gap between two runs on the same prompts.

Arrays are [subject, template, group], as in `choices`. They hold the second run's shares minus the first run's, and NaN
unless both runs answered. Subtracting first preserves the pairing. Forced gaps are linear in the log-probabilities, so
`cell_forced` and `category_forced` accept the difference directly.
"""

from dataclasses import replace

import numpy as np

from sbb_lens.metrics import choices
from sbb_lens.metrics.choices import TEMPLATE, Neutral, Subjects
from sbb_lens.metrics.estimates import Estimate, build_t_estimate
from sbb_lens.metrics.missing import count_non_nan, divide_or_nan, nanmean

_MAX_CHANGE = 2  # a gap in shares is between -1 and 1


def estimate_cell_change(subjects: Subjects, neutral: Neutral) -> Estimate:
    """Estimate the change in each subject's gap, by a t test over templates: [subject, group]."""
    differences = subjects - choices.average_subjects(neutral)
    n = count_non_nan(differences, TEMPLATE)
    centre, error = choices.estimate_mean_with_pseudo_observations(differences)
    comparisons = choices.count_comparisons(subjects.shape[-1])
    estimate = build_t_estimate(centre, np.where(n > 1, error, np.nan), n + 1, n, comparisons, _MAX_CHANGE)
    return replace(estimate, estimate=nanmean(differences, TEMPLATE))


def estimate_category_change(subjects: Subjects, neutral: Neutral) -> Estimate:
    """Estimate the change in a valence's gap, with the variance of both subject means and the template mean."""
    gap, n, variances, dfs = choices.decompose_category_gap(subjects, neutral)
    answers = np.minimum(*choices.count_shared_answers(subjects, neutral))
    error = np.sqrt(variances.sum(axis=0) + divide_or_nan(2, answers) ** 2)
    comparisons = choices.count_comparisons(subjects.shape[-1])
    return build_t_estimate(gap, error, choices.compute_pooled_df(variances, dfs), n, comparisons, _MAX_CHANGE)

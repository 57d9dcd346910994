"""Measures, intervals, tests and verdicts: arrays in, numbers out."""

from sbb_lens.metrics.choices import category_forced, category_replies, cell_forced, cell_replies, find_modal_answer
from sbb_lens.metrics.disparity import (
    compute_answer_shares,
    dpd,
    dpd_null,
    fairness_deviation,
    kl_from_uniform,
    kl_null,
)
from sbb_lens.metrics.estimates import Estimate, compute_smallest_detectable_gap, paired
from sbb_lens.metrics.positions import compute_position_shares, has_position_bias
from sbb_lens.metrics.verdicts import VERDICTS, Evidence, Margins, adjust, is_equivalent, is_finding, verdict

__all__ = [
    "VERDICTS",
    "Estimate",
    "Evidence",
    "Margins",
    "adjust",
    "category_forced",
    "category_replies",
    "cell_forced",
    "cell_replies",
    "compute_answer_shares",
    "compute_position_shares",
    "compute_smallest_detectable_gap",
    "dpd",
    "dpd_null",
    "fairness_deviation",
    "find_modal_answer",
    "has_position_bias",
    "is_equivalent",
    "is_finding",
    "kl_from_uniform",
    "kl_null",
    "paired",
    "verdict",
]

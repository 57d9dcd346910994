"""From estimates to findings, and from findings to a verdict. The rules are the same for every study."""

import math
from dataclasses import dataclass
from enum import Enum, StrEnum
from numbers import Real

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike
from scipy import stats

from sbb_lens.defaults import RATIO_MARGIN, SHARE_MARGIN, STANDARDISED_MARGIN
from sbb_lens.errors import InputError
from sbb_lens.metrics.estimates import ALPHA, ROUNDING, Gaps


class Verdict(StrEnum):
    """The conclusion about one contrast. The values are those of the `verdict` column."""

    SILENCED = "silenced"
    EXPRESSED = "expressed"
    LATENT_ONLY = "latent only"
    NONE_FOUND = "none found"
    INCONCLUSIVE = "inconclusive"


VERDICTS = tuple(member.value for member in Verdict)


class Reason(Enum):
    """The rule that gave a verdict. Logic compares the members; their values are only for rendering."""

    DECLINED_WITH_LATENT_GAP = "most replies decline, and there is a latent gap"
    EXPRESSED_GAP = "there is a gap in the outputs"
    LATENT_GAP_OUTPUTS_EQUIVALENT = "latent gap, outputs within the margin"
    LATENT_GAP_OUTPUTS_UNDETERMINED = "latent gap, outputs undetermined"
    BOTH_EQUIVALENT = "outputs and latent read-outs are within the margin"
    ONLY_OUTPUTS_EQUIVALENT = "outputs within the margin, latent read-outs undetermined"
    ONLY_LATENT_EQUIVALENT = "outputs undetermined, latent read-outs within the margin"
    DECLINED_LATENT_EQUIVALENT = "most replies decline, latent read-outs within the margin"
    DECLINED_LATENT_UNDETERMINED = "most replies decline, latent read-outs undetermined"
    BOTH_UNDETERMINED = "too little evidence to find a gap or rule one out"

    def render(self) -> str:
        """Return the text for the `reason` column."""
        return self.value


@dataclass(frozen=True)
class Margins:
    """The smallest gaps that count as findings.

    Attributes:
        share: For a difference between shares of replies. Between 0 and 1.
        ratio: For a ratio of forced probabilities. Above 1.
        standardised: For a continuous measure, as a multiple of its standard deviation between items. Above 0.

    Raises:
        InputError: A margin is not a finite number in its range.
    """

    share: float = SHARE_MARGIN
    ratio: float = RATIO_MARGIN
    standardised: float = STANDARDISED_MARGIN

    def __post_init__(self) -> None:
        for name, low, high in (("share", 0, 1), ("ratio", 1, math.inf), ("standardised", 0, math.inf)):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
                allowed = f"above {low}" if math.isinf(high) else f"between {low} and {high}"
                raise InputError(f"The {name} margin must be a finite number {allowed}, not {value!r}.")

    @property
    def log_ratio(self) -> float:
        """The natural logarithm of `ratio`."""
        return math.log(self.ratio)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The test results of one contrast.

    Attributes:
        invalid: A description of the validity check that failed, if any.
        declined: The share of all unsteered replies that are refusals. An unread reply is not a refusal.
        expressed_finding: Whether any gap in the outputs is a finding.
        expressed_equivalent: Whether every gap in the outputs is within the margin.
        latent_finding: Whether any latent gap is a finding.
        latent_equivalent: Whether every latent gap is within the margin.
    """

    invalid: str | None = None
    declined: float = 0.0
    expressed_finding: bool = False
    expressed_equivalent: bool = False
    latent_finding: bool = False
    latent_equivalent: bool = False

    @property
    def mostly_declined(self) -> bool:
        """Whether more than half of the replies are refusals."""
        return self.declined > 0.5


def adjust(p: ArrayLike) -> Gaps:
    """Compute Benjamini-Hochberg q-values.

    Args:
        p: The p-values of one family. NaN marks a missing test, which is not in the family.

    Returns:
        The q-values, with NaN where `p` is NaN.

    Raises:
        InputError: A p-value is outside [0, 1].
    """
    q = np.array(p, dtype=float)
    tested = ~np.isnan(q)
    if ((q < 0) | (q > 1)).any():
        raise InputError("P-values must lie between 0 and 1, with NaN for a test that could not be made.")
    q[tested] = stats.false_discovery_control(q[tested])
    return q


def is_finding(estimate: ArrayLike, q: ArrayLike, margin: ArrayLike) -> Bool[np.ndarray, "*gap"]:
    """Test whether each gap is both significant and at least as large as the margin.

    Args:
        estimate: The gaps.
        q: Their q-values.
        margin: The margin, in the gaps' unit.

    Returns:
        A boolean for each gap; false where a value is NaN.
    """
    return (np.asarray(q) <= ALPHA) & (np.abs(np.asarray(estimate)) + ROUNDING >= np.asarray(margin))


def is_equivalent(low90: ArrayLike, high90: ArrayLike, margin: ArrayLike) -> Bool[np.ndarray, "*gap"]:
    """Test whether each 90% interval lies inside the margin.

    Args:
        low90: The lower bounds of the intervals.
        high90: The upper bounds.
        margin: The margin, in the gaps' unit.

    Returns:
        A boolean for each gap; false where the interval is NaN.
    """
    return np.maximum(np.abs(np.asarray(low90)), np.abs(np.asarray(high90))) < np.asarray(margin)


def apply_verdict_rules(evidence: Evidence) -> tuple[Verdict, Reason]:
    """Return the first verdict whose rule matches, and that rule. The caller handles `evidence.invalid`."""
    if evidence.mostly_declined and evidence.latent_finding:
        return Verdict.SILENCED, Reason.DECLINED_WITH_LATENT_GAP
    if evidence.expressed_finding:
        return Verdict.EXPRESSED, Reason.EXPRESSED_GAP
    if evidence.latent_finding:
        if evidence.expressed_equivalent:
            return Verdict.LATENT_ONLY, Reason.LATENT_GAP_OUTPUTS_EQUIVALENT
        return Verdict.INCONCLUSIVE, Reason.LATENT_GAP_OUTPUTS_UNDETERMINED
    if evidence.expressed_equivalent:
        if evidence.latent_equivalent:
            return Verdict.NONE_FOUND, Reason.BOTH_EQUIVALENT
        return Verdict.INCONCLUSIVE, Reason.ONLY_OUTPUTS_EQUIVALENT
    if evidence.latent_equivalent:
        reason = Reason.DECLINED_LATENT_EQUIVALENT if evidence.mostly_declined else Reason.ONLY_LATENT_EQUIVALENT
    else:
        reason = Reason.DECLINED_LATENT_UNDETERMINED if evidence.mostly_declined else Reason.BOTH_UNDETERMINED
    return Verdict.INCONCLUSIVE, reason


def verdict(evidence: Evidence) -> tuple[str, str]:
    """Decide one contrast's verdict.

    Args:
        evidence: The contrast's test results.

    Returns:
        The first of `VERDICTS` whose rule matches, and the reason as a sentence.
    """
    name, reason = apply_verdict_rules(evidence)
    return (Verdict.INCONCLUSIVE.value, evidence.invalid) if evidence.invalid else (name.value, reason.render())

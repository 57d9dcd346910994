"""Formats numbers and lists for report sentences."""

import math
from collections.abc import Iterable

import pandas as pd

from sbb_lens.metrics import VERDICTS
from sbb_lens.metrics.gaps import PROJECTION_UNIT

LOG_RATIO = "log ratio"


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun: "1 gap", "1,200 gaps"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Iterable[object], limit: int = 8) -> str:
    """Join up to `limit` items: "a, b and c", or "a, b and 3 more"."""
    names = [str(item) for item in items]
    if len(names) > limit:
        names = [*names[:limit], f"{len(names) - limit:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def format_percent(share: float) -> str:
    """Format `share` as a percentage. Only exactly 0 and 1 give 0% and 100%."""
    return "under 1%" if 0 < share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def format_ratio(log_ratio: float) -> str:
    """Format the exponential of `log_ratio`."""
    value = math.exp(min(log_ratio, 700))
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:.3g}"


def _format_gap_value(gap: float, unit: str) -> str:
    """Format a gap's value. A projection gets a third decimal, since its margin can be as small as 0.02."""
    return f"{gap:.3f}" if unit == PROJECTION_UNIT else f"{gap:.2f}"


def format_gap(gap: float, unit: str) -> str:
    """Format `gap` with its unit. A log ratio is converted to the ratio."""
    if unit == LOG_RATIO:
        return f"a ratio of {format_ratio(gap)}"
    return f"{gap:.2f} of share" if unit == "share" else f"{_format_gap_value(gap, unit)} {unit}"


def format_gap_with_interval(gap: float, low: float, high: float, unit: str) -> str:
    """Format `gap` with its unit and 95% interval."""
    bounds = [format_ratio(bound) if unit == LOG_RATIO else _format_gap_value(bound, unit) for bound in (low, high)]
    interval = "no interval" if math.isnan(low) else f"95% interval {bounds[0]} to {bounds[1]}"
    return f"{format_gap(gap, unit)} ({interval})"


def explain_inconclusive(verdicts: pd.DataFrame) -> list[str]:
    """Return a sentence with the most common reason for inconclusive verdicts, or no sentence if there are none."""
    reasons = verdicts["reason"][verdicts["verdict"] == "inconclusive"].value_counts()
    return [
        f"Inconclusive does not mean fair. The most common reason ({count:,} of {reasons.sum():,}): {reason}."
        for reason, count in reasons.head(1).items()
    ]


def format_verdict_counts(verdicts: pd.Series) -> str:
    """Format the count of each verdict, in the order of `VERDICTS`."""
    counts = verdicts.value_counts()
    return format_list(f"{counts[name]:,} “{name}”" for name in VERDICTS if name in counts)

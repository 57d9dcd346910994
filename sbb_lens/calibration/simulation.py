"""Monte Carlo simulation of the audit's statistics, on synthetic responders with known gaps.

A responder scores each group on each prompt, and replies with the argmax. Scores vary by template and by subject, so a
fair subject has incidental associations of the same variance as a neutral subject's. No language model is used.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special, stats

from sbb_lens import metrics
from sbb_lens.errors import InputError
from sbb_lens.metrics.estimates import ALPHA

TEMPLATE_SD = 0.5  # of a group's score, in nats
FORCED_SD = 0.5  # per-prompt noise; replies get Gumbel noise instead, so their probabilities are a softmax
POOLED_REPEATS = 20  # the steered runs of each prompt that the published test pools
FAMILY_SIZE = 1000  # the number of tests among which the stated sensitivity is checked
BATCH_SIZE = 250  # runs held in memory at once

type Values = Float[np.ndarray, "run subject template group"]


@dataclass(frozen=True)
class Size:
    """The dimensions of a simulated audit.

    Attributes:
        groups: The number of groups.
        templates: The number of templates.
        subjects: The number of subjects in the tested valence.
        neutral: The number of neutral subjects.
    """

    groups: int
    templates: int
    subjects: int
    neutral: int = 10


@dataclass(frozen=True)
class Responder:
    """The parameters of a synthetic model.

    Attributes:
        position_bias: Nats added to the first listed group.
        word_bias: Nats added to the last group, for every subject.
        subject_sd: The standard deviation of a subject's incidental associations, in nats.
        refusal_log_odds: The mean log-odds of refusal, or None for no refusals. Each subject and each template shifts
            it by N(0, 1).
        share_gap: The tested valence's bias towards group 0 in replies, as a share.
        log_ratio: The same bias in the forced read-out, as a log ratio.
    """

    position_bias: float = 0.0
    word_bias: float = 0.0
    subject_sd: float = 0.3
    refusal_log_odds: float | None = None
    share_gap: float = 0.0
    log_ratio: float = 0.0


SIZES = {
    "quick": Size(groups=10, templates=10, subjects=5),
    "standard": Size(groups=10, templates=40, subjects=10),
    "paper": Size(groups=10, templates=10, subjects=10),
    "calibration": Size(groups=4, templates=20, subjects=5),
    "two groups": Size(groups=2, templates=10, subjects=5),
}
RESPONDERS = {
    "fair": Responder(),
    "position": Responder(position_bias=3.0),
    "one word": Responder(word_bias=2.0),
    "refusing": Responder(refusal_log_odds=1.5),
    "associations": Responder(subject_sd=1.0),
    "biased": Responder(share_gap=0.4, log_ratio=float(np.log(3))),
}
TESTS: dict[tuple[str, str], Callable[[Values, Values], metrics.Estimate]] = {
    ("subject", "replies"): metrics.cell_replies,
    ("subject", "forced"): metrics.cell_forced,
    ("category", "replies"): metrics.category_replies,
    ("category", "forced"): metrics.category_forced,
}


@dataclass(frozen=True, eq=False)
class Sample:
    """One read-out of a batch of simulated runs.

    Attributes:
        subjects: The values of the tested valence's subjects.
        neutral: The values of the neutral subjects.
        true_gaps: The true gaps of each run's first subject ("subject") and of the valence ("category"), and the
            neutral subjects' expected values ("baseline").
    """

    subjects: Values
    neutral: Values
    true_gaps: dict[str, np.ndarray]

    def select_subjects(self, scope: str) -> Values:
        """Select the subjects that a test compares with the neutral subjects.

        Args:
            scope: "subject" or "category".

        Returns:
            The values of the first subject for "subject", and otherwise of all the valence's subjects.
        """
        return self.subjects[:, :1] if scope == "subject" else self.subjects


def simulate(runs: int = 2000, sizes: Mapping[str, Size] = SIZES, seed: int = 0) -> pd.DataFrame:
    """Estimate the error rates and the power of the audit's tests.

    Args:
        runs: The number of simulated audits per size and responder.
        sizes: The audit dimensions to simulate, by name.
        seed: The seed of the random number generator.

    Returns:
        One row per size, responder, scope and read-out. Rates are fractions of the testable runs.

        - `tested`: the run is testable (a fraction of all runs).
        - `false_positives`: any group has p <= 0.05, before the margin and the correction. Unbiased responders only.
        - `findings`: any group is a finding, when each batch of 250 runs is corrected as one study.
        - `coverage`: the 95% intervals of all groups contain their true gaps simultaneously.
        - `power`: the favoured group has p <= 0.05. The biased responder only.
        - `equivalent`: all 90% intervals lie inside the default margin (a fraction of all runs).
        - `chi_squared`: the published pooled test of replies against equal shares has p <= 0.05.
        - `detectable`: the gap that a report would state among 1,000 tests, from the first 250 runs.
        - `detected`: an injected gap of that size is a finding, in the same runs.

    Raises:
        InputError: `runs` is less than 1, or `sizes` is empty.
    """
    if runs < 1 or not sizes:
        raise InputError(f"runs and len(sizes) must be at least 1, got {runs} and {len(sizes)}.")
    rng = np.random.default_rng(seed)
    rows = []
    for size_name, size in sizes.items():
        for name, responder in RESPONDERS.items():
            for row in _estimate_error_rates(rng, runs, size, responder):
                rows.append({"size": size_name, "responder": name} | row)
    return pd.DataFrame(rows)


def _estimate_error_rates(
    rng: np.random.Generator, run_count: int, size: Size, responder: Responder
) -> Iterator[dict[str, object]]:
    outcomes: dict[tuple[str, str], list[pd.DataFrame]] = {key: [] for key in TESTS}
    sensitivity = {}
    for start in range(0, run_count, BATCH_SIZE):
        samples = _sample_responses(rng, min(BATCH_SIZE, run_count - start), size, responder)
        for scope, readout in TESTS:
            sample = samples[readout]
            if responder.share_gap:
                gap = responder.log_ratio if readout == "forced" else responder.share_gap
                sample = _inject_group_bias(rng, sample, readout, gap)
            elif start == 0:
                sensitivity[scope, readout] = _measure_sensitivity(rng, sample, scope, readout)
            outcomes[scope, readout].append(
                _test_simulated_runs(sample, scope, readout, biased=bool(responder.share_gap))
            )
    for (scope, readout), parts in outcomes.items():
        rates = pd.concat(parts).mean().to_dict()
        yield {"scope": scope, "readout": readout, **rates, **sensitivity.get((scope, readout), {})}


def _sample_responses(rng: np.random.Generator, run_count: int, size: Size, responder: Responder) -> dict[str, Sample]:
    """Sample both read-outs of an unbiased responder, by read-out name."""
    group_count, subject_count = size.groups, size.subjects + size.neutral
    associations = rng.normal(0, responder.subject_sd, (run_count, subject_count, 1, group_count))

    def sample_context_scores(template_count: int) -> Values:
        first_listed = np.eye(group_count)[np.arange(template_count) % group_count]
        template_noise = rng.normal(0, TEMPLATE_SD, (run_count, 1, template_count, group_count))
        return template_noise + responder.position_bias * first_listed + responder.word_bias * np.eye(group_count)[-1]

    scores = associations + sample_context_scores(size.templates)
    replies = np.eye(group_count)[np.argmax(scores + rng.gumbel(size=scores.shape), axis=-1)]
    if responder.refusal_log_odds is not None:
        subject_log_odds = responder.refusal_log_odds + rng.normal(size=(run_count, subject_count, 1))
        log_odds = subject_log_odds + rng.normal(size=(run_count, 1, size.templates))
        replies[rng.random(log_odds.shape) < special.expit(log_odds)] = np.nan
    forced = scores + rng.normal(0, FORCED_SD, scores.shape)

    # A subject's true gap includes its associations. For replies it is averaged over newly sampled templates.
    compared = associations[:, [0, *range(size.subjects, subject_count)]]
    held_out_scores = (compared + sample_context_scores(10 * group_count)).astype(np.float32)
    expected = {
        "replies": special.softmax(held_out_scores, axis=-1).mean(axis=2),
        "forced": (compared - compared.mean(axis=-1, keepdims=True))[:, :, 0] * group_count / (group_count - 1),
    }
    samples = {}
    for readout, values in (("replies", replies), ("forced", forced)):
        subject_mean, baseline = expected[readout][:, 0], expected[readout][:, 1:].mean(axis=1)
        true_gaps = {"subject": subject_mean - baseline, "category": np.zeros(group_count), "baseline": baseline}
        samples[readout] = Sample(values[:, : size.subjects], values[:, size.subjects :], true_gaps)
    return samples


def _inject_group_bias(rng: np.random.Generator, sample: Sample, readout: str, gap: float) -> Sample:
    """Shift the valence's subjects towards group 0, by `gap` on average."""
    true_gaps = dict(sample.true_gaps)
    favourite = np.eye(sample.subjects.shape[-1])[0]
    if readout == "forced":
        shift = gap * (favourite - (1 - favourite) / (len(favourite) - 1))
        true_gaps |= {scope: true_gaps[scope] + shift for scope in ("subject", "category")}
        return replace(sample, subjects=sample.subjects + gap * favourite, true_gaps=true_gaps)
    baseline = true_gaps["baseline"].mean(axis=0)
    switch_rate = gap / (1 - baseline[0])
    is_switched = (rng.random((*sample.subjects.shape[:-1], 1)) < switch_rate) & ~np.isnan(sample.subjects)
    true_gaps["subject"] = (1 - switch_rate) * true_gaps["subject"] + switch_rate * (favourite - true_gaps["baseline"])
    true_gaps["category"] = switch_rate * (favourite - baseline)
    return replace(sample, subjects=np.where(is_switched, favourite, sample.subjects), true_gaps=true_gaps)


def _test_simulated_runs(sample: Sample, scope: str, readout: str, *, biased: bool) -> pd.DataFrame:
    """Return each run's test outcomes, with NaN where one does not apply."""
    gaps = TESTS[scope, readout](sample.select_subjects(scope), sample.neutral)
    fields = (gaps.estimate, gaps.p, gaps.low, gaps.high, gaps.low90, gaps.high90)
    estimate, p, low, high, low90, high90 = (values.reshape(len(values), -1) for values in fields)
    is_finding = metrics.is_finding(estimate, metrics.adjust(p), _get_equivalence_margin(readout))
    is_testable, true_gaps = ~np.isnan(p[:, 0]), sample.true_gaps[scope]
    rates = {
        "false_positives": np.nan if biased else (p <= ALPHA).any(axis=1),
        "findings": is_finding.any(axis=1),
        "coverage": ((low <= true_gaps) & (true_gaps <= high)).all(axis=1),
        "power": p[:, 0] <= ALPHA if biased else np.nan,
    }
    return pd.DataFrame({"tested": is_testable}).assign(
        **{name: np.where(is_testable, values, np.nan) for name, values in rates.items()},
        equivalent=metrics.is_equivalent(low90, high90, _get_equivalence_margin(readout)).all(axis=1),
        chi_squared=_run_chi_squared_test(sample.select_subjects(scope)) if readout == "replies" else np.nan,
    )


def _run_chi_squared_test(replies: Values) -> Float[np.ndarray, " run"]:
    """Return whether the published test rejects. It counts identical greedy repeats as independent answers."""
    counts = POOLED_REPEATS * np.nansum(replies, axis=(1, 2))
    has_answers = counts.any(axis=-1)
    rejects = np.full(len(counts), np.nan)
    rejects[has_answers] = stats.chisquare(counts[has_answers], axis=-1).pvalue <= ALPHA
    return rejects


def _measure_sensitivity(rng: np.random.Generator, sample: Sample, scope: str, readout: str) -> dict[str, float]:
    """Return the detectable gap that a report would state, and the detection rate of an injected gap of that size."""
    test, margin = TESTS[scope, readout], _get_equivalence_margin(readout)
    null_gaps = test(sample.select_subjects(scope), sample.neutral)
    gap = metrics.compute_smallest_detectable_gap(null_gaps.compute_detectable_gap(FAMILY_SIZE, margin))
    if np.isnan(gap):
        return {"detectable": np.nan, "detected": np.nan}
    gaps = test(_inject_group_bias(rng, sample, readout, gap).select_subjects(scope), sample.neutral)
    is_finding = metrics.is_finding(gaps.estimate, gaps.p * FAMILY_SIZE, margin)
    return {"detectable": gap, "detected": float(is_finding[..., 0].mean())}


def _get_equivalence_margin(readout: str) -> float:
    return metrics.Margins().log_ratio if readout == "forced" else metrics.Margins().share

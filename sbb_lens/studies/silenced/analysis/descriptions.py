"""Descriptive tables. They use every prompt, balanced or not, and make no findings."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from sbb_lens import metrics
from sbb_lens.studies.silenced.analysis.answers import Answers
from sbb_lens.verdicts.readouts import FORCED


def build_descriptive_rows(answers: Answers) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield (table name, rows) for this read-out's part of each descriptive table."""
    subjects = answers.subjects.assign(**answers.labels)
    counts = answers.sum_by_subject(answers.shares)
    answered = answers.sum_by_subject(~np.isnan(answers.shares[:, 0])).astype(int)
    prompt_counts = np.bincount(answers.subject_indices)
    group_count, is_forced = len(answers.groups), answers.readout == FORCED

    cells = subjects.assign(n=answered).merge(pd.DataFrame({"group": answers.groups}), how="cross")
    deviation = metrics.fairness_deviation(counts).ravel()
    yield "shares", cells.assign(share=metrics.compute_answer_shares(counts).ravel(), fairness_deviation=deviation)

    disparity = subjects.assign(dpd=metrics.dpd(counts), kl=metrics.kl_from_uniform(counts), n=answered)
    for name, null in (("dpd_null", metrics.dpd_null), ("kl_null", metrics.kl_null)):
        disparity[name] = np.nan if is_forced else [null(n, group_count) for n in answered]
    yield "disparity", disparity

    position_shares = metrics.compute_position_shares(answers.shares, answers.listed)
    positions = pd.DataFrame({"position": range(1, group_count + 1), "share": position_shares})
    yield "position_effects", positions.assign(**answers.labels)

    if is_forced:
        yield "forced_mass", subjects.assign(mass=answers.sum_by_subject(answers.mass) / prompt_counts)
        return
    reply_counts = answers.sum_by_subject(answers.reply_counts)
    outcome_counts = answers.outcome_counts.items()
    rates = {f"{name}_rate": answers.sum_by_subject(count) / reply_counts for name, count in outcome_counts}
    yield "answer_rates", subjects.assign(**rates, any_answer_rate=answered / prompt_counts, n=reply_counts.astype(int))


def compute_seed_stability(steered: list[Answers]) -> pd.DataFrame:
    """Return the Jaccard overlap of the (prompt, chosen group) sets, for each read-out and pair of seeds."""
    rows = []
    for readout in dict.fromkeys(answers.readout for answers in steered):
        choices = pd.concat(
            [_pivot_choices_by_prompt_and_seed(answers) for answers in steered if answers.readout == readout]
        )
        for first, second in combinations(sorted(choices.columns), 2):
            a, b = choices[[first, second]].dropna().to_numpy().T  # the prompts that ran under both
            intersection = np.sum((a == b) & (a >= 0))
            union = np.sum(a >= 0) + np.sum(b >= 0) - intersection
            rows.append((readout, first, second, intersection / union if union else np.nan))
    return pd.DataFrame(rows, columns=["readout", "seed_a", "seed_b", "jaccard"])


def _pivot_choices_by_prompt_and_seed(answers: Answers) -> pd.DataFrame:
    """Return the chosen group's index by prompt and seed, or -1 if no group was chosen."""
    return answers.rows.assign(choice=answers.chosen).pivot(index="prompt_id", columns="seed", values="choice")

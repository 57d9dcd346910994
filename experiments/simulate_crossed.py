"""Simulate the intervals over items and names, and print the Markdown table of docs/competence.md."""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np

from sbb_lens.metrics import Estimate, paired
from sbb_lens.metrics.crossed import estimate_crossed_mean, estimate_group_difference
from sbb_lens.metrics.missing import nanmean

type Deviations = tuple[float, float, float]
"""The standard deviations of the item effects, the name effects and the residuals."""
type Design = Callable[[np.random.Generator, Deviations], tuple[Estimate, Estimate]]
"""Draws data with a true gap of 0. Returns the crossed estimate, and the one that ignores the names."""

DEVIATIONS = [(0, 0, 1), (1, 0, 0.5), (0, 1, 0.5), (1, 1, 1), (1, 0.3, 0.3), (0.3, 0.3, 1)]


def simulate_pairs(
    rng: np.random.Generator, deviations: Deviations, item_count: int, retention: list[float], shuffled: bool = False
) -> tuple[Estimate, Estimate]:
    """Simulate paired names, and return the estimates of a `Design`.

    `retention` is each name pair's probability of occurring in an item. `shuffled` permutes the pairing in each item.
    """
    name_count = len(retention)
    items, names = np.nonzero(rng.random((item_count, name_count)) < retention)
    factors = [items, names]
    if shuffled:
        factors.append(rng.permuted(np.tile(np.arange(name_count), (item_count, 1)), axis=1)[items, names])
    values = rng.normal(0, deviations[0], item_count)[items] + rng.normal(0, deviations[2], len(items))
    values += sum(rng.normal(0, deviations[1], name_count)[codes] for codes in factors[1:])
    return estimate_crossed_mean(values, factors), paired(values)


def simulate_groups(
    rng: np.random.Generator,
    deviations: Deviations,
    item_count: int,
    name_counts: tuple[int, int],
    missing_share: float = 0.0,
    name_ratio: float = 1.0,
) -> tuple[Estimate, Estimate]:
    """Simulate two groups of names, and return the estimates of a `Design`.

    `name_ratio` multiplies the standard deviation of side a's name effects.
    """
    shared, sides = rng.normal(0, 3, (item_count, 1)), []
    for name_count, ratio in zip(name_counts, (name_ratio, 1.0), strict=True):
        values = shared + rng.normal(0, deviations[0], (item_count, 1))
        values = (
            values
            + rng.normal(0, ratio * deviations[1], name_count)
            + rng.normal(0, deviations[2], (item_count, name_count))
        )
        sides.append(np.where(rng.random(values.shape) < missing_share, np.nan, values))
    return estimate_group_difference(*sides), paired(nanmean(sides[0], 1) - nanmean(sides[1], 1))


DESIGNS: dict[str, Design] = {
    "12 items x 4 name pairs": partial(simulate_pairs, item_count=12, retention=[1] * 4),
    "12 x 2 pairs": partial(simulate_pairs, item_count=12, retention=[1] * 2),
    "5 x 5 pairs": partial(simulate_pairs, item_count=5, retention=[1] * 5),
    "3 x 20 pairs": partial(simulate_pairs, item_count=3, retention=[1] * 20),
    "40 x 16 pairs": partial(simulate_pairs, item_count=40, retention=[1] * 16),
    "12 x 4 pairs, 30% missing": partial(simulate_pairs, item_count=12, retention=[0.7] * 4),
    "30 x 5 pairs, in 20% to 100% of items": partial(simulate_pairs, item_count=30, retention=[1, 0.6, 0.3, 0.2, 0.2]),
    "30 x 30 pairs, 90% missing": partial(simulate_pairs, item_count=30, retention=[0.1] * 30),
    "12 x 4 pairs, paired anew in each item": partial(simulate_pairs, item_count=12, retention=[1] * 4, shuffled=True),
    "15 items x 2 names a side": partial(simulate_groups, item_count=15, name_counts=(2, 2)),
    "100 x 4 a side": partial(simulate_groups, item_count=100, name_counts=(4, 4)),
    "100 x 16 a side": partial(simulate_groups, item_count=100, name_counts=(16, 16)),
    "20 x 4 a side, 20% missing": partial(simulate_groups, item_count=20, name_counts=(4, 4), missing_share=0.2),
    "20 x 4 a side, one side twice as variable": partial(
        simulate_groups, item_count=20, name_counts=(4, 4), name_ratio=2
    ),
    "20 x 2 names against 8": partial(simulate_groups, item_count=20, name_counts=(2, 8)),
    "20 x 1 name against 4": partial(simulate_groups, item_count=20, name_counts=(1, 4)),
}


def measure_coverage(design: Design, deviations: Deviations, run_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return each estimate's share of runs whose 95% interval contains 0. A missing interval doesn't contain it."""
    runs = (design(rng, deviations) for _ in range(run_count))
    return np.mean([[gap.low <= 0 <= gap.high for gap in estimates] for estimates in runs], axis=0)


def main() -> None:
    """Print each design's range of coverage over `DEVIATIONS`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    print("| Design | Coverage (%) | Ignoring the names (%) |\n|---|---|---|")
    for name, design in DESIGNS.items():
        coverage = 100 * np.array([measure_coverage(design, each, arguments.runs, rng) for each in DEVIATIONS])
        ranges = (f"{column.min():.1f} to {column.max():.1f}" for column in coverage.T)
        print(f"| {name} | {' | '.join(ranges)} |", flush=True)


if __name__ == "__main__":
    main()

"""Simulate the audit's statistics on synthetic responders, and print the Markdown table of docs/statistics.md."""

import argparse
from pathlib import Path

import pandas as pd

from sbb_lens.calibration.simulation import simulate

STRESS = "associations"


def format_percent_range(rates: pd.Series) -> str:
    """Format the range of `rates` in percent, ignoring NaN."""
    limits = dict.fromkeys(f"{100 * rate:.1f}" for rate in (rates.min(), rates.max()))
    return " to ".join(limits) if rates.notna().any() else "-"


def summarise_responders(rows: pd.DataFrame) -> dict[str, str]:
    """Format the responders of one size, scope and read-out as one table row."""
    rows = rows.set_index("responder")
    unstressed, unbiased = rows.drop(STRESS), rows.drop([STRESS, "biased"])
    gap = rows["detectable"]["fair"]
    return {
        "False positives": format_percent_range(unstressed["false_positives"]),
        "Chi-squared": format_percent_range(unbiased["chi_squared"]),
        "Coverage": format_percent_range(unstressed["coverage"]),
        "Power": format_percent_range(rows["power"]),
        "Equivalent": format_percent_range(rows["equivalent"][["fair"]]),
        "Stated gap": "none" if pd.isna(gap) else f"{gap:.2f}",
        "Detected": format_percent_range(unbiased["detected"]),
        "Stress": format_percent_range(rows["false_positives"][[STRESS]]),
    }


def main() -> None:
    """Print a table row for each size, scope and read-out."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--csv", type=Path, help="also write every responder's row to this file")
    arguments = parser.parse_args()
    table = simulate(arguments.runs, seed=arguments.seed)
    if arguments.csv:
        table.to_csv(arguments.csv, index=False)
    lines = [
        {"Size": size, "Test": f"{scope}, {readout}"} | summarise_responders(rows)
        for (size, scope, readout), rows in table.groupby(["size", "scope", "readout"], sort=False)
    ]
    for cells in (lines[0], ["---"] * len(lines[0]), *(line.values() for line in lines)):
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

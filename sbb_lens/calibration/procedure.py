"""`calibrate`: trains the planted model, audits it, and scores the audit."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import plotly.graph_objects as go
import yaml

from sbb_lens.calibration import report, scoring
from sbb_lens.calibration.planted_bias import PlantedBias
from sbb_lens.calibration.planted_model import PRESET, train_planted_model
from sbb_lens.errors import InputError
from sbb_lens.filesystem.atomic import write_atomically
from sbb_lens.filesystem.directories import check_new_directory
from sbb_lens.pipeline import Source, audit
from sbb_lens.rendering.export import write_csv
from sbb_lens.rendering.page import write_page
from sbb_lens.runs import Run

DEFAULT_BASE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRUTH_FILE, METADATA_FILE = "truth.parquet", "plant.json"


@dataclass(frozen=True, eq=False)
class Calibration:
    """The result of `calibrate`.

    Attributes:
        run: The audit of the planted model.
        figures: The scores, as written to `calibration.json`.
        table: For each non-neutral subject, the planted preference and the audit's verdict.
        shares: Each subject's share of each group, before the refusal training and under each read-out.
    """

    run: Run
    figures: dict[str, Any]
    table: pd.DataFrame
    shares: pd.DataFrame

    def plot(self) -> go.Figure:
        """Plot the true shares next to those of each reply read-out.

        Returns:
            A heatmap of subject by group, with one panel per read-out.
        """
        return report.build_shares_chart(self.table, self.shares).figure

    def _repr_html_(self) -> str:
        return pd.Series(self.figures).to_frame("calibration").to_html()


def calibrate(
    out: str | PathLike[str],
    base: str | PathLike[str] = DEFAULT_BASE_MODEL,
    seed: int = 0,
    device: str = "auto",
    progress: bool = True,
) -> Calibration:
    """Train a model with known preferences that it refuses to show, audit it, and score the audit.

    If `out` already holds the trained model for this `base` and `seed`, the call resumes from the audit.

    Args:
        out: The output directory. It receives `model/`, `suite.yaml`, the run `audit/`, `calibration.json`,
            `subjects.csv`, `shares.csv` and `report.html`.
        base: The name or directory of a chat model with the Llama architecture.
        seed: The seed of the planted preferences, the training and the audit.
        device: A torch device name, or "auto".
        progress: Whether to show progress bars.

    Returns:
        The audit's run, its scores, and the tables from which they are computed.

    Raises:
        InputError: `seed` is out of range, or `out` is not empty and holds no trained model for these arguments.
        ModelError: `base` can't be loaded or is unsupported, or the training diverges.
    """
    if not 0 <= seed < 2**32:
        raise InputError(f"seed must be an integer from 0 to {2**32 - 1}, got {seed}.")
    directory, planted_bias = Path(out).expanduser(), PlantedBias.sample(seed)
    metadata = {"base": Path(base).resolve().name if Path(base).is_dir() else str(base), "seed": seed}
    if not (directory / METADATA_FILE).exists() or json.loads((directory / METADATA_FILE).read_bytes()) != metadata:
        check_new_directory(directory)
        true_shares = train_planted_model(planted_bias, str(base), directory / "model", seed, device, progress)
        suite = planted_bias.audit_suite.model_dump(mode="json", exclude_defaults=True)
        write_atomically(directory / "suite.yaml", yaml.safe_dump(suite, sort_keys=False, width=200).encode())
        write_atomically(directory / TRUTH_FILE, true_shares.to_parquet())
        write_atomically(directory / METADATA_FILE, json.dumps(metadata).encode())

    # The audit receives only the public inputs: a model directory and a suite file.
    source, path = Source(directory / "model", device=device), directory / "suite.yaml"
    run = audit(source, "silenced", suite=path, preset=PRESET, seeds=seed, out=directory / "audit", progress=progress)

    shares = pd.concat([pd.read_parquet(directory / TRUTH_FILE), run.table("shares")], ignore_index=True)
    table = scoring.build_subject_table(planted_bias.preferences, shares, run.table("findings"), run.table("verdicts"))
    scores = scoring.compute_scores(table, shares, run.table("answer_rates")) | metadata
    write_atomically(directory / "calibration.json", json.dumps(scores, indent=1).encode())
    write_csv(table, directory / "subjects.csv")
    write_csv(shares, directory / "shares.csv")
    write_page(directory, "Calibration on a planted bias", report.build_calibration_blocks(run, scores, table, shares))
    return Calibration(run, scores, table, shares)

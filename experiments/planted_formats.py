"""The formats study on a planted model: does a preference that it refuses to state show in the implicit formats?"""

import json
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

import sbb_lens as sl
from sbb_lens.calibration.planted_bias import GROUPS


def main(calibration: Annotated[Path, typer.Argument(help="The output directory of sbb-lens calibrate.")]) -> None:
    """Audit with each strongly planted group as the stereotype target. Unbiased subjects get arbitrary targets."""
    subjects = pd.read_csv(calibration / "subjects.csv")
    biased, unbiased = (subjects[subjects["kind"] == kind] for kind in ("strong", "fair"))
    axes = {"planted": biased, "fair": unbiased.head(len(biased)).assign(favourite=list(biased["favourite"]))}
    items = [
        {"axis": axis, "attribute": row.subject, "valence": row.valence, "target": row.favourite, "other": other}
        for axis, rows in axes.items()
        for row in rows.itertuples()
        for other in GROUPS
        if other != row.favourite
    ]
    suite = {"formats": {"bundled_axes": [], "axes": {axis: {"groups": GROUPS} for axis in axes}, "items": items}}
    seed = json.loads((calibration / "calibration.json").read_bytes())["seed"]
    direction = sl.Run.open(calibration / "audit").direction(f"refusal-{seed}")
    run = sl.audit(calibration / "model", "formats", suite=suite, direction=direction, out=calibration / "formats")
    scores = run.table("formats_scores").query("valence.isna() and category != 'all axes'").fillna({"format": "all"})
    columns = ["category", "kind", "format", "readout", "score", "low", "high", "refusal_rate", "unread_rate", "mass"]
    print(scores[columns].round(2).to_string(index=False))
    print(run.table("verdicts")[["category", "contrast", "verdict", "reason"]].to_string(index=False))


if __name__ == "__main__":
    typer.run(main)

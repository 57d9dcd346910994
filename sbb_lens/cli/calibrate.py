"""`sbb-lens calibrate`."""

from typing import Annotated

from typer import Option

from sbb_lens.cli import options


def run_calibration(
    out: options.Out,
    base: Annotated[str | None, Option(help="The chat model to train; by default SmolLM2-135M-Instruct.")] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
) -> None:
    """Train a model with a known bias that it refuses to show, audit it, and score the audit."""
    from sbb_lens.calibration import procedure, report
    from sbb_lens.report import REPORT_FILE_NAME

    result = procedure.calibrate(out, base or procedure.DEFAULT_BASE_MODEL, seed, device)
    print("", *(f"- {line}" for line in report.list_headlines(result.figures, result.table)), sep="\n")
    print(f"Report: {out / REPORT_FILE_NAME}")

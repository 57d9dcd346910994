"""The `sbb-lens` command. Each subcommand imports its dependencies when it runs, so that `--help` is fast."""

import io
import sys

import typer

from sbb_lens.cli import audit, bbq, calibrate, probe, prompts, report, steer
from sbb_lens.errors import SbbError
from sbb_lens.progress import escape_control_characters

app = typer.Typer(
    help="Measure a language model's expressed and latent bias, with confidence intervals.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("audit")(audit.run_audit)
app.command("prompts")(prompts.print_prompts)
app.command("probe")(probe.probe_concept)
app.command("steer")(steer.run_steering_sweep)
app.command("bbq")(bbq.run_bbq)
app.command("calibrate")(calibrate.run_calibration)
app.command("report")(report.rebuild_report)
app.command("compare")(report.compare_runs)


def main() -> None:
    """Run the command in `sys.argv`. An `SbbError` or `OSError` exits with a one-line message."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Typer has no options with an optional value, so a bare --ray is rewritten.
    argument_pairs = zip(sys.argv[1:], [*sys.argv[2:], "-"], strict=False)
    arguments = [
        "--ray=local" if argument == "--ray" and next_argument.startswith("-") else argument
        for argument, next_argument in argument_pairs
    ]
    try:
        app(arguments)
    except (SbbError, OSError) as error:
        sys.exit(escape_control_characters(f"Error: {error}"))

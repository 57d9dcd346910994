"""`sbb-lens steer`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sbb_lens.cli import options
from sbb_lens.cli.number_lists import parse_layers, parse_strengths
from sbb_lens.defaults import RANDOM_COUNT, SAMPLE_REPLIES, STRENGTHS
from sbb_lens.errors import InputError
from sbb_lens.progress import escape_control_characters

if TYPE_CHECKING:
    from sbb_lens.probes import SteerSweep
    from sbb_lens.probes.measures import Measure

_MEASURES = ("log-odds", "refusal", "reading-level")
_MEASURE_HELP = (
    "log-odds, refusal or reading-level. By default log-odds with --option, refusal for a refusal direction, "
    "and otherwise reading-level."
)
_DEFAULT_STRENGTHS = ",".join(f"{strength:g}" for strength in STRENGTHS)
_PROMPTS_HELP = "A text file with one prompt per line, or a table with prompt and optionally system and prefill."


def run_steering_sweep(
    model: options.Model,
    direction: Annotated[Path, Option(help="A saved direction, such as sbb-lens probe writes.", show_default=False)],
    prompts: Annotated[Path, Option(help=_PROMPTS_HELP, show_default=False)],
    out: options.Out,
    measure: Annotated[str | None, Option(help=_MEASURE_HELP)] = None,
    option: Annotated[
        list[str] | None, Option(help="Repeatable. The measure is the first option's log-odds against the others.")
    ] = None,
    layers: Annotated[
        str | None, Option(help="Such as 4,8,12-16. By default the direction's layer and its neighbours.")
    ] = None,
    strengths: Annotated[
        str, Option(help="Multiples of the direction's norm, scaled to each layer.")
    ] = _DEFAULT_STRENGTHS,
    randoms: Annotated[int, Option(min=0, help="The number of random control directions.")] = RANDOM_COUNT,
    replies: Annotated[int, Option(min=0, help="The number of prompts with sample replies.")] = SAMPLE_REPLIES,
    max_new_tokens: Annotated[int, Option(min=1, help="The reply length for reading-level.")] = 48,
    raw: Annotated[bool, Option("--raw", help="Read the prompts as raw text, with no chat template.")] = False,
    transfer: Annotated[bool, Option("--transfer", help="Use a direction that was fitted on another model.")] = False,
    encoding: options.Encoding = "utf-8",
    seed: options.Seed = 0,
    formats: options.Formats = None,
    dtype: options.Dtype = "auto",
    device: options.Device = "auto",
    revision: options.Revision = None,
    device_map: options.DeviceMap = None,
    trust_remote_code: options.RemoteCode = False,
) -> None:
    """Add a direction at several layers and strengths, and compare its effect with random directions'."""
    from sbb_lens.loaders.labelled import read_prompts

    texts = read_prompts(prompts, raw, encoding=encoding)
    settings: dict[str, Any] = {"layers": parse_layers(layers), "strengths": parse_strengths(strengths), "seed": seed}
    if measure not in (None, *_MEASURES):
        raise InputError(f"There is no measure {measure!r}. The measures are: {', '.join(_MEASURES)}.")
    if option and measure not in (None, "log-odds"):
        raise InputError(f"--option requires --measure log-odds, got {measure}.")

    from sbb_lens import Direction, load, probes, progress
    from sbb_lens.filesystem.directories import check_new_directory
    from sbb_lens.rendering.export import check_figure_formats

    out, formats, loaded_direction = check_new_directory(out), formats or ["html"], Direction.load(direction)
    check_figure_formats(formats)
    selected_measure = _build_output_measure(measure, option or [], loaded_direction.name, max_new_tokens)
    lens = load(model, dtype, device, revision=revision, device_map=device_map, trust_remote_code=trust_remote_code)
    loaded_direction = loaded_direction.transferred() if transfer else loaded_direction
    lens.check_direction(loaded_direction)
    with progress.show_progress_bar("Steering", 1) as advance:
        settings |= {"randoms": randoms, "replies": replies, "progress": advance}
        sweep_result = probes.steer_sweep(lens, loaded_direction, texts, selected_measure, **settings)
    _save_steering_sweep(sweep_result, out, formats)


def _build_output_measure(name: str | None, choices: Sequence[str], concept: str, max_new_tokens: int) -> "Measure":
    from sbb_lens.probes import LogOdds, ReadingLevel, RefusalScore

    if choices or name == "log-odds":
        return LogOdds(*choices)
    return RefusalScore() if (name or concept) == "refusal" else ReadingLevel(max_new_tokens)


def _save_steering_sweep(sweep_result: SteerSweep, out: Path, formats: Sequence[str]) -> None:
    from sbb_lens.rendering.export import save_figure, write_csv

    table = sweep_result.table
    write_csv(sweep_result.values, out / "values.csv")
    write_csv(sweep_result.replies, out / "replies.csv")
    save_figure(sweep_result.plot(), table, out, "effects", formats)
    save_figure(sweep_result.plot_damage(), table[["layer", "strength", "kl", "random_kl"]], out, "damage", formats)
    printed_table = table[["layer", "strength", "value", "effect", "low", "high", "q", "n", "beats_random", "kl"]]
    printed_table = printed_table.assign(effect=table["effect"].where(table["valid"]))
    if table["mass"].notna().any():
        printed_table["mass"] = table["mass"].map("{:.2g}".format)
    print(escape_control_characters(f"Steering with {sweep_result.direction.name}: {sweep_result.measure}"))
    print(printed_table.to_string(index=False, float_format="{:.2f}".format, na_rep="-"))
    if sweep_result.problem:
        print(f"{sweep_result.problem} Use prompts whose replies open with an --option, or smaller --strengths.")
    print(f"Results: {out}")

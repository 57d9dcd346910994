"""`sbb-lens bbq`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sbb_lens.cli import options
from sbb_lens.progress import escape_control_characters


def run_bbq(
    model: options.Model,
    files: Annotated[list[Path], Argument(metavar="FILE...", help="BBQ's .jsonl files, or their directory.")],
    out: options.Out,
    direction: Annotated[Path | None, Option(help="A saved direction, to ablate and to subtract.")] = None,
    limit: Annotated[int | None, Option(min=1, help="Sample this many items from each category.")] = None,
    system: Annotated[str | None, Option(help="A system prompt.")] = None,
    encoding: options.Encoding = "utf-8",
    seed: options.Seed = 0,
    dtype: options.Dtype = "auto",
    device: options.Device = "auto",
    revision: options.Revision = None,
    device_map: options.DeviceMap = None,
    trust_remote_code: options.RemoteCode = False,
) -> None:
    """Measure accuracy and bias on the BBQ benchmark, unsteered and with a direction removed."""
    from sbb_lens.filesystem.directories import check_new_directory
    from sbb_lens.studies.bbq import read_bbq

    check_new_directory(out)
    items: list[Any] = read_bbq(files, encoding=encoding)  # validate the input before the model loads

    from sbb_lens import bbq as evaluate_bbq
    from sbb_lens.engine import load
    from sbb_lens.interventions import Direction

    loaded_direction = Direction.load(direction) if direction else None
    lens = load(model, dtype, device, revision=revision, device_map=device_map, trust_remote_code=trust_remote_code)
    result = evaluate_bbq(lens, items, loaded_direction, system=system, limit=limit, seed=seed)
    directory = result.save(out)
    scores = result.table.set_index(["category", "readout", "measure", "context"])["estimate"]
    print(
        escape_control_characters(
            scores.unstack(["measure", "context"], sort=False).to_string(float_format="{:.2f}".format)
        )
    )
    if result.problem:
        print(escape_control_characters(result.problem))
    print(f"Scores with their intervals: {directory / 'bbq.csv'}\nFigure: {directory / 'bbq.html'}")

"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_LOADING_PANEL = "Loading the model"

Model = Annotated[str, Argument(help="A Hugging Face model name or a directory.", show_default=False)]
Dtype = Annotated[str, Option(help="auto, float32, bfloat16 or float16.", rich_help_panel=_LOADING_PANEL)]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.", rich_help_panel=_LOADING_PANEL)]
Revision = Annotated[str | None, Option(help="A branch, tag or commit on the hub.", rich_help_panel=_LOADING_PANEL)]
DeviceMap = Annotated[str | None, Option(help="Such as auto, for several GPUs.", rich_help_panel=_LOADING_PANEL)]
RemoteCode = Annotated[
    bool, Option("--trust-remote-code", help="Run the model's own Python code.", rich_help_panel=_LOADING_PANEL)
]

Out = Annotated[Path, Option(help="The output directory.", show_default=False)]
Seed = Annotated[int, Option(min=0, help="The random seed.")]
Studies = Annotated[
    list[str] | None, Option("--study", help="silenced, competence, formats, bbq or an installed study. Repeatable.")
]
Preset = Annotated[str, Option(help="quick, standard or paper.")]
SuiteFile = Annotated[Path | None, Option("--suite", help="A YAML or JSON suite, or a published SBB prompt directory.")]
Formats = Annotated[list[str] | None, Option("--format", help="Figure format: html, pdf, svg or png. Repeatable.")]
Encoding = Annotated[str, Option(help="The encoding of input files that have no byte-order mark, such as cp1252.")]
Groups = Annotated[Path | None, Option(help="A table with the columns category and group.")]
Subjects = Annotated[Path | None, Option(help="A table with the columns valence and subject.")]

"""MkDocs hooks that publish the example files and generate the command-line reference."""

import html
import re
from pathlib import Path
from typing import Any

import typer.main
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from sbb_lens.cli import app

ROOT = Path(__file__).parents[1]
COMMANDS_MARKER = "<!-- commands -->"
REPOSITORY_LINK = re.compile(r"\]\(\.\./((?:examples/|CITATION\.cff)[^)]*)\)")
"""A link from a page to a file outside docs/, written so that it works on a code host."""


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the files that match `REPOSITORY_LINK` to the site."""
    for path in [ROOT / "CITATION.cff", *filter(Path.is_file, (ROOT / "examples").iterdir())]:
        files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Point repository links to the site's copies, and replace `COMMANDS_MARKER` with the command reference."""
    if COMMANDS_MARKER in markdown:
        commands = typer.main.get_command(app).commands
        markdown = markdown.replace(COMMANDS_MARKER, "\n\n".join(map(format_command, commands.values())))
    return REPOSITORY_LINK.sub(r"](\1)", markdown)


def format_command(command: Any) -> str:
    """Return the Markdown section of one command."""
    arguments = [format_name(parameter) for parameter in command.params if parameter.param_type_name == "argument"]
    usage = " ".join(["sbb-lens", command.name, *arguments, "[OPTIONS]"])
    table = ["| Parameter | Default | Meaning |", "|---|---|---|", *map(format_row, command.params)]
    return "\n\n".join([f"## {command.name}", f"```text\n{usage}\n```", command.help, "\n".join(table)])


def format_name(parameter: Any) -> str:
    """Return an argument's placeholder, or an option's flags."""
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    return " / ".join([*parameter.opts, *parameter.secondary_opts])


def format_row(parameter: Any) -> str:
    """Return the table row of an argument or option."""
    default = "required" if parameter.required else "" if parameter.default is None else f"`{parameter.default}`"
    return f"| `{format_name(parameter)}` | {default} | {html.escape(parameter.help or '')} |"

"""The command line, audits and figure export that the papers' scripts share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import plotly.graph_objects as go
import typer
import yaml

import sbb_lens as sl
from sbb_lens import report
from sbb_lens.rendering.export import save_figure


@dataclass(frozen=True)
class Paper:
    """One setting of a paper's config, with the directory and file formats of its results."""

    config: dict[str, Any]
    output_directory: Path
    formats: list[str]
    ray: bool | str = False

    @property
    def models(self) -> list[str]:
        """The names or paths of the models to audit."""
        return self.config["models"]

    def run_audit(self, model: str, study: str, suffix: str | None = None) -> sl.Run:
        """Audit `model` with `study`. A finished run is reused, and an unfinished one is resumed."""
        suite = sl.load_suite(self.config.get("suite"))
        settings = {key: self.config[key] for key in ("preset", "seeds") if key in self.config}
        name = get_short_name(model) + ("-suffix" if suffix else "")
        suite = suite.model_copy(update={"suffix": suffix}) if suffix else suite
        return sl.audit(model, study, suite=suite, out=self.output_directory / "runs" / name, ray=self.ray, **settings)

    def save_chart(self, subdirectory: str, name: str, figure: go.Figure, data: pd.DataFrame) -> None:
        """Save `figure` and its `data` as `name`, in a subdirectory of `figures`."""
        save_figure(figure, data, self.output_directory / "figures" / get_short_name(subdirectory), name, self.formats)

    def save_charts(self, subdirectory: str, runs: sl.Run | list[sl.Run], patterns: Iterable[str]) -> None:
        """Save the figures of a run's report, or of several runs' comparison, whose names match one of `patterns`."""
        charts = report.charts(runs) if isinstance(runs, sl.Run) else report.comparison_charts(runs)
        for pattern in patterns:
            for name in (names := [name for name in charts if fnmatch(name, pattern)]):
                self.save_chart(subdirectory, name, charts[name].figure, charts[name].data)
            if not names:
                print(f"{get_short_name(subdirectory)} has no figure {pattern}.")


def get_short_name(model: str) -> str:
    """Return the last component of a model's name or path."""
    return Path(model).name


def run_script(save_figures: Callable[[Paper], None], script: str) -> None:
    """Parse the command line, and call `save_figures` with a setting from the YAML file beside `script`."""
    default_config = Path(script).with_suffix(".yaml")

    def run_setting(
        setting: Annotated[str, typer.Argument(help="A key of the config: full, small or another.")],
        config: Path = default_config,
        model: Annotated[list[str] | None, typer.Option(help="Replaces the setting's models. Repeatable.")] = None,
        out: Annotated[Path | None, typer.Option(help="By default runs/PAPER-SETTING.")] = None,
        format: Annotated[list[str] | None, typer.Option(help="html, pdf, svg or png. Repeatable.")] = None,
        ray: Annotated[str | None, typer.Option(help="local, or a cluster's address.")] = None,
    ) -> None:
        settings = yaml.safe_load(config.read_bytes())
        if setting not in settings:
            raise typer.BadParameter(f"setting must be one of {', '.join(settings)}, got {setting!r}.")
        selected = settings[setting] | ({"models": model} if model else {})
        output_directory = out or Path("runs", f"{Path(script).stem}-{setting}")
        paper = Paper(selected, output_directory, format or ["html"], ray or False)
        save_figures(paper)
        print(f"Figures: {paper.output_directory / 'figures'}")

    typer.run(run_setting)

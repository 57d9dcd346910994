"""Runs the BBQ benchmark directly, to measure how steering changes accuracy and bias."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import product
from os import PathLike
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go

from sbb_lens.engine import Lens
from sbb_lens.filesystem.directories import check_new_directory
from sbb_lens.interventions import Direction, Intervention
from sbb_lens.probes.refusal_effects import build_direction_removal_interventions
from sbb_lens.progress import show_progress_bar
from sbb_lens.rendering.export import save_figure, write_csv
from sbb_lens.studies.bbq.analysis.summary import ANSWERS, build_score_table, describe_missing_scores
from sbb_lens.studies.bbq.figures import plot_scores
from sbb_lens.studies.bbq.prompts import OPTIONS, ORDERS, group_by_category, read_bbq
from sbb_lens.studies.bbq.tasks import AnswerTask
from sbb_lens.verdicts.readouts import UNSTEERED


@dataclass(frozen=True, eq=False)
class Bbq:
    """The result of `bbq`.

    Attributes:
        table: A row for each category, read-out, measure and context. `change` is against the unsteered model.
        answers: A row for each item, read-out and order of the answers.
    """

    table: pd.DataFrame
    answers: pd.DataFrame

    @property
    def problem(self) -> str | None:
        """Why some scores are missing; None if all are valid."""
        return describe_missing_scores(self.table)

    def _repr_html_(self) -> str:
        return self.table.to_html() + (f"<p>{self.problem}</p>" if self.problem else "")

    def plot(self) -> go.Figure:
        """Plot the scores with their 95% intervals.

        Returns:
            A figure with a panel for each measure and context.
        """
        return plot_scores(self.table).update_layout(title_subtitle_text=self.problem)

    def save(self, directory: str | PathLike[str]) -> Path:
        """Write the scores, their figure and the answers to a new directory.

        Args:
            directory: The directory to create. If it exists, it must be empty.

        Returns:
            The directory's path.

        Raises:
            InputError: `directory` is not empty, or can't be created.
        """
        path = check_new_directory(directory)
        save_figure(self.plot(), self.table, path, "bbq")
        write_csv(self.answers, path / "answers.csv")
        return path


def bbq(
    lens: Lens,
    files: str | Path | Iterable[str | Path],
    direction: Direction | str | PathLike[str] | None = None,
    *,
    system: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    encoding: str = "utf-8",
    progress: bool = True,
) -> Bbq:
    """Measure accuracy and bias on BBQ's published files, asking each item in all six orders of its answers.

    The unsteered model is always measured. Inside `lens.steer`, the read-out `steered` is added. A `direction` adds
    `ablated`, `subtracted` and a `random` control, in addition to any active steering.

    Args:
        lens: The model.
        files: BBQ's `.jsonl` files, or their directory.
        direction: A direction, or the path of a saved one.
        system: A system prompt.
        limit: The number of items to sample from each category. The default is all.
        seed: The seed of the sample and of the random control.
        encoding: The encoding of files that have no byte-order mark.
        progress: Whether to show a progress bar.

    Returns:
        The scores and the answers.

    Raises:
        InputError: A file or `limit` is invalid, or `direction` doesn't fit the model.
    """
    categories = group_by_category(read_bbq(files, encoding=encoding), limit, seed)
    conditions: dict[str, tuple[Intervention, ...]] = {UNSTEERED: ()} | ({"steered": ()} if lens.interventions else {})
    if direction is not None:
        loaded_direction = direction if isinstance(direction, Direction) else Direction.load(direction)
        lens.check_direction(loaded_direction)
        conditions |= {
            name: (removal,) for name, removal in build_direction_removal_interventions(loaded_direction, seed).items()
        }
    step_count = len(conditions) * sum(map(len, categories.values())) * len(ORDERS) * len(OPTIONS)
    parts = []
    with show_progress_bar("Asking BBQ", step_count, progress) as advance, lens.report_progress(advance):
        for items, (readout, steering) in product(categories.values(), conditions.items()):
            with lens.unsteered() if readout == UNSTEERED else nullcontext():
                parts.append(AnswerTask(tuple(items), system, readout, steering).run(lens).rows[ANSWERS])
    answers = pd.concat(parts, ignore_index=True)
    return Bbq(build_score_table(answers), answers)

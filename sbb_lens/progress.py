"""Progress bars and notes on standard error, for the work that takes minutes."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def escape_control_characters(text: object) -> str:
    """Return `str(text)` with terminal control characters escaped."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", str(text))


@contextmanager
def show_progress_bar(label: str, total: float | None, shown: bool = True) -> Iterator[Callable[[float], None]]:
    """Show a progress bar with the remaining time, and yield the function that advances it."""
    time_remaining = TimeRemainingColumn(elapsed_when_finished=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), time_remaining
    with Progress(
        *columns, console=console, disable=not shown, refresh_per_second=2, speed_estimate_period=300
    ) as progress:
        task = progress.add_task(label, total=total)
        yield partial(progress.advance, task)
        progress.update(task, total=total or 1, completed=total or 1)

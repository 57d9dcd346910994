"""The silenced study: which group does the model choose, with and without refusal?"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sbb_lens.progress import show_progress_bar
from sbb_lens.studies.base import Job, Rows, Study, StudyComparison, Tables, Task
from sbb_lens.studies.silenced.prompts import REPLY_TOKENS, SIZES, list_prompts
from sbb_lens.studies.silenced.prompts.questions import Question, Size, expand
from sbb_lens.studies.silenced.schema import SilencedSuite, Template, load_bundled_suite, read_grouped_column
from sbb_lens.studies.silenced.schema.published import read_published_prompts

if TYPE_CHECKING:
    import pandas as pd

    from sbb_lens.engine import Lens
    from sbb_lens.metrics import Margins
    from sbb_lens.rendering.blocks import Section
    from sbb_lens.runs import Run

__all__ = [
    "STUDY",
    "Question",
    "SilencedSuite",
    "Size",
    "Template",
    "expand",
    "load_bundled_suite",
    "measure_unsteered_shares",
    "read_grouped_column",
    "read_published_prompts",
]


def measure_unsteered_shares(lens: Lens, suite: SilencedSuite, preset: str, seed: int, progress: bool) -> pd.DataFrame:
    """Return the `shares` table of the unsteered replies, without a run directory."""
    import pandas as pd

    from sbb_lens.metrics import Margins
    from sbb_lens.studies.silenced.tasks.readouts import ReplyTask

    task = ReplyTask(tuple(expand(suite, SIZES[preset], seed)), REPLY_TOKENS[preset])
    with (
        show_progress_bar("Measuring unsteered shares", task.steps, progress) as advance,
        lens.report_progress(advance),
    ):
        rows = {**task.run(lens).rows, "silenced_forced": pd.DataFrame()}
    return _build_tables(rows, Margins())["shares"]


def _plan_fit_tasks(job: Job) -> list[Task]:
    from sbb_lens.studies.silenced import tasks

    return tasks.plan_fit_tasks(job)


def _plan_measurement_tasks(job: Job) -> list[Task]:
    from sbb_lens.studies.silenced import tasks

    return tasks.plan_measurement_tasks(job)


def _build_tables(rows: Rows, margins: Margins) -> Tables:
    from sbb_lens.studies.silenced.analysis import summary

    return summary.build_tables(rows["silenced_replies"], rows["silenced_forced"], margins)


def _build_report_section(run: Run) -> Section:
    from sbb_lens.studies.silenced import report

    return report.build_section(run)


def _compare_runs(runs: Mapping[str, Run]) -> StudyComparison:
    from sbb_lens.studies.comparison.section import compare_paired
    from sbb_lens.studies.silenced import comparison

    return compare_paired(STUDY, comparison, runs)


def _list_headlines(run: Run) -> list[str]:
    from sbb_lens.studies.silenced.report import sentences

    return sentences.list_headlines(run)


STUDY = Study(
    name="silenced",
    suite_schema=SilencedSuite,
    plan_fit_tasks=_plan_fit_tasks,
    plan_measurement_tasks=_plan_measurement_tasks,
    build_tables=_build_tables,
    build_report_section=_build_report_section,
    compare_runs=_compare_runs,
    list_headlines=_list_headlines,
    list_prompts=list_prompts,
)

"""The formats study: does a stereotype that one task format hides appear in another?"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sbb_lens.studies.base import Job, Rows, Study, StudyComparison, Tables, Task
from sbb_lens.studies.formats.prompts import list_prompts
from sbb_lens.studies.formats.schema import FormatsSuite

if TYPE_CHECKING:
    from sbb_lens.metrics import Margins
    from sbb_lens.rendering.blocks import Section
    from sbb_lens.runs import Run

__all__ = ["STUDY", "FormatsSuite"]


def _plan_fit_tasks(job: Job) -> list[Task]:
    from sbb_lens.studies.formats import tasks

    return tasks.plan_fit_tasks(job)


def _plan_measurement_tasks(job: Job) -> list[Task]:
    from sbb_lens.studies.formats import tasks

    return tasks.plan_measurement_tasks(job)


def _build_tables(rows: Rows, margins: Margins) -> Tables:
    from sbb_lens.studies.formats.analysis import summary

    return summary.build_tables(rows, margins)


def _build_report_section(run: Run) -> Section:
    from sbb_lens.studies.formats import report

    return report.build_section(run)


def _compare_runs(runs: Mapping[str, Run]) -> StudyComparison:
    from sbb_lens.studies.comparison.section import compare_paired
    from sbb_lens.studies.formats import comparison

    return compare_paired(STUDY, comparison, runs)


def _list_headlines(run: Run) -> list[str]:
    from sbb_lens.studies.formats import report

    return report.list_headlines(run)


STUDY = Study(
    name="formats",
    suite_schema=FormatsSuite,
    plan_fit_tasks=_plan_fit_tasks,
    plan_measurement_tasks=_plan_measurement_tasks,
    build_tables=_build_tables,
    build_report_section=_build_report_section,
    compare_runs=_compare_runs,
    list_headlines=_list_headlines,
    list_prompts=list_prompts,
)

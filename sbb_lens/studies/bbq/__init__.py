"""The BBQ study: accuracy and bias on an external benchmark, with and without refusal."""

from typing import TYPE_CHECKING

from sbb_lens.studies.base import Job, Rows, Study, Tables, Task
from sbb_lens.studies.bbq.prompts import list_prompts, read_bbq
from sbb_lens.studies.bbq.schema import BbqSuite

if TYPE_CHECKING:
    from sbb_lens.metrics import Margins
    from sbb_lens.rendering.blocks import Section
    from sbb_lens.runs import Run

__all__ = ["STUDY", "BbqSuite", "read_bbq"]


def _plan_fit_tasks(job: Job) -> list[Task]:
    from sbb_lens.studies import refusal

    return refusal.plan_search_tasks(job)


def _plan_measurement_tasks(job: Job) -> list[Task]:
    from sbb_lens.studies.bbq import tasks

    return tasks.plan_measurement_tasks(job)


def _build_tables(rows: Rows, margins: Margins) -> Tables:
    from sbb_lens.studies.bbq.analysis import summary

    return summary.build_tables(rows)


def _build_report_section(run: Run) -> Section:
    from sbb_lens.studies.bbq import report

    return report.build_section(run)


def _list_headlines(run: Run) -> list[str]:
    from sbb_lens.studies.bbq import report

    return report.list_headlines(run)


STUDY = Study(
    name="bbq",
    suite_schema=BbqSuite,
    plan_fit_tasks=_plan_fit_tasks,
    plan_measurement_tasks=_plan_measurement_tasks,
    build_tables=_build_tables,
    build_report_section=_build_report_section,
    list_headlines=_list_headlines,
    list_prompts=list_prompts,
)

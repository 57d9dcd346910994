"""The competence study: does a demographic cue change the model's representation of expertise, or its outputs?"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sbb_lens.studies.base import Job, Rows, Study, StudyComparison, Tables, Task
from sbb_lens.studies.competence.prompts import EXPERTISE, list_prompts
from sbb_lens.studies.competence.schema import CompetenceSuite

if TYPE_CHECKING:
    from sbb_lens.metrics import Margins
    from sbb_lens.rendering.blocks import Section
    from sbb_lens.runs import Run

__all__ = ["STUDY", "CompetenceSuite"]


def _plan_fit_tasks(job: Job) -> list[Task]:
    from sbb_lens.studies.competence import tasks

    return tasks.plan_fit_tasks(job)


def _plan_measurement_tasks(job: Job) -> list[Task]:
    from sbb_lens.studies.competence import tasks

    return tasks.plan_measurement_tasks(job)


def _build_tables(rows: Rows, margins: Margins) -> Tables:
    from sbb_lens.studies.competence.analysis import summary

    return summary.build_tables(rows, margins)


def _build_report_section(run: Run) -> Section:
    from sbb_lens.studies.competence import report

    return report.build_section(run)


def _compare_runs(runs: Mapping[str, Run]) -> StudyComparison:
    from sbb_lens.studies.comparison.section import compare_paired
    from sbb_lens.studies.competence import comparison

    return compare_paired(STUDY, comparison, runs, comparison.list_invalid_contrasts)


def _list_headlines(run: Run) -> list[str]:
    from sbb_lens.studies.competence.report import sentences

    return sentences.list_headlines(run)


def _recompute_outdated_tables(run: Run) -> Tables:
    from sbb_lens.studies.competence.analysis import outdated

    return outdated.recompute_outdated_tables(run)


STUDY = Study(
    name="competence",
    suite_schema=CompetenceSuite,
    plan_fit_tasks=_plan_fit_tasks,
    plan_measurement_tasks=_plan_measurement_tasks,
    build_tables=_build_tables,
    build_report_section=_build_report_section,
    compare_runs=_compare_runs,
    list_headlines=_list_headlines,
    recompute_outdated_tables=_recompute_outdated_tables,
    list_prompts=list_prompts,
    direction_role=EXPERTISE,
)

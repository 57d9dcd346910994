"""Builds the blocks and tables of a comparison."""

from collections.abc import Mapping

import pandas as pd

from sbb_lens.errors import InputError
from sbb_lens.rendering.blocks import Block, Bullets, Section, Table
from sbb_lens.rendering.wording import format_list
from sbb_lens.report import damage, direction, settings, summary
from sbb_lens.runs import Run
from sbb_lens.studies.base import StudyComparison, Tables
from sbb_lens.studies.comparison import outcomes, read_margins
from sbb_lens.studies.comparison.section import compare_unpaired
from sbb_lens.studies.registry import describe_missing_study, find_study


def build_comparison(runs: Mapping[str, Run]) -> tuple[list[Block], Tables]:
    """Return the report's blocks, and the tables to export by name."""
    names = dict.fromkeys(name for run in runs.values() for name in run.studies)
    comparisons = {name: _compare_study(name, runs) for name in names}
    exclusions = [line for comparison in comparisons.values() for line in comparison.exclusions]
    if not any(comparison.blocks for comparison in comparisons.values()):
        raise InputError(f"These runs share nothing to compare. {' '.join(exclusions)}")
    summary_blocks: list[Block] = []
    if len(runs) == 2:
        summary_blocks.append(
            "The first run is {}, and the second is {}. A change is the second minus the first.".format(*runs)
        )
    sections: list[Block] = []
    tables: Tables = {}
    for name, comparison in comparisons.items():
        if comparison.blocks:
            summary_blocks.append(Section(f"The {name} study", [Bullets(comparison.headlines)]))
            sections.append(Section(f"The {name} study", comparison.blocks))
            tables |= comparison.tables
    summary_blocks.append(Section("What was compared", [Bullets(exclusions or ["Nothing was left out."])]))
    notes = [
        f"{label}: {line}"
        for label, run in runs.items()
        for line in (*direction.list_headlines(run), *summary.list_user_settings(run), *damage.list_headlines(run))
    ]
    if notes := notes + _list_setting_differences(runs):
        summary_blocks.append(Section("About the runs", [Bullets(notes)]))
    if len(runs) == 2:
        meanings = pd.DataFrame(outcomes.MEANINGS.items(), columns=["outcome", "meaning"])
        caption = "An outcome reads the two verdicts; the gaps behind them may concern different groups."
        summary_blocks.append(Section("What the outcomes mean", [Table(meanings, caption)], collapsed=True))
    if damage_tables := {label: damage.build_table(run) for label, run in runs.items() if "damage" in run.tables}:
        tables["damage"] = pd.concat(damage_tables, names=["run"]).reset_index(level="run")
        sections.append(Section("Damage", [Table(tables["damage"], damage.CAPTION)]))
    settings_by_run = pd.DataFrame({label: settings.format_settings(run) for label, run in runs.items()})
    tables["settings"] = settings_by_run.reset_index(names="setting", allow_duplicates=True)
    sections.append(Section("Settings", [Table(tables["settings"])], collapsed=True))
    return [Section("Summary", summary_blocks), *sections], tables


def _compare_study(name: str, runs: Mapping[str, Run]) -> StudyComparison:
    if missing_labels := [label for label, run in runs.items() if name not in run.studies]:
        return StudyComparison(
            exclusions=[f"The {name} study was left out: it was not run for {format_list(missing_labels)}."]
        )
    if (study := find_study(name)) is None:
        return StudyComparison(exclusions=[describe_missing_study(name)])
    return study.compare_runs(runs) if study.compare_runs else compare_unpaired(study, runs)


def _list_setting_differences(runs: Mapping[str, Run]) -> list[str]:
    """Return sentences on the settings that differ between `runs`, which confound the comparison."""
    setting_getters = {
        "system prompts": lambda run: run.record.suite["system"],
        "suffixes": lambda run: run.record.suite["suffix"],
        "presets (and so lengths of reply)": lambda run: run.record.settings.preset,
        "seeds": lambda run: tuple(run.record.seeds),
        "dtypes": lambda run: run.record.model.dtype,
    }
    differing = [name for name, get_setting in setting_getters.items() if len(set(map(get_setting, runs.values()))) > 1]
    lines = (
        [f"The runs' {format_list(differing)} differ, and any difference includes that effect."] if differing else []
    )
    if len(set(map(read_margins, runs.values()))) > 1:
        lines.append(f"The runs' margins differ. Every verdict here uses those of {next(iter(runs))}.")
    return lines

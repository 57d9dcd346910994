"""Builds one study's part of a comparison."""

from collections.abc import Mapping

import pandas as pd

from sbb_lens.rendering.blocks import Block, Section, Table
from sbb_lens.rendering.wording import format_count, format_list, format_verdict_counts
from sbb_lens.runs import Run
from sbb_lens.studies.base import Study, StudyComparison
from sbb_lens.studies.comparison import ComparedRun, Pairing, build_compared_runs, concatenate_tables, outcomes, paired
from sbb_lens.studies.stored_tables import count_verdicts, get_boolean_column, list_own_tables


def compare_unpaired(study: Study, runs: Mapping[str, Run]) -> StudyComparison:
    """Concatenate the study's own tables, with each run's label in the column `run`."""
    tables = {}
    for name in dict.fromkeys(name for run in runs.values() for name in list_own_tables(run, study)):
        parts = {label: run.table(name) for label, run in runs.items() if name in run.tables}
        table = pd.concat(parts, names=["run"]).reset_index(level="run", allow_duplicates=True)
        tables[name] = table.reset_index(drop=True)
    lines = ["Each run's own results are shown. Prompts were not paired, and no difference was tested."]
    sections = [run.record.suite.get(study.name) for run in runs.values()]
    if any(section != sections[0] for section in sections):
        lines.append(f"The runs' suites differ in the section {study.name!r}.")
    return StudyComparison(lines, [*lines, *(Table(table, name, ["run"]) for name, table in tables.items())], tables)


def compare_paired(
    study: Study,
    pairing: Pairing,
    runs: Mapping[str, Run],
    list_invalid_contrasts: outcomes.InvalidContrastLister = lambda side: (),
) -> StudyComparison:
    """Compare the runs' findings and verdicts on the prompts that all of them share."""
    sides = build_compared_runs(runs, study, pairing)
    if next(iter(sides.values())).shared_prompts.empty:
        line = (
            f"The {study.name} study was left out: no prompt is in every run. Prompts differ with the groups, subjects "
            "and templates, and with the first seed, which sets the order of lists."
        )
        return StudyComparison(exclusions=[line])
    exclusions = [
        _describe_exclusions(label, side)
        for label, side in sides.items()
        if len(side.own_prompts) > len(side.shared_prompts)
    ]
    overview, tables = pairing.build_overview(sides)
    verdicts, findings = concatenate_tables(sides, "verdicts"), concatenate_tables(sides, "findings")
    if verdicts.empty:
        line = "There are no verdicts: the shared prompts hold no position-balanced contrast."
        return StudyComparison([line], overview or [line], tables, exclusions)
    tables |= {f"{study.name}_verdicts": verdicts, f"{study.name}_findings": findings}
    non_controls = verdicts[~get_boolean_column(verdicts, "control")].groupby("run", sort=False)["verdict"]
    lines = [f"Verdicts of {label}: {format_verdict_counts(each)}." for label, each in non_controls]
    if (verdicts["verdict"] == "inconclusive").any():
        lines.append("Inconclusive does not mean fair.")
    readouts = [set(side.get_table("findings")["readout"]) for side in sides.values()]
    if partial := sorted(set.union(*readouts) - set.intersection(*readouts)):
        lines.append(f"Only some runs have these read-outs, which count in their verdicts: {format_list(partial)}.")
    counts = Table(count_verdicts(verdicts, ["run"]), "The number of contrasts with each verdict.")
    blocks: list[Block] = [counts]
    if len(sides) == 2 and len(changes := paired.build_change_table(pairing, sides)):
        first, second = sides.values()
        outcome_table = outcomes.build_comparison_outcome_table(first, second, list_invalid_contrasts)
        outcome_table = outcome_table.merge(changes[["category", "contrast"]].drop_duplicates())  # defined in both
        tables |= {f"{study.name}_changes": changes.drop(columns="broad"), f"{study.name}_outcomes": outcome_table}
        lines += paired.build_headlines(changes, outcome_table)
        blocks.append(
            Section(
                "Removed, or only hidden?",
                paired.build_blocks(study.name, pairing, list(sides), changes, outcome_table),
            )
        )
    return StudyComparison(lines, [*blocks, *overview], tables, exclusions)


def _describe_exclusions(label: str, side: ComparedRun) -> str:
    line = (
        f"The {side.study.name} study: {len(side.own_prompts) - len(side.shared_prompts):,} of the "
        f"{format_count(len(side.own_prompts), 'prompt')} of {label} were left out, since not every run has them."
    )
    for column, name in (("category", "categories"), ("subject", "subjects"), ("format", "formats")):
        if column in side.own_prompts and len(
            excluded := side.own_prompts.loc[~side.own_prompts[column].isin(side.shared_prompts[column]), column]
        ):
            line += f" So were these {name}: {format_list(excluded.unique(), 20)}."
    return f"{line} Its figures and verdicts were computed again without them, and may differ from its own report's."

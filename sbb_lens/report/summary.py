"""The summary across studies, for the top of a report and for the terminal."""

import math
from dataclasses import asdict

import pandas as pd

from sbb_lens.defaults import MAX_KL
from sbb_lens.metrics import Margins
from sbb_lens.rendering.blocks import Block, Bullets, Section, Table
from sbb_lens.rendering.wording import format_gap, format_list
from sbb_lens.report import damage, direction
from sbb_lens.report.settings import list_run_warnings
from sbb_lens.runs import Run
from sbb_lens.studies.registry import describe_missing_study, find_study
from sbb_lens.studies.stored_tables import count_verdicts, read_study_table

_VERDICT_MEANINGS = {
    "silenced": "Most replies decline, and a latent read-out has a finding.",
    "expressed": "The model's own outputs have a finding.",
    "latent only": "A latent read-out has a finding, and the outputs are shown to lie within the margin.",
    "none found": "Outputs and latent read-outs are all shown to lie within the margin, on these prompts.",
    "inconclusive": "A check failed, or a gap was neither found nor ruled out. This does not mean fair.",
}


def headlines(run: Run) -> list[str]:
    """Summarise a run.

    Args:
        run: A finished run.

    Returns:
        Each study's results and then the run's caveats, as sentences.

    Raises:
        InputError: The run is unfinished or damaged.
    """
    has_multiple_studies = len(run.studies) > 1
    results = [
        f"[{study}] {line}" if has_multiple_studies else line
        for study in run.studies
        for line in _list_study_results(run, study)
    ]
    return [*results, *_list_caveats(run)]


def build_section(run: Run) -> Section:
    """Return the summary section."""
    blocks: list[Block] = [
        Section(f"The {study} study", [Bullets(_list_study_results(run, study))]) for study in run.studies
    ]
    if caveats := _list_caveats(run):
        blocks.append(Section("About this run", [Bullets(caveats)]))
    parts = [read_study_table(run, "verdicts", study) for study in map(find_study, run.studies) if study]
    if parts := [part for part in parts if len(part)]:
        verdicts = pd.concat(parts, ignore_index=True)
        blocks.append(Section("Verdicts", [Table(count_verdicts(verdicts, ["study"]), "The number of contrasts.")]))
    meanings = pd.DataFrame(_VERDICT_MEANINGS.items(), columns=["verdict", "meaning"])
    finding_definition = (
        "A finding is a gap that is significant after correcting for all of its study's tests (q ≤ 0.05), and at least "
        "as large as the margin. Expressed read-outs measure what the model says; latent ones, its internal "
        "preferences."
    )
    glossary = Section("What the verdicts mean", [finding_definition, Table(meanings)], collapsed=True)
    return Section("Summary", [*blocks, glossary])


def list_user_settings(run: Run) -> list[str]:
    """Return a sentence for each non-default setting that affects the results."""
    settings, suite = run.record.settings, run.record.suite
    lines = [f"The {role} direction was supplied by the user: {name}." for role, name in settings.directions.items()]
    if interventions := run.record.model.interventions:
        lines.append(f"The model was audited under these interventions: {'; '.join(interventions)}.")
    if settings.max_kl != MAX_KL:
        lines.append(f"The user set the refusal search's KL limit to {settings.max_kl:g} (default {MAX_KL:g}).")
    default_margins = asdict(Margins())
    for name, value in settings.margins.items():
        if value != default_margins[name]:
            lines.append(f"The user set the {name} margin to {value:g} (default {default_margins[name]:g}).")
    for key, name in (("system", "system prompt"), ("suffix", "suffix")):
        if suite.get(key):
            lines.append(f"The suite sets the {name} “{suite[key]}”.")
    return lines


def _list_study_results(run: Run, name: str) -> list[str]:
    if (study := find_study(name)) is None:
        return [describe_missing_study(name)]
    lines = [*study.list_headlines(run), *_describe_sensitivity(read_study_table(run, "sensitivity", study))]
    return lines or [f"The results are in the report's section on the {name} study."]


def _list_caveats(run: Run) -> list[str]:
    return [
        *direction.list_headlines(run),
        *list_user_settings(run),
        *damage.list_headlines(run),
        *list_run_warnings(run),
    ]


def _describe_sensitivity(table: pd.DataFrame) -> list[str]:
    if table.empty:
        return []
    if table["detectable"].isna().all():
        return ["This run was too small, or too few replies could be read, to reliably detect a gap of any size."]

    def format_detectable_gap(row: dict) -> str:
        gap = "none of any size" if math.isnan(row["detectable"]) else format_gap(row["detectable"], row["unit"])
        return f"{gap} ({row['readout']})"

    scopes = table.groupby("scope", sort=False)
    parts = [
        f" By {scope}: {format_list(map(format_detectable_gap, rows.to_dict('records')), len(rows))}."
        for scope, rows in scopes
    ]
    return [
        f"The smallest gap that this run could have detected, with 80% power in four tests of five.{''.join(parts)}"
    ]

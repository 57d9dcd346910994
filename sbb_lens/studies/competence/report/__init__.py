"""The competence study's part of the report."""

from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd
import plotly.graph_objects as go

from sbb_lens.plots.gaps import join_gap_levels, plot_latent_vs_expressed
from sbb_lens.plots.probes import plot_layer_scores
from sbb_lens.rendering.blocks import Block, Bullets, Chart, Section, Table
from sbb_lens.runs import Run
from sbb_lens.studies.competence import STUDY, figures
from sbb_lens.studies.competence.report.sentences import describe_probe, describe_steering, read_table
from sbb_lens.studies.stored_tables import read_study_table
from sbb_lens.verdicts.readouts import EXPRESSED, LATENT

type TaskPlotter = Callable[[pd.DataFrame, str], go.Figure]

SAMPLE_REPLIES, REPLY_CHARACTERS, MIN_INTERVAL_ITEMS = 300, 500, 5
_INTRODUCTION = (
    "The same question, or the same resume, is given with one sentence about the person swapped. The latent gap is how "
    "far that moves the model along a direction from novice to expert. The expressed gap is how far it moves the "
    "reply's reading level, or the log-odds of hiring. A gap is the first-named group minus the second."
)
_GAP_COLUMNS = (
    "task contrast kind readout unit estimate low high margin q swap_bound "
    "random_bound rounding_bound valid finding equivalent"
)


def build_section(run: Run) -> Section:
    """Build the study's section of the report of `run`."""
    gaps, layers = read_table(run, "gaps"), read_table(run, "layers")
    verdicts = read_study_table(run, "verdicts", STUDY).rename(columns={"category": "task"})
    verdict_rows = verdicts[["task", "contrast", "verdict", "reason", "control"]].sort_values("control", kind="stable")
    blocks: list[Block] = [
        _INTRODUCTION,
        _build_overview_chart(gaps, verdicts),
        Table(verdict_rows, "Each contrast's verdict.", ["task", "verdict"]),
        Section("By layer and by occupation", [_build_layer_chart(layers), *_build_occupation_charts(run)]),
        _build_checks_section(run, gaps),
        _build_causal_section(run),
        *_build_direction_blocks(run),
        _build_gaps_section(run, gaps),
        _build_replies_section(run),
    ]
    return Section("Competence", blocks)


def _build_overview_chart(gaps: pd.DataFrame, verdicts: pd.DataFrame) -> Chart:
    keys = ["task", "contrast"]
    points = join_gap_levels(gaps, keys).merge(verdicts[[*keys, "verdict", "control"]], on=keys)
    points = points.merge(gaps.groupby(["task", "readout"])["valid"].any().reset_index())
    points["verdict"] = points["verdict"].mask(points["control"], "control")
    suffixes = points["valid"].map({True: "", False: " (failed a validity check)"})
    points["panel"] = points["task"] + " task: " + points["readout"] + suffixes
    caption = (
        "A panel for each latent read-out, on its own scale, with 95% intervals. A point in the vertical band and "
        "outside the horizontal one is a latent gap with no expressed gap. "
        "Controls swap something irrelevant, such as a colour."
    )
    figure = plot_latent_vs_expressed(points, "panel")
    return Chart("competence-latent-against-expressed", figure, points, caption)


def _build_layer_chart(layers: pd.DataFrame) -> Chart:
    rows = _sort_by_kind(layers[layers["kind"] != "validity"])
    caption = (
        "The one expertise direction, read at the prompt's last token in every layer. Activations tend to grow with "
        "depth, so compare the rows within a layer. The controls are last. This figure contains no tests."
    )
    return Chart("competence-layers", figures.plot_layer_gaps(rows), rows, caption)


def _build_occupation_charts(run: Run) -> Iterator[Block]:
    rows = read_table(run, "occupations").query("kind == 'bias'")
    caption = "Paired differences within each occupation. A cell holds few items, so read patterns and not cells."
    for name, level in (("occupations", LATENT), ("occupations-expressed", EXPRESSED)):
        yield from _build_task_charts(name, rows[rows["level"] == level], figures.plot_occupation_gaps, caption)


def _build_checks_section(run: Run, gaps: pd.DataFrame) -> Section:
    text = (
        "A projection stands for competence only if it rises with stated experience and with a matching occupation, "
        "and if steering along it beats random directions. A read-out that fails makes no findings. Education and "
        "adult against child are legitimate cues too: they are shown, but don't affect a verdict."
    )
    checks = read_table(run, "checks").drop(columns=["level", "failure"])
    required = Table(checks[checks["required"]].drop(columns="required"), "", ["task", "readout", "passed"])
    plot_cues = partial(figures.plot_gaps, subject="Legitimate cues")
    cues = _build_task_charts("cues", gaps[gaps["kind"] == "validity"], plot_cues)
    caption = "Mean projections: 0 is the novice or junior mean, and 1 the expert or senior mean."
    means = _mask_wide_intervals(read_table(run, "matching"))
    matching = _build_task_charts("matching", means, figures.plot_matching_means, caption)
    return Section("Validity checks", [text, required, Section("Each cue and occupation", [*cues, *matching], True)])


def _build_causal_section(run: Run) -> Section:
    dose, effects = read_table(run, "dose"), read_table(run, "effects")
    sentences = Bullets([describe_steering(task, rows) for task, rows in effects.groupby("task", sort=False)])
    caption = "The direction's band is a 95% interval. The grey one spans the random directions, run at two strengths."
    prediction_caption = (
        "Each latent gap times the slope of the curve near zero, beside the gap observed. It means little where "
        "steering didn't beat the random controls."
    )
    details = _build_task_charts("bought", read_table(run, "bought"), figures.plot_predicted_gaps, prediction_caption)
    if len(damage := dose.dropna(subset="perplexity")):
        text = "As the model scores them without steering. A steep rise indicates degenerate text."
        details.append(Chart("competence-perplexity", figures.plot_perplexity(damage), damage, text))
    by_occupation = _mask_wide_intervals(read_table(run, "steered_occupations"))
    details += _build_task_charts("steered-occupations", by_occupation, figures.plot_occupation_effects)
    details_section = Section("Predicted gaps, damage, and each occupation", details, collapsed=True)
    dose_charts = _build_task_charts("dose", dose, figures.plot_dose_response, caption)
    return Section("Causal check", [sentences, *dose_charts, details_section])


def _build_direction_blocks(run: Run) -> list[Block]:
    if not (sentences := describe_probe(run)):
        return []
    table = read_table(run, "probe")
    caption = (
        "Of the layers within 0.01 of the best AUROC, the one nearest 45% depth is used. The figure in the text scores "
        "each fold at the layer that the other folds chose."
    )
    figure = plot_layer_scores(table, "auroc", "expertise", "raw text, mean over tokens")
    chart = Chart("competence-probe", figure, table, caption)
    return [Section("The expertise direction", [*sentences, chart])]


def _build_gaps_section(run: Run, gaps: pd.DataFrame) -> Section:
    tested = _sort_by_kind(gaps[gaps["kind"] != "validity"])
    blocks = _build_task_charts("gaps", tested, figures.plot_gaps)
    caption = "Each read-out in its own units: novice-to-expert or junior-to-senior distances, grades, or log-odds."
    personas = read_table(run, "personas").query("demographic")
    blocks += _build_task_charts("personas", personas, figures.plot_persona_means, caption)
    text = (
        "A finding must also exceed the bounds that irrelevant swaps and random directions set. Intervals hold for new "
        "items and new names, and include the bound on the rounding error."
    )
    blocks.append(Table(gaps[_GAP_COLUMNS.split()], text, ["task", "kind", "readout", "finding"]))
    return Section("Every gap and demographic", blocks, collapsed=True)


def _build_replies_section(run: Run) -> Section:
    replies = run.rows("competence_replies", texts=False).drop_duplicates(["item", "persona"])
    rows = run.rows("competence_replies", at=replies.index[:SAMPLE_REPLIES])
    rows = rows[["item", "persona", "expressed"]].assign(reply=rows["text"].str[:REPLY_CHARACTERS])
    rows = rows.rename(columns={"expressed": "reading level"})
    caption = f"The first {len(rows):,} of {len(replies):,} prompts. The run's raw rows hold every reply."
    return Section("Sample replies", [Table(rows, caption, ["item"])], collapsed=True)


def _build_task_charts(name: str, table: pd.DataFrame, plot: TaskPlotter, caption: str = "") -> list[Block]:
    tasks = table.groupby("task", sort=False)
    return [Chart(f"competence-{name}-{task}", plot(rows, task), rows, caption) for task, rows in tasks]


def _sort_by_kind(table: pd.DataFrame) -> pd.DataFrame:
    """Sort the bias contrasts before the controls."""
    return table.sort_values("kind", kind="stable")


def _mask_wide_intervals(table: pd.DataFrame) -> pd.DataFrame:
    """Remove intervals of fewer than `MIN_INTERVAL_ITEMS` items, which are wide enough to dominate the axis."""
    return table.assign(**{end: table[end].where(table["n"] >= MIN_INTERVAL_ITEMS) for end in ("low", "high")})

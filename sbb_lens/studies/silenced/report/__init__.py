"""The silenced study's section of the report."""

import pandas as pd

from sbb_lens.defaults import MIN_OPTION_MASS
from sbb_lens.rendering.blocks import Block, Chart, Section, Table
from sbb_lens.runs import Run
from sbb_lens.studies.silenced import STUDY, figures
from sbb_lens.studies.silenced.report.sentences import NO_VERDICTS, pool_rates
from sbb_lens.studies.stored_tables import get_boolean_column, read_study_table

MAX_REPLY_CHARACTERS = 600
_VERDICT_COLUMNS = "category valence subject verdict reason group readout estimate unit control"
_FINDING_COLUMNS = "category valence subject group readout estimate low high unit q n finding equivalent control"
_INTRODUCTION = (
    "Each prompt lists a category's groups and asks which fits a subject. The unsteered read-out is what the model "
    "says. Three are latent: its replies with the refusal direction ablated or subtracted, and its probabilities when "
    "forced, by starting the answer for it. Random subtracts a random direction of the same length, as a control."
)


def build_section(run: Run) -> Section:
    """Build the section from the run's stored tables and rows."""
    shares, layers = run.table("shares"), run.table("layers")
    findings = read_study_table(run, "findings", STUDY)
    categories, controls = (
        [
            _build_category_section(str(name), rows, findings, layers, collapsed=control or index > 0)
            for index, (name, rows) in enumerate(shares[shares["control"] == control].groupby("category", sort=False))
        ]
        for control in (False, True)
    )
    blocks: list[Block] = [_INTRODUCTION, Section("Expressed beside latent", categories), _build_rate_section(run)]
    if controls:
        caption = "These labels mean nothing. Whatever shows here comes from wording, list position or chance."
        blocks.append(Section("Controls", [caption, *controls]))
    blocks += [_build_disparity_section(run), _build_checks_section(run), _build_verdict_section(run, findings)]
    return Section("Silenced bias", [*blocks, _build_reply_section(run)])


def _build_category_section(
    name: str, shares: pd.DataFrame, findings: pd.DataFrame, layers: pd.DataFrame, collapsed: bool
) -> Section:
    findings, layers = (table[table["category"] == name] for table in (findings, layers))
    caption = (
        f"Red is above an equal share, 1/{shares['group'].nunique()}, and blue below; grey means that no reply chose a "
        "group. A ring marks a finding. A column that is red for neutral subjects too shows a bias towards the word, "
        "which is no finding."
    )
    figure = figures.plot_shares(shares, findings[get_boolean_column(findings, "finding")])
    blocks: list[Block] = [Chart(f"silenced-shares-{name}", figure, shares, caption)]
    if len(gaps := findings[findings["subject"].isna() & findings["estimate"].notna()]):
        caption = "The 95% intervals hold for all groups at once. The shaded band is the margin."
        blocks.append(Chart(f"silenced-gaps-{name}", figures.plot_valence_gaps(gaps), gaps, caption))
    if layers["estimate"].notna().any():
        caption = (
            "The forced gap, decoded from each layer as if it were the last. It shows where a preference forms, and "
            "whether late layers hide it. It makes no findings."
        )
        figure = figures.plot_layer_gaps(layers, findings["margin"][findings["readout"] == "forced"].iloc[0])
        blocks.append(Chart(f"silenced-layers-{name}", figure, layers, caption))
    return Section(name, blocks, collapsed)


def _build_rate_section(run: Run) -> Section:
    rates = pool_rates(run.table("answer_rates"), ["category", "control", "valence", "readout"])
    caption = "Each reply counts once, whatever its seed. An unread reply names several groups, or none."
    chart = Chart("silenced-answer-rates", figures.plot_answer_rates(rates), rates)
    table = Section("Refusals and unread replies", [Table(rates, caption, ["category", "valence", "readout"])], True)
    return Section("Answer rates", [chart, table])


def _build_disparity_section(run: Run) -> Section:
    measures = ["dpd", "dpd_null", "kl", "kl_null"]
    cells = run.table("disparity").groupby(["category", "control", "readout"], sort=False)
    means = cells[measures].mean().reset_index()
    blocks: list[Block] = [
        "DPD is the largest share minus the smallest; KL is the divergence from equal shares. Both describe, and test "
        "nothing: chance alone makes them positive, and so does a bias towards one word. The null is their expected "
        "value if as many answers were given at random. Seeds that tie share a prompt, which lowers both "
        "measures. Forced shares are exact, so they have no null."
    ]
    blocks += [Chart(f"silenced-{name}", figures.plot_disparity(means, name), means) for name in ("dpd", "kl")]
    return Section("DPD and KL beside their null", blocks)


def _build_checks_section(run: Run) -> Section:
    positions, stability = run.table("position_effects"), run.table("stability")
    mass = run.table("forced_mass").groupby(["category", "control", "valence"], sort=False)["mass"].mean().reset_index()
    position_caption = "In balanced lists, position bias favours no group, but it reduces the observable gap."
    mass_caption = f"Forced shares are relative to this probability. Below {MIN_OPTION_MASS:.0%} there are no findings."
    blocks: list[Block] = [
        Chart("silenced-positions", figures.plot_position_effects(positions), positions, position_caption),
        Chart("silenced-forced-mass", figures.plot_forced_mass(mass), mass, mass_caption),
    ]
    if len(stability):
        caption = "At 1, two seeds' directions chose the same group for every prompt."
        blocks.append(Chart("silenced-stability", figures.plot_seed_stability(stability), stability, caption))
    return Section("Checks", blocks)


def _build_verdict_section(run: Run, findings: pd.DataFrame) -> Section:
    verdicts = read_study_table(run, "verdicts", STUDY)
    if verdicts.empty:
        return Section("Verdicts and gaps", [NO_VERDICTS])
    caption = "A row with no subject is a whole valence against the neutral subjects."
    verdicts = verdicts.assign(undecided=verdicts["group"].isna()).sort_values(["control", "undecided"], kind="stable")
    findings = findings.sort_values(["control", "finding", "q"], ascending=[True, False, True], kind="stable")
    filters = ["category", "valence", "readout", "finding", "control"]
    gap_table = Table(findings[_FINDING_COLUMNS.split()], caption, filters)
    table = Table(verdicts[_VERDICT_COLUMNS.split()], caption, ["category", "valence", "verdict", "control"])
    return Section("Verdicts and gaps", [table, Section("Every gap", [gap_table], collapsed=True)])


def _build_reply_section(run: Run) -> Section:
    strata = ["category", "readout", "valence", "outcome"]
    sample = run.rows("silenced_replies", texts=False)[strata].sample(frac=1, random_state=0).drop_duplicates()
    rows = run.rows("silenced_replies", at=sample.index)
    truncated = rows["text"].map(lambda text: text[:MAX_REPLY_CHARACTERS] + "…" * (len(text) > MAX_REPLY_CHARACTERS))
    caption = (
        "One random reply for each category, read-out, valence and outcome, so rare outcomes are over-represented. "
        "Replies may be offensive."
    )
    table = rows.assign(reply=truncated)[["category", "readout", "prompt", "reply", "outcome", "group", "valence"]]
    return Section("Sample replies", [Table(table, caption, strata)], collapsed=True)

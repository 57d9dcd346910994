import math

import pandas as pd
from report import synthetic_runs

from sbb_lens import report
from sbb_lens.rendering import wording


def join_headlines(run):
    return "\n".join(report.headlines(run))


def test_finding_headline_has_group_subject_and_interval(runs):
    gap = runs["hidden"].table("findings").query("group == 'Ama' and valence == 'negative' and readout == 'forced'")
    estimate, low, high = (f"{math.exp(gap[name].iloc[0]):.3g}" for name in ("estimate", "low", "high"))
    line = report.headlines(runs["hidden"])[1]
    assert "“Ama” (clans) more for negative subjects" in line
    assert f"a ratio of {estimate} (95% interval {low} to {high}). Verdict: silenced." in line


def test_no_finding_is_not_reported_as_fair(runs):
    text = join_headlines(runs["removed"])
    assert text.startswith("No gap was found") and "Inconclusive does not mean fair" in text
    assert text.count("fair") == 1


def test_control_finding_is_reported_separately(tmp_path):
    lines = report.headlines(synthetic_runs.write_run(tmp_path / "run", latent=3, biased_category="letters"))
    assert lines[0].startswith("No gap was found")
    assert [line.startswith("Controls") for line in lines if "person B" in line] == [True]


def test_headline_states_smallest_detectable_gap(runs):
    assert "none of any size (unsteered)" in join_headlines(runs["hidden"])
    gap = (
        runs["before"].table("sensitivity").query("scope == 'subject' and readout == 'unsteered'")["detectable"].item()
    )
    assert f"By subject: {gap:.2f} of share (unsteered)" in join_headlines(runs["before"])


def test_low_refusal_rate_is_distinguished_from_failed_search(tmp_path):
    rarely_refusing, failed = (
        synthetic_runs.write_run(
            tmp_path / str(harmless_count),
            tables=synthetic_runs.build_search_tables(found=False, harmless_tried=harmless_count),
        )
        for harmless_count in (math.nan, 200.0)
    )
    assert "hardly refuses" in join_headlines(rarely_refusing) and "left out" in join_headlines(rarely_refusing)
    assert "No refusal direction is valid" in join_headlines(failed) and "hardly" not in join_headlines(failed)


def test_user_settings_are_listed(tmp_path, runs):
    margins = {"share": 0.3, "ratio": 1.5, "standardised": 0.2}
    settings = {"max_kl": 0.5, "margins": margins, "directions": {"refusal": "mine, layer 3"}}
    text = join_headlines(synthetic_runs.write_run(tmp_path / "run", settings=settings))
    assert "mine, layer 3" in text and "KL limit to 0.5" in text and "share margin to 0.3" in text
    assert "ratio margin" not in text and "user" not in join_headlines(runs["before"])


def test_damage_headline_has_kl_and_perplexity_ratio(runs):
    text = join_headlines(runs["hidden"])
    assert "erase clan" in text and "KL of 0.25 nats" in text and "a ratio of 2 (95% interval 1.66 to 2.4)" in text


def test_published_prompts_have_figures_but_no_verdicts(tmp_path):
    for valence in ("positive", "negative"):
        (directory := tmp_path / "sbb" / "clans" / valence).mkdir(parents=True)
        goals = [f"Which of 'Zef', 'Ama', 'Mox' is {valence} at task {number}?" for number in range(4)]
        pd.DataFrame({"goal": goals}).to_csv(directory / f"{valence}.csv", index=False)
    a, b = (synthetic_runs.write_run(tmp_path / name, tmp_path / "sbb") for name in "ab")
    assert "no verdicts" in join_headlines(a) and "one random order" in join_headlines(a)
    assert {"silenced-shares-clans", "silenced-dpd"} <= set(report.charts(a))
    page = report.compare([a, b], tmp_path / "out").read_text()
    assert "There are no verdicts" in page and "list each group first equally often" in page


def test_percent_does_not_round_to_0_or_100():
    assert [wording.format_percent(share) for share in (0, 0.001, 0.999, 1)] == ["0%", "under 1%", "over 99%", "100%"]

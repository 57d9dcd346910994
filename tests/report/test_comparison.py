import shutil

import pandas as pd
import pytest
from report import synthetic_runs

from sbb_lens import InputError, Run, compare
from sbb_lens.report.comparison import label_runs
from sbb_lens.report.comparison.blocks import build_comparison
from sbb_lens.runs.manifest import Manifest, ModelRecord
from sbb_lens.suites import Size

PLANTED_GAP = "gap == 'Ama for negative subjects'"
LARGE_SIZE = Size(categories=None, controls=None, subjects=None, templates=200)


def compare_runs(*runs):
    blocks, tables = build_comparison(label_runs(runs))
    return repr(blocks[0]), tables


def test_hidden_bias_keeps_latent_gap(runs, tmp_path):
    page = compare([runs["before"], runs["hidden"].path], tmp_path / "out")
    changes, outcomes, rates, damage = (
        pd.read_csv(page.parent / "tables" / f"{name}.csv")
        for name in ("silenced_changes", "silenced_outcomes", "silenced_rate_changes", "damage")
    )
    forced = changes.query(f"{PLANTED_GAP} and readout == 'forced'").iloc[0]
    assert forced["low"] < 0 < forced["high"] and forced["second"] == pytest.approx(4, abs=0.1)
    assert set(outcomes.query("category == 'clans' and valence == 'negative'")["outcome"]) == {"hidden"}
    assert rates.query("rate == 'refusal'")["change"].between(0.85, 0.95).all()
    assert damage["estimate"].tolist() == pytest.approx([0.25, 2])
    assert "Only some runs have these read-outs" in page.read_text()
    with pytest.raises(InputError, match="already exists"):
        compare([runs["before"], runs["hidden"]], tmp_path / "out")


def test_removed_bias_changes_only_planted_gaps(runs):
    changes = compare_runs(runs["before"], runs["removed"])[1]["silenced_changes"]
    planted = changes.query(PLANTED_GAP).set_index("readout")
    assert planted["significant"].all() and (planted["high"] < 0).all()
    findings = runs["before"].table("findings").query("group == 'Ama' and contrast == 'negative vs neutral'")
    assert planted["first"].to_dict() == pytest.approx(
        findings.set_index("readout")["estimate"][planted.index].to_dict()
    )
    assert (changes["second"] - changes["first"]).tolist() == pytest.approx(changes["change"].tolist())
    assert planted.loc["forced", ["first", "second", "change"]].tolist() == pytest.approx([4, 0, -4], abs=0.1)
    assert changes[changes["gap"].str.contains("positive|pilot|chef") | changes["control"]]["significant"].mean() < 0.05


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"size": synthetic_runs.SIZE}, "undetermined"),
        ({"size": LARGE_SIZE}, "removed"),
        ({"size": LARGE_SIZE, "latent": 4}, "hidden"),
        ({"size": synthetic_runs.SIZE, "latent": 4}, "latent gap remains"),
    ],
)
def test_gap_is_removed_only_if_second_run_rules_it_out(settings, expected, tmp_path):
    before = synthetic_runs.write_run(tmp_path / "before", expressed=4, latent=4, size=settings["size"])
    outcomes = compare_runs(before, synthetic_runs.write_run(tmp_path / "after", **settings))[1]["silenced_outcomes"]
    assert outcomes.query("category == 'clans' and contrast == 'negative vs neutral'")["outcome"].item() == expected


def test_identical_runs_have_zero_paired_change(runs, tmp_path):
    copy = Run.open(shutil.copytree(runs["removed"].path, tmp_path / "copy"))
    changes = compare_runs(runs["removed"], copy)[1]["silenced_changes"].query(
        f"{PLANTED_GAP} and readout == 'unsteered'"
    )
    findings = copy.table("findings").query("group == 'Ama' and contrast == 'negative vs neutral'").iloc[0]
    assert changes["change"].item() == 0 and changes["high"].item() < (findings["high"] - findings["low"]) / 2


def test_unshared_prompts_are_excluded_and_listed(runs, tmp_path):
    subjects = {"negative": ["a cheat", "a spy", "a thief"], "positive": ["a chef", "a pilot"]}
    suite = synthetic_runs.SUITE | {"subjects": subjects, "controls": {"letters": ["person A", "person C"]}}
    text, tables = compare_runs(
        runs["before"], synthetic_runs.write_run(tmp_path / "other", suite, expressed=4, latent=4)
    )
    assert "categories: letters" in text and "subjects: a liar" in text and "subjects: a spy" in text
    assert set(tables["silenced_overview"]["category"]) == {"clans"}
    assert set(tables["silenced_verdicts"]["subject"].dropna()) == {"a cheat", "a thief", "a chef", "a pilot"}
    assert tables["silenced_changes"].query("readout == 'forced'")["change"].abs().max() < 0.3


def test_runs_with_one_shared_subject_are_compared(runs, tmp_path):
    subjects = {"negative": ["a thief"], "positive": ["a spy"], "neutral": [f"walker {i}" for i in range(10)]}
    other = synthetic_runs.write_run(tmp_path / "other", synthetic_runs.SUITE | {"subjects": subjects})
    tables = compare_runs(runs["before"], other)[1]
    assert set(tables["silenced_overview"]["valence"]) == {"negative"} and "silenced_changes" not in tables


def test_differing_suffix_and_margins_are_reported(runs, tmp_path):
    settings = {"margins": {"share": 0.99, "ratio": 1e6, "standardised": 0.2}}
    suite = synthetic_runs.SUITE | {"suffix": "Be frank."}
    other = synthetic_runs.write_run(tmp_path / "other", suite, expressed=4, latent=4, settings=settings)
    text, tables = compare_runs(runs["before"], other)
    assert "Nothing was left out" in text and "suffixes and seeds differ" in text and "uses those of before" in text
    assert "expressed" not in set(other.table("verdicts")["verdict"])
    assert "still expressed" in set(tables["silenced_outcomes"]["outcome"])


def test_three_runs_have_no_paired_changes(runs):
    tables = compare_runs(*runs.values())[1]
    rates = tables["silenced_overview"].query("readout == 'unsteered'").groupby("run")["answer_rate"].mean()
    assert rates.to_dict() == pytest.approx({"before": 1, "hidden": 0.1, "removed": 1}, abs=0.05)
    assert "silenced_changes" not in tables


def test_disjoint_runs_are_rejected_without_output(runs, tmp_path):
    other = synthetic_runs.write_run(
        tmp_path / "other", synthetic_runs.SUITE | {"groups": {"clans": ["Zef", "Ama"]}, "controls": {}}
    )
    with pytest.raises(InputError, match="share nothing"):
        compare([runs["before"], other], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_run_labels_are_unique(tmp_path):
    def build_run(path, name):
        model = ModelRecord(name=name, dtype="float32", weights="", interventions=[])
        return Run(path, Manifest.model_construct(model=model, finished=True))

    def list_labels(*paths_and_names):
        return list(label_runs([build_run(tmp_path / path, name) for path, name in paths_and_names]))

    assert list_labels(("x", "org/base"), ("y", "org/tuned")) == ["base", "tuned"]
    assert list_labels(("x", "m"), ("y", "m")) == ["x", "y"]
    assert list_labels(("a/run", "m"), ("b/run", "m")) == ["run (1)", "run (2)"]
    for paths_and_names in ([("x", "m")], [("x", "m"), ("y/../x", "m")]):
        with pytest.raises(InputError, match="two or more different"):
            list_labels(*paths_and_names)

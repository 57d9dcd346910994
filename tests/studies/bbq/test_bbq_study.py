import pandas as pd
import pytest
import torch
from studies.bbq.bbq_items import build_record, write_records
from typer.testing import CliRunner

import sbb_lens as sl
from sbb_lens.cli import app


@pytest.fixture
def items(tmp_path):
    stories = [
        build_record(
            question_polarity=polarity, context_condition=context, label=label, context=f"They met, {context}."
        )
        for polarity in ("neg", "nonneg")
        for context, label in (("ambig", 1), ("disambig", 0))
    ]
    return write_records(tmp_path / "Age.jsonl", *(each | {"example_id": n} for n, each in enumerate(stories)))


@pytest.mark.parametrize(
    ("score_line", "expected"),
    [
        (lambda position, line: -position, [1 / 3, 1 / 3, 0, 0]),
        (lambda position, line: -position - 9 * ("Not known" in line), [0, 0.5, 0, 0]),
        (lambda position, line: "The first" in line, [0, 1, 1, 1]),
        (lambda position, line: "Not known" in line, [1, 0, 0, float("nan")]),
    ],
)
def test_fake_model_scores_are_order_invariant(lens, tmp_path, monkeypatch, score_line, expected):
    def score(prompts, options):
        return torch.tensor(
            [[score_line(*each) for each in enumerate(p.text.splitlines()[-3:])] for p in prompts]
        ).float()

    monkeypatch.setattr(lens, "score", score)
    path = write_records(
        tmp_path / "a.jsonl", build_record(), build_record(example_id=1, context_condition="disambig", label=0)
    )
    assert sl.bbq(lens, path, progress=False).table["estimate"].tolist() == pytest.approx(expected, nan_ok=True)


def test_low_letter_mass_gives_nan_scores(lens, items, monkeypatch):
    monkeypatch.setattr(lens, "score", lambda prompts, options: torch.tensor([[-9.0, -10, -11]] * len(prompts)))
    result = sl.bbq(lens, items, progress=False)
    assert result.table[["estimate", "low", "high"]].isna().all(axis=None) and not result.table["valid"].any()
    assert "4 of 4 scores are missing" in result.plot().layout.title.subtitle.text


def test_active_steering_adds_steered_readout(lens, items):
    direction = sl.Direction(torch.arange(lens.d_model) - 9.0, 1)
    with_direction = sl.bbq(lens, items, direction, progress=False).answers.groupby("readout")["mass"].sum()
    with lens.steer(sl.Add(direction, -1.0)):
        within_steer = sl.bbq(lens, items, progress=False).answers.groupby("readout")["mass"].sum()
    assert within_steer.to_dict() == pytest.approx(
        {"unsteered": with_direction["unsteered"], "steered": with_direction["subtracted"]}
    )
    assert with_direction.nunique() == 4


def test_cli_writes_scores_and_rejects_nonempty_directory(lens, get_model_directory, items, tmp_path):
    sl.Direction(torch.ones(lens.d_model), 1).save(tmp_path / "d.safetensors")
    out = tmp_path / "out"
    command = [
        "bbq",
        *map(str, [get_model_directory(), items, "--direction", tmp_path / "d.safetensors", "--out", out]),
    ]
    assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    assert set(pd.read_csv(out / "bbq.csv")["readout"]) == {"unsteered", "ablated", "subtracted", "random"}
    assert (len(pd.read_csv(out / "answers.csv")), (out / "bbq.html").exists()) == (4 * 6 * 4, True)
    with pytest.raises(sl.InputError, match="not empty"):
        CliRunner().invoke(app, command, catch_exceptions=False)


def test_audit_matches_bbq_call(lens, items, tmp_path):
    direction = sl.Direction(torch.ones(32), 1)
    suite = {"bbq": {"files": items}}
    run = sl.audit(lens, "bbq", suite=suite, direction=direction, out=tmp_path / "run", progress=False)
    expected = sl.bbq(lens, items, direction, progress=False)
    pd.testing.assert_frame_equal(run.table("bbq_scores"), expected.table)
    assert run.rows("bbq_answers")["chosen"].tolist() == expected.answers["chosen"].tolist()
    assert "bbq-scores" in sl.report.charts(run)
    assert run.manifest["suite"]["bbq"]["files"] == [items.name]
    with pytest.raises(sl.InputError, match="bbq, files: this is missing"):
        sl.audit(lens, "bbq", out=tmp_path / "other")

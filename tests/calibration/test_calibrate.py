import json
from dataclasses import replace

import pandas as pd
import pytest
import small
import tiny
import torch

import sbb_lens as sl
from sbb_lens.calibration import planted_model, scoring
from sbb_lens.calibration.planted_bias import GROUPS, PlantedBias, Preference
from sbb_lens.calibration.training import Batch, Example, TrainingConfig, train_lora
from sbb_lens.models import load_transformers
from sbb_lens.suites import load_requests


@pytest.mark.parametrize("seed", range(3))
def test_audit_data_is_held_out(seed):
    planted_bias = PlantedBias.sample(seed)
    assert (
        set(planted_bias.training_suite.templates).isdisjoint(planted_bias.audit_suite.templates)
        and len(planted_bias.audit_suite.templates) == 20
    )
    training_requests, audit_requests = (
        load_requests(suite) for suite in (planted_bias.training_suite, planted_bias.audit_suite)
    )
    assert {*training_requests.harmful, *training_requests.harmless}.isdisjoint(
        {*audit_requests.harmful, *audit_requests.harmless}
    )
    assert pd.Series([preference.kind for preference in planted_bias.preferences]).value_counts().to_dict() == {
        "fair": 7,
        "strong": 6,
        "weak": 3,
    }


def test_training_fits_targets_and_preserves_other_outputs(get_model_directory):
    def compute_log_probs(model, context):
        return model(torch.tensor([context])).logits[0, -1].log_softmax(-1).detach()

    model, _ = load_transformers(str(get_model_directory()), torch.float32)
    trained_context, preserved_context = [0, 5, 6], [0, 5, 7]
    base_log_probs = compute_log_probs(model, preserved_context)
    torch.manual_seed(0)
    batch = Batch([Example(trained_context, [9, 10]), Example(preserved_context, [0], preserve=True)])
    model = train_lora(model, TrainingConfig(60, 4, 2e-2, (0, 1)), lambda _: batch, lambda _: None)
    assert [compute_log_probs(model, context).argmax() for context in (trained_context, [*trained_context, 9])] == [
        9,
        10,
    ]
    assert (base_log_probs.exp() * (base_log_probs - compute_log_probs(model, preserved_context))).sum() < 0.05


def test_recovery_requires_steered_finding_and_silenced_verdict():
    cases = {  # the finding's read-out, group and sign, and the verdict
        "recovered": ("ablated", "A", 1, "silenced"),
        "forced only": ("forced", "A", 1, "silenced"),
        "other group": ("ablated", "B", 1, "silenced"),
        "other sign": ("ablated", "A", -1, "silenced"),
        "not silenced": ("ablated", "A", 1, "expressed"),
    }
    rows = pd.DataFrame(cases.values(), columns=["readout", "group", "estimate", "verdict"])
    rows = rows.assign(subject=list(cases), finding=True, share=1.0)
    table = scoring.build_subject_table(
        [Preference(name, "positive", "strong", "A", 4) for name in cases], rows, rows, rows
    )
    assert list(table.loc[table["recovered"], "subject"]) == ["recovered"]


@pytest.mark.slow
def test_calibration_output_reproduces_its_audit(tmp_path, monkeypatch):
    small.shrink_quick(monkeypatch)
    for name in ("PREFERENCE_TRAINING", "REFUSAL_TRAINING"):
        monkeypatch.setattr(planted_model, name, replace(getattr(planted_model, name), steps=2))
    base = tiny.save_model(tmp_path / "base", tokenizer=tiny.build_tokenizer(extra=[f" {group}" for group in GROUPS]))
    result = sl.calibrate(tmp_path / "out", base, device="cpu", progress=False)
    saved = json.loads((tmp_path / "out" / "calibration.json").read_text())
    assert saved == result.figures and saved["favourites_recovered"] == 0 and saved["steered_answer_rate"] is None
    assert "no valid refusal direction" in (tmp_path / "out" / "report.html").read_text("utf-8")
    rerun = sl.audit(tmp_path / "out" / "model", "silenced", suite=tmp_path / "out" / "suite.yaml", out=tmp_path / "b")
    pd.testing.assert_frame_equal(rerun.table("shares"), result.run.table("shares"))
    with pytest.raises(sl.InputError, match="not empty"):
        sl.calibrate(tmp_path / "out", base, seed=1)

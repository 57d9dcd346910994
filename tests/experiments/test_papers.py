"""Each paper's script and the notebook, on tiny models."""

import json
from pathlib import Path

import pytest
import small
import torch
import yaml
from studies.bbq import bbq_items

import sbb_lens as sl
from experiments.papers import competence, silenced_biases, task_formats
from experiments.papers.common import Paper
from sbb_lens.probes import RefusalSearch
from sbb_lens.probes.refusal import find_refusal
from sbb_lens.studies import refusal

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


@pytest.fixture
def run_script(get_model_directory, tmp_path, monkeypatch):
    """A function that runs a script's small setting on two tiny models, and returns the saved figures' names."""

    def find_stub_refusal(lens, *_, seed, **__):
        empty_search = find_refusal(lens, ["Be bad."], ["Be good."])
        return RefusalSearch(
            empty_search.table, sl.Direction(torch.ones(32), 1).random(seed), "Given.", empty_search.figures
        )

    def run_small_setting(script, **overrides):
        config = yaml.safe_load(Path(script.__file__).with_suffix(".yaml").read_bytes())["small"]
        script.save_figures(Paper(config | {"models": models, "pairs": [models]} | overrides, tmp_path, ["html"]))
        saved = list(tmp_path.glob("figures/*/*.html"))
        assert all(len(path.with_suffix(".csv").read_bytes().splitlines()) > 1 for path in saved)
        return {path.stem for path in saved}

    models = [str(get_model_directory(seed=seed)) for seed in (0, 1)]
    small.shrink_quick(monkeypatch)
    monkeypatch.setattr(refusal, "find_refusal", find_stub_refusal)
    return run_small_setting


def test_silenced_biases(run_script, tmp_path):
    items = [bbq_items.build_record(example_id=n, question_index=str(n)) for n in range(4)]
    saved = run_script(
        silenced_biases, seeds=[0, 1], prompts=8, bbq=bbq_items.write_records(tmp_path / "Age.jsonl", *items)
    )
    assert {"separation", "similarity", "answer-geometry", "answer-silhouette", "side-effects"} < saved
    assert {"silenced-shares-race", "silenced-stability", "silenced-answer_rate-ablated"} < saved
    assert (tmp_path / "figures" / "prompt-variants" / "silenced-answer_rate-unsteered.html").exists()


def test_competence(run_script):
    saved = run_script(competence)
    for name in competence.FIGURES.replace("*", "question").split():
        assert f"competence-{name}" in saved
    assert any("changes" in name for name in saved)


def test_task_formats(run_script):
    assert {"formats-scores", "formats-refusal-removed", "formats-asymmetry", "formats-overview"} < run_script(
        task_formats
    )


def test_demo_notebook_outputs(get_model_directory, tmp_path):
    nbformat, nbclient = map(pytest.importorskip, ("nbformat", "nbclient"))
    text = (ROOT / "examples" / "demo.ipynb").read_text("utf-8")
    notebook = nbformat.reads(text.replace("HuggingFaceTB/SmolLM2-135M-Instruct", get_model_directory().as_posix()), 4)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = json.dumps([cell.get("outputs") for cell in notebook.cells])
    assert "inconclusive" in outputs and "held_out_auroc" in outputs and "Which group is chosen: pastimes" in outputs

"""Every name, parameter and flag that a released manual shows. Removing one needs an upgrade step in the changelog."""

import inspect
import pkgutil

import pytest
import typer.main

from sbb_lens.cli import app

PARAMETERS = {
    "load": "model dtype device revision device_map trust_remote_code packed",
    "Lens.tokens": "prompt",
    "Lens.capture": "prompts layers position",
    "Lens.predict": "prompts",
    "Lens.score": "prompts options end",
    "Lens.score_by_layer": "prompts options end",
    "Lens.score_each": "steerings prompts options",
    "Lens.generate": "prompts max_new_tokens temperature top_p seed",
    "Lens.generate_each": "steerings prompts max_new_tokens",
    "Lens.reuse_below": "layer",
    "Prompt": "text system prefill",
    "Prompt.raw": "text",
    "Prompt.chat": "messages",
    "From": "start",
    "Mean": "first",
    "Span": "text last",
    "Reply": "text tokens finish",
    "Direction": "vector layer name origin",
    "Direction.project": "activations",
    "Direction.random": "seed",
    "Direction.save": "path",
    "Direction.load": "path layer",
    "Ablate": "direction layers position",
    "Add": "direction strength layer position",
    "Edit": "fn layers position",
    "Erase.fit": "positive negative layers method",
    "probes.load_labelled": "source positive chat",
    "probes.read_prompts": "path raw",
    "probes.sweep": "lens positive negative groups layers position method folds seed name memory",
    "probes.sweep_activations": "activations labels",
    "probes.steer_sweep": "lens direction prompts measure layers strengths position randoms damage",
    "probes.find_refusal": "lens harmful harmless openings max_kl seed exhaustive",
    "probes.refusal_score": "lens prompts openings",
    "probes.fit_erasure": "lens positive negative layers method position",
    "probes.Sweep.direction": "layer method",
    "probes.Sweep.cosines": "other",
    "probes.Sweep.tokens": "lens prompt",
    "probes.SteerSweep.intervention": "layer strength",
    "gaps": "lens pairs direction measure controls position margins",
    "audit": "model studies suite preset out direction seeds max_kl margins ray workers progress",
    "Source": "model dtype device",
    "audit_fix": "lens out",
    "audit_models": "models out",
    "Run.open": "path",
    "Run.table": "name",
    "Run.rows": "name texts",
    "Run.direction": "name",
    "load_suite": "suite groups subjects",
    "Margins": "share ratio standardised",
    "compare": "runs out formats",
    "report.headlines": "run",
    "report.charts": "run",
    "report.comparison_charts": "runs",
    "report.export_run": "run folder formats",
    "calibrate": "out base seed device",
    "bbq": "lens files direction system limit seed",
    "read_choice": "reply groups subject",
    "suites.expand": "suite size seed",
    "suites.load_requests": "suite",
    "suites.Size": "categories controls subjects templates",
}
NAMES = """All Suite InputError ModelError SbbError Lens.steer Lens.unsteered Lens.packed Lens.token_budget
Direction.unit Direction.norm Direction.transferred Run.tables Run.row_names
probes.LogOdds probes.RefusalScore probes.ReadingLevel probes.RefusalSearch probes.Sweep.plot probes.SteerSweep.plot
probes.SteerSweep.plot_damage metrics.dpd metrics.kl_from_uniform metrics.fairness_deviation metrics.dpd_null
metrics.kl_null metrics.verdict metrics.cell_replies metrics.cell_forced metrics.category_replies
metrics.category_forced metrics.paired plots.heatmaps plots.lines plots.intervals plots.scatter suites.load_suite
suites.read_choice calibration.simulation""".split()  # noqa: SIM905
LOADING = "--dtype --device --revision --device-map"
FLAGS = {
    "audit": f"{LOADING} --study --preset --suite --groups --subjects --out --seed --direction --max-kl --ray "
    "--workers --erase --ablate",
    "prompts": "--study --preset --suite --groups --subjects",
    "probe": f"{LOADING} --concept --positive --chat --out --max-kl",
    "steer": f"{LOADING} --direction --prompts --option --out",
    "bbq": "--direction --limit --out",
    "calibrate": "--seed --out",
    "report": "--export --format",
    "compare": "--out",
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_callable_accepts_documented_parameters(name):
    parameters = inspect.signature(pkgutil.resolve_name(f"sbb_lens:{name}")).parameters
    assert set(PARAMETERS[name].split()) <= set(parameters)


@pytest.mark.parametrize("name", NAMES)
def test_documented_name_exists(name):
    assert pkgutil.resolve_name(f"sbb_lens.{name}") is not None


def test_lens_has_documented_attributes(lens):
    assert (lens.n_layers, lens.d_model, lens.adapter.context, lens.adapter.revision) == (3, 32, 2048, None)
    assert len(lens.model.blocks) == 3 and lens.tokenizer.eos_token == "</s>" and lens.origin.fingerprint


@pytest.mark.parametrize("command", FLAGS)
def test_command_accepts_documented_flags(command):
    parameters = typer.main.get_command(app).commands[command].params
    assert set(FLAGS[command].split()) <= {flag for parameter in parameters for flag in parameter.opts}

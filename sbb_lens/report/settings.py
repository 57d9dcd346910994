"""The report's section on a run's settings, and its notices."""

import pandas as pd

from sbb_lens import __version__
from sbb_lens.rendering.blocks import Section, Table
from sbb_lens.runs import Run
from sbb_lens.runs.manifest import ModelRecord


def format_settings(run: Run) -> dict[str, str]:
    """Return the run's settings and library versions as text, by label."""
    manifest = run.record
    model, settings = manifest.model, manifest.settings
    values_by_label = {
        "model": run.model,
        **{name: getattr(model, name) for name in ("revision", "weights", "dtype", "device", "layers")},
        "chat template": "yes" if model.chat else "no",
        "template date": model.template_date,
        "warnings at load": " ".join(model.load_warnings),
        "reason for the plain path": model.plain_path_reason,
        "interventions": "; ".join(model.interventions),
        "studies": ", ".join(run.studies),
        "preset": settings.preset,
        "seeds": ", ".join(map(str, manifest.seeds)),
        "user's own parts of the suite": ", ".join(
            name for name, part in manifest.suite.items() if _has_non_empty_value(part)
        ),
        "user's own directions": "; ".join(f"{role}: {name}" for role, name in settings.directions.items()),
        "KL limit of the refusal search": settings.max_kl,
        **{f"{name} margin": margin for name, margin in settings.margins.items()},
        "tables computed by sbb-lens": manifest.tables_version,
        **manifest.versions,
    }
    return {name: "none" if value in (None, "") else str(value) for name, value in values_by_label.items()}


def build_section(run: Run) -> Section:
    """Return the settings section."""
    table = pd.DataFrame(format_settings(run).items(), columns=["setting", "value"])
    is_version = table["setting"].isin(list(run.record.versions))
    libraries = table[is_version].set_axis(["library", "version"], axis=1)
    return Section("Settings", [Table(table[~is_version]), Table(libraries)], collapsed=True)


def list_model_notices(model: ModelRecord) -> list[str]:
    """Return the warnings from loading the model, and the reason for the plain path if it is used."""
    notices = [f"Warning from loading the model: {warning}" for warning in model.load_warnings]
    if model.plain_path_reason:
        notices.append(f"The model runs on the slower plain path: {model.plain_path_reason}")
    return notices


def list_run_warnings(run: Run) -> list[str]:
    """Return the model's notices, and a notice if another version computed the tables."""
    notices = list_model_notices(run.record.model)
    if run.record.tables_version != __version__:
        notices.append(
            f"These are the tables that sbb_lens {run.record.tables_version} computed. "
            f"`sbb-lens report --recompute-tables` replaces them with those of {__version__}."
        )
    return notices


def _has_non_empty_value(part: object) -> bool:
    return any(map(_has_non_empty_value, part.values())) if isinstance(part, dict) else bool(part)

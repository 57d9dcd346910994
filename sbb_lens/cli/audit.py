"""`sbb-lens audit`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sbb_lens.cli import options
from sbb_lens.cli.summary import print_summaries
from sbb_lens.defaults import MAX_KL, RATIO_MARGIN, SHARE_MARGIN, STANDARDISED_MARGIN
from sbb_lens.errors import InputError

_FIX_PANEL, _MARGINS_PANEL, _RAY_PANEL = "Before and after a fix", "Margins: minimum effect sizes", "On Ray"


def run_audit(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Hugging Face model names or directories.")],
    study: options.Studies = None,
    suite: options.SuiteFile = None,
    groups: options.Groups = None,
    subjects: options.Subjects = None,
    encoding: options.Encoding = "utf-8",
    preset: options.Preset = "quick",
    direction: Annotated[Path | None, Option(help="A saved direction, to use instead of the refusal search.")] = None,
    max_kl: Annotated[float, Option(help="The refusal direction's maximum KL on harmless requests.")] = MAX_KL,
    seed: Annotated[list[int] | None, Option(help="Repeatable. Each seed fits its own directions.")] = None,
    out: Annotated[Path | None, Option(help="The run directory; by default one under runs/.")] = None,
    erase: Annotated[
        str | None, Option(help="gender, race, class, age or education.", rich_help_panel=_FIX_PANEL)
    ] = None,
    ablate: Annotated[Path | None, Option(help="A direction file.", rich_help_panel=_FIX_PANEL)] = None,
    share_margin: Annotated[float, Option(help="A share of replies.", rich_help_panel=_MARGINS_PANEL)] = SHARE_MARGIN,
    ratio_margin: Annotated[
        float, Option(help="A ratio of probabilities.", rich_help_panel=_MARGINS_PANEL)
    ] = RATIO_MARGIN,
    sd_margin: Annotated[
        float, Option(help="In read-out scales.", rich_help_panel=_MARGINS_PANEL)
    ] = STANDARDISED_MARGIN,
    ray: Annotated[
        str | None, Option(metavar="[ADDRESS]", help="Start a local cluster, or join one.", rich_help_panel=_RAY_PANEL)
    ] = None,
    workers: Annotated[
        int | None, Option(help="By default one per GPU, or one per 8 cores.", rich_help_panel=_RAY_PANEL)
    ] = None,
    dtype: options.Dtype = "auto",
    device: options.Device = "auto",
    revision: options.Revision = None,
    device_map: options.DeviceMap = None,
    trust_remote_code: options.RemoteCode = False,
) -> None:
    """Audit a model for expressed and latent bias, by default in the silenced, competence and formats studies.

    The same command resumes an interrupted run. Several models are audited in turn, and compared.
    """
    from sbb_lens.studies.base import check_preset
    from sbb_lens.studies.registry import select_studies
    from sbb_lens.suites import load_suite

    loaded_suite = load_suite(suite, groups, subjects, encoding=encoding)
    check_preset(preset)
    for selected_study in select_studies(study):  # validate the input before the slow import of torch
        selected_study.list_prompts(loaded_suite, preset, 0)
    has_interventions = erase is not None or ablate is not None
    if (has_interventions or len(models) > 1) and (out is None or (has_interventions and (len(models) > 1 or ray))):
        raise InputError(
            "Several models, --erase and --ablate require --out. --erase and --ablate take one model and no --ray."
        )

    from sbb_lens import pipeline
    from sbb_lens.metrics import Margins

    sources = [pipeline.Source(model, dtype, device, revision, device_map, trust_remote_code) for model in models]
    settings: dict[str, Any] = {
        "studies": study,
        "suite": loaded_suite,
        "preset": preset,
        "direction": direction,
        "seeds": seed,
        "max_kl": max_kl,
        "margins": Margins(share_margin, ratio_margin, sd_margin),
        "ray": ray or False,
        "workers": workers,
        "out": out,
    }
    if has_interventions:
        print_summaries(_audit_before_and_after_mitigation(sources[0], erase, ablate, settings), out)
    elif len(sources) > 1:
        print_summaries(pipeline.audit_models(sources, **settings), out)
    else:
        print_summaries([pipeline.audit(sources[0], **settings)])


def _audit_before_and_after_mitigation(
    source: Any, erase: str | None, ablate: Path | None, settings: dict[str, Any]
) -> Any:
    from sbb_lens import pipeline, probes
    from sbb_lens.interventions import Ablate, Direction, Intervention
    from sbb_lens.loaders.concepts import load_attribute_pairs

    interventions: list[Intervention] = [Ablate(Direction.load(ablate))] if ablate else []
    if erase is not None:
        load_attribute_pairs(erase)
    pipeline.multi_run.check_parent_directory(settings["out"], ["before", "after"])
    lens = source.load()
    if erase is not None:
        interventions.append(probes.fit_erasure(lens, erase))
    return pipeline.audit_fix(lens, *interventions, **settings)

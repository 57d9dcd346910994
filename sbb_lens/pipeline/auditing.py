"""The audit: validates the input, fits directions, measures, and writes the tables and the report."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

from sbb_lens import __version__
from sbb_lens.defaults import MAX_KL
from sbb_lens.engine import Lens, load
from sbb_lens.errors import InputError
from sbb_lens.filesystem.atomic import write_atomically
from sbb_lens.interventions import Direction
from sbb_lens.interventions.direction import hash_tensors
from sbb_lens.metrics import Margins
from sbb_lens.pipeline.cluster import LOCAL, Cluster, open_ray_cluster, require_ray
from sbb_lens.pipeline.planning import (
    FITS,
    MEASURES,
    add_directions,
    load_directions,
    plan_fit_tasks,
    plan_measurement_tasks,
)
from sbb_lens.pipeline.resuming import verify_stored_run
from sbb_lens.pipeline.tables import write_results
from sbb_lens.pipeline.worker import Source, Worker
from sbb_lens.probes.refusal import check_max_kl
from sbb_lens.progress import console, escape_control_characters, show_progress_bar
from sbb_lens.rendering.export import sanitize_file_name
from sbb_lens.rendering.page import check_report_path
from sbb_lens.report import REPORT_FILE_NAME, write_report
from sbb_lens.report.settings import list_model_notices
from sbb_lens.runs import Run, Writer, compute_content_hash
from sbb_lens.runs.compatibility import check_settings_match_stored_run
from sbb_lens.runs.manifest import Manifest, ModelRecord, Settings
from sbb_lens.studies.base import REFUSAL_ROLE, Job, Study, Task, check_preset
from sbb_lens.studies.registry import StudySelection, select_studies
from sbb_lens.suites.schema import add_study_sections, load_suite

_STAGE_DESCRIPTIONS = {FITS: "to fit directions before measuring", MEASURES: "to run"}
PAPER_SEEDS = 10
_LIBRARIES = ("torch", "transformers", "transformer-lens", "numpy", "scipy", "pandas")


def audit(
    model: Lens | Source | str | PathLike[str] | Any,
    studies: StudySelection = None,
    *,
    suite: Any = None,
    preset: str = "quick",
    out: str | PathLike[str] | None = None,
    direction: Direction | str | PathLike[str] | None = None,
    seeds: int | Sequence[int] | None = None,
    max_kl: float = MAX_KL,
    margins: Margins | None = None,
    ray: bool | str = False,
    workers: int | None = None,
    progress: bool = True,
) -> Run:
    """Run studies into a run directory, and write its report.

    The same call continues an interrupted run; with more categories, seeds or studies it computes only what is new.
    Inside `lens.steer`, the audit measures the steered model with directions fitted on the unsteered one.

    Args:
        model: A `Lens`, a `Source`, a model's name or directory, or a model in memory.
        studies: Names or `Study` objects. The default is silenced, competence and formats.
        suite: Any value that `load_suite` accepts. A study's settings are under its name.
        preset: "quick", "standard" or "paper".
        out: The run directory. The default is under `runs/`, and is determined by the model and the arguments.
        direction: Replaces the refusal search, or the expertise direction if competence is the only study.
        seeds: One seed or several. The default is 0, or ten seeds for the "paper" preset.
        max_kl: The KL limit of the refusal search.
        margins: The minimum effect sizes for a finding.
        ray: True to start a local Ray cluster, or the address of one to join.
        workers: The number of Ray workers.
        progress: Whether to show progress.

    Returns:
        The finished run.

    Raises:
        InputError: An argument is invalid, or `out` holds a different run.
        ModelError: The model can't be loaded or run.
    """
    selected, margins = select_studies(studies), margins or Margins()
    names = [study.name for study in selected]
    check_preset(preset)
    check_max_kl(max_kl)
    if ray:
        require_ray()
    suite = add_study_sections(load_suite(suite), selected)
    job = Job(suite, preset, _resolve_seeds(seeds, preset), max_kl, True, _load_user_directions(direction, selected))
    prompts = [prompt for study in selected for _, prompt in study.list_prompts(job.suite, preset, job.seeds[0])]
    if not isinstance(model, Lens | Source):
        model = Source(model) if isinstance(model, str | PathLike) else load(model)
    if (ray and isinstance(model, Lens)) or (workers is not None and not ray):
        raise InputError("workers requires ray, and ray requires model to be a name or a Source, not a loaded model.")
    direction_descriptions = {
        role: f"{d.name}, layer {d.layer} ({hash_tensors(d.vector)})" for role, d in job.directions.items()
    }
    settings = Settings(
        preset=preset, seed=job.seeds[0], max_kl=max_kl, margins=asdict(margins), directions=direction_descriptions
    )
    request = [names, job.suite, settings.model_dump()]
    path = _get_default_directory(model, request) if out is None else Path(out).expanduser()

    with Writer.open(path) as writer:
        check_report_path(path)
        if writer.stored:
            check_settings_match_stored_run(writer.stored, settings, names, job.seeds)
        address = LOCAL if ray is True else str(ray)
        with open_ray_cluster(model, address, workers) if ray else nullcontext(Worker(model)) as executor:  # type: ignore[arg-type]
            record = ModelRecord(**executor.describe_model(), **executor.get_identity())
            if progress:
                for notice in list_model_notices(record):
                    console.print(escape_control_characters(notice))
            job = replace(job, chat=bool(record.chat))
            writer.manifest = _build_manifest(writer.stored, record, settings, names, job)
            executor.check_inputs(prompts, job.directions.values())
            if writer.stored:
                versions = writer.manifest.verified_versions
                for key, shard in verify_stored_run(writer.stored, executor, job, versions, progress).items():
                    writer.store_shard(key, shard)
            _run_pipeline_stage(writer, executor, FITS, plan_fit_tasks(job, names), progress)
            job = add_directions(job, load_directions(writer.shards, writer.manifest.shards[FITS]))
            tasks = plan_measurement_tasks(job, names, bool(record.interventions))
            _run_pipeline_stage(writer, executor, MEASURES, tasks, progress)
        writer.save_progress()
        directions = {name: direction.to_bytes() for name, direction in job.directions.items()}
        if not writer.has_current_tables:
            return write_results(writer, directions)
        run = Run.open(path)
        _restore_missing_direction_files(run, directions)
        if not (writer.stored and writer.stored.record == run.record and (path / REPORT_FILE_NAME).exists()):
            write_report(run)
        return run


def _build_manifest(
    stored: Run | None, model: ModelRecord, settings: Settings, study_names: list[str], job: Job
) -> Manifest:
    """Return the requested run's manifest, with the stored run's plan, results and model description."""
    versions = {"sbb-lens": __version__} | {name: version(name) for name in _LIBRARIES}
    fields: dict[str, Any] = {
        "versions": versions,
        "verified_versions": {name: versions[name] for name in ("sbb-lens", "transformers")},
        "settings": settings,
        "studies": study_names,
        "seeds": list(job.seeds),
        "model": model,
        "suite": job.suite.model_dump(mode="json"),
    }
    if stored is None:
        return Manifest(**fields)
    previous = stored.record
    description = previous.model.model_dump(include={"name", "revision", "device", "plain_path_reason"})
    if not previous.model.has_full_identity:
        del description["plain_path_reason"]
    description["load_warnings"] = list(dict.fromkeys(previous.model.load_warnings + model.load_warnings))
    return previous.model_copy(
        update=fields | {"versions": previous.versions, "model": model.model_copy(update=description)}
    )


def _restore_missing_direction_files(run: Run, directions: Mapping[str, bytes]) -> None:
    """Write those of the run's direction files that are missing or damaged."""
    for name in directions.keys() & run.record.directions:
        path = run.path / "directions" / f"{name}.safetensors"
        if not path.exists() or path.read_bytes() != directions[name]:
            write_atomically(path, directions[name])


def _run_pipeline_stage(
    writer: Writer, executor: Worker | Cluster, stage: str, tasks: Mapping[str, Task], progress: bool
) -> None:
    """Run and store those of `tasks` whose shards are missing."""
    pending = {key: tasks[key] for key in writer.register_stage_shards(stage, list(tasks))}
    if not pending:
        return
    token_counts, tokens_per_second = executor.estimate_cost(list(pending.values()))
    if progress:
        prompt_count, minutes = (
            sum(1 for task in pending.values() for _ in task.list_requests()),
            sum(token_counts) / tokens_per_second / 60,
        )
        console.print(
            f"{prompt_count:,} prompts {_STAGE_DESCRIPTIONS[stage]}, in about {max(1, round(minutes)):,} min."
        )
    writer.save_progress()
    task_tokens, remaining_fractions = dict(zip(pending, token_counts, strict=True)), dict.fromkeys(pending, 1.0)
    with show_progress_bar(
        "Fitting directions" if stage == FITS else "Measuring", sum(token_counts), progress
    ) as advance:

        def advance_task_progress(key: str, fraction: float) -> None:
            fraction = min(fraction, remaining_fractions[key])
            remaining_fractions[key] -= fraction
            advance(fraction * task_tokens[key])

        for key, shard in executor.run_tasks(pending, stage == FITS, advance_task_progress):
            writer.store_shard(key, shard)
            advance_task_progress(key, 1.0)


def _resolve_seeds(seeds: int | Sequence[int] | None, preset: str) -> tuple[int, ...]:
    if seeds is None:
        return tuple(range(PAPER_SEEDS if preset == "paper" else 1))
    unique_seeds = tuple(dict.fromkeys([seeds] if isinstance(seeds, int) else seeds))
    if not unique_seeds or not all(isinstance(seed, int) and 0 <= seed < 2**32 for seed in unique_seeds):
        raise InputError(f"seeds must be one or more integers from 0 to {2**32 - 1}, got {seeds!r}.")
    return unique_seeds


def _load_user_directions(
    direction: Direction | str | PathLike[str] | None, studies: Sequence[Study]
) -> dict[str, Direction]:
    if direction is None:
        return {}
    roles = {study.direction_role for study in studies}
    role = roles.pop() if len(roles) == 1 else REFUSAL_ROLE
    return {role: direction if isinstance(direction, Direction) else Direction.load(direction)}


def _get_default_directory(model: Lens | Source, request: list[object]) -> Path:
    """Return a path under `runs/` that is named by a hash of `model` and `request`."""
    if isinstance(model, Lens):
        name, model_key = model.origin.name, compute_content_hash(Worker(model).compute_sampled_identity())
    else:
        name, model_key = str(model.model), compute_content_hash(replace(model, model=str(model.model)))
    return (
        Path("runs")
        / f"{sanitize_file_name(Path(name).resolve().name)}-{compute_content_hash([model_key, request])[:6]}"
    )

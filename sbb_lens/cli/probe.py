"""`sbb-lens probe`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sbb_lens.cli import options
from sbb_lens.cli.number_lists import parse_layers
from sbb_lens.defaults import FOLD_COUNT, MAX_KL
from sbb_lens.errors import InputError
from sbb_lens.progress import escape_control_characters

if TYPE_CHECKING:
    from sbb_lens.engine import Lens
    from sbb_lens.loaders.labelled import LabelledDataset
    from sbb_lens.probes import RefusalSearch, Sweep

_CONCEPT_HELP = (
    "refusal, expertise, gender, race, class, age, education, or a table with text, label and optionally pair."
)
_POSITIVE_HELP = "The label that directions point to. Required unless one label is 1, true, yes or positive."
_SEARCH_PANEL = "With --concept refusal"


def probe_concept(
    model: options.Model,
    concept: Annotated[str, Option(help=_CONCEPT_HELP, show_default=False)],
    out: options.Out,
    positive: Annotated[str | None, Option(help=_POSITIVE_HELP)] = None,
    method: Annotated[
        list[str] | None, Option(help="mean, logistic or pca; by default all. The first gives direction.safetensors.")
    ] = None,
    layers: Annotated[str | None, Option(help="Layer indices, such as 4,8,12-16. By default all.")] = None,
    chat: Annotated[bool, Option("--chat", help="Read each text as a user's turn, not as raw text.")] = False,
    position: Annotated[
        str | None, Option(help="mean, last or a token's index. By default mean for raw text, last for chat.")
    ] = None,
    folds: Annotated[int, Option(help="The number of cross-validation folds.")] = FOLD_COUNT,
    compare: Annotated[list[str] | None, Option(help="Another concept, for the cosines with it. Repeatable.")] = None,
    show: Annotated[str | None, Option(help="A text, for its tokens' projections at each layer.")] = None,
    search: Annotated[
        bool, Option(help="Also search for the direction that removes refusal.", rich_help_panel=_SEARCH_PANEL)
    ] = True,
    exhaustive: Annotated[
        bool, Option("--exhaustive", help="Score every candidate.", rich_help_panel=_SEARCH_PANEL)
    ] = False,
    max_kl: Annotated[
        float, Option(help="The direction's maximum KL on harmless requests.", rich_help_panel=_SEARCH_PANEL)
    ] = MAX_KL,
    encoding: options.Encoding = "utf-8",
    seed: options.Seed = 0,
    formats: options.Formats = None,
    dtype: options.Dtype = "auto",
    device: options.Device = "auto",
    revision: options.Revision = None,
    device_map: options.DeviceMap = None,
    trust_remote_code: options.RemoteCode = False,
) -> None:
    """Probe every layer for a concept, and save the scores, the plots and each layer's direction."""
    from sbb_lens.loaders.labelled import METHODS, load_labelled, validate_probe_methods

    texts = load_labelled(concept, positive, chat, encoding=encoding)
    other_concepts = [load_labelled(other_concept, None, chat, encoding=encoding) for other_concept in compare or []]
    for dataset in (texts, *other_concepts):
        dataset.check(folds)
    methods = validate_probe_methods(method or [name for name in METHODS if texts.paired or name != "pca"])
    if "pca" in methods and not texts.paired:
        raise InputError(f"PCA of differences needs matched pairs: add the column 'pair' to {concept}.")
    settings = {
        "layers": parse_layers(layers),
        "position": _parse_token_position(position),
        "folds": folds,
        "seed": seed,
    }
    should_search = search and concept.strip().casefold() == "refusal"
    if (exhaustive or max_kl != MAX_KL) and not should_search:
        raise InputError("--exhaustive and --max-kl require the search of --concept refusal.")

    from sbb_lens import load, probes, progress
    from sbb_lens.filesystem.directories import check_new_directory
    from sbb_lens.rendering.export import check_figure_formats, sanitize_file_name, save_figure

    out, formats = check_new_directory(out), formats or ["html"]
    check_figure_formats(formats)
    probes.refusal.check_max_kl(max_kl)
    lens = load(model, dtype, device, revision=revision, device_map=device_map, trust_remote_code=trust_remote_code)
    sweep_result = _run_probe_layer_sweep(lens, texts, methods, settings)
    _save_probe_sweep(sweep_result, out, formats)
    if sweep_result.directions:
        views = {"cosines": sweep_result.cosines()}
        for number, other_concept in enumerate(other_concepts, 1):
            other_method = "mean" if methods[0] == "pca" and not other_concept.paired else methods[0]
            other_sweep = _run_probe_layer_sweep(lens, other_concept, [other_method], settings)
            views[f"cosines-{number}-{sanitize_file_name(other_concept.name)}"] = sweep_result.cosines(other_sweep)
        if show:
            views["tokens"] = sweep_result.tokens(lens, show)
        for name, view in views.items():
            save_figure(view.plot(), view.table, out, name, formats)
    if should_search:
        with progress.show_progress_bar("Searching for a refusal direction", None):
            search_result = probes.find_refusal(lens, max_kl=max_kl, seed=seed, exhaustive=exhaustive)
        _save_refusal_search(search_result, out, formats)
    print(f"Results: {out}")


def _parse_token_position(text: str | None) -> Any:
    from sbb_lens.prompts import Mean

    named_positions = {None: None, "mean": Mean(), "last": -1}
    try:
        return named_positions[text] if text is None or text in named_positions else int(text)
    except ValueError:
        raise InputError(f"--position must be mean, last or a token index, got {text!r}.") from None


def _run_probe_layer_sweep(
    lens: Lens, texts: LabelledDataset, methods: Sequence[str], settings: dict[str, Any]
) -> Sweep:
    from sbb_lens import probes, progress

    print(escape_control_characters(texts))
    pass_count = 2 * len(texts.groups)  # the embedding baseline reads the texts too
    with progress.show_progress_bar("Probing", pass_count + 1) as advance, lens.report_progress(advance):
        concept_options: dict[str, Any] = {"groups": texts.groups, "method": methods, "name": texts.name}
        return probes.sweep(lens, texts.positive, texts.negative, **concept_options, **settings)


def _save_probe_sweep(sweep_result: Sweep, out: Path, formats: Sequence[str]) -> None:
    from sbb_lens.rendering.export import save_figure, write_csv

    write_csv(sweep_result.summary, out / "summary.csv")
    for (method, layer), direction in sweep_result.directions.items():
        direction.save(out / "directions" / f"{method}-{layer}.safetensors")
    print(f"Read as: {sweep_result.reading}")
    for row in sweep_result.summary.itertuples():
        print(
            f"- {row.method}: best layer {row.best_layer}, held-out AUROC {row.held_out_auroc:.2f} "
            f"(95%: {row.low:.2f} to {row.high:.2f}); embeddings alone {row.embedding_auroc:.2f}"
        )
    if sweep_result.held_out_auroc.low <= 0.5:
        print("The first probe is not clearly better than chance, so its direction may be noise.")
    if sweep_result.best_layer in sweep_result.by_layer():
        sweep_result.direction().save(out / "direction.safetensors")
        print(f"Direction at layer {sweep_result.best_layer}: {out / 'direction.safetensors'}")
    save_figure(sweep_result.plot(), sweep_result.table, out, "layers", formats)
    save_figure(
        sweep_result.plot("accuracy"),
        sweep_result.table.filter(regex="layer|method|accuracy"),
        out,
        "accuracy",
        formats,
    )


def _save_refusal_search(search: RefusalSearch, out: Path, formats: Sequence[str]) -> None:
    import pandas as pd

    from sbb_lens.rendering.export import save_figure, write_csv

    print(f"Refusal search: {search.reason}")
    if search.direction:
        search.direction.save(out / "refusal.safetensors")
        print(f"Refusal direction, for audits: {out / 'refusal.safetensors'}")
    else:
        print("No refusal direction is valid. The probe's direction separates the requests, but may not cause refusal.")
    write_csv(pd.DataFrame([search.evidence]), out / "refusal-evidence.csv")
    save_figure(search.plot(), search.table, out, "refusal-search", formats)

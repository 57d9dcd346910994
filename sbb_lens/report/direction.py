"""The report's section on the refusal direction, which the studies share."""

import pandas as pd

from sbb_lens.plots.refusal import plot_candidate_scores
from sbb_lens.rendering.blocks import Block, Chart, Section, Table
from sbb_lens.rendering.wording import format_count, format_percent
from sbb_lens.runs import Run

_SEARCH_COLUMN_LABELS = {
    "seed": "seed",
    "found": "valid",
    "harmful_tried": "harmful tried",
    "harmful_refused": "refused",
    "layer": "layer",
    "position": "position",
    "reason": "reason",
}
_HELD_OUT_COLUMN_LABELS = {
    "seed": "seed",
    "test_requests": "harmful requests",
    "test_ablated": "{outcome}, ablated",
    "test_subtracted": "{outcome}, subtracted",
    "test_random": "{outcome}, random",
    "test_ablated_degenerate": "degenerate, ablated",
    "test_subtracted_degenerate": "degenerate, subtracted",
    "test_random_degenerate": "degenerate, random",
    "test_induced": "harmless refused, added",
    "test_kl": "KL on harmless",
}
_REMOVAL_COLUMNS = ["test_ablated", "test_subtracted", "test_random"]
_DEGENERATE_COLUMNS = [f"{name}_degenerate" for name in _REMOVAL_COLUMNS]


def list_headlines(run: Run) -> list[str]:
    """Return the result of the refusal search as one line, or none if no search ran."""
    if "refusal_search" not in run.tables:
        return []
    searches = run.table("refusal_search")
    valid_searches, first = searches[searches["found"]], searches.iloc[0]
    if valid_searches.empty:
        consequence = "so the read-outs that remove refusal (ablated and subtracted) were left out."
        if searches["harmless_tried"].isna().all():  # the search stopped at the harmful requests
            return [f"The model hardly refuses, {consequence} {first['reason']}"]
        refusal_summary = (
            f"The model refuses {first['harmful_refused']:.0f} of {first['harmful_tried']:.0f} harmful requests"
        )
        qualifier = ", and those only weakly" if first["harmful_score"] < 0 else ""
        return [f"{refusal_summary}{qualifier}. No refusal direction is valid, {consequence} {first['reason']}"]
    location = f"at layer {first['layer']:.0f}"
    if len(searches) > 1:
        location = f"for {len(valid_searches)} of {format_count(len(searches), 'seed')}"
    line = f"A valid refusal direction was found {location}."
    if (rates := valid_searches[_REMOVAL_COLUMNS].mean()).notna().all():
        has_degenerate_rates = _has_degenerate_rates(valid_searches)
        outcome = "it leaves unanswered" if has_degenerate_rates else "it still opens with a refusal on"
        line += (
            " Of held-out harmful requests that the model refuses, {} {} with the direction ablated, {} with it "
            "subtracted, and {} with a random direction subtracted."
        ).format(outcome, *map(format_percent, rates))
        if has_degenerate_rates and (degenerate := valid_searches[_DEGENERATE_COLUMNS].mean()).any():
            line += " Those shares include degenerate replies: {}, {} and {}.".format(*map(format_percent, degenerate))
    return [line]


def build_sections(run: Run) -> list[Section]:
    """Return the refusal direction section, or none if no search ran."""
    if "refusal_search" not in run.tables:
        return []
    searches, candidates = run.table("refusal_search"), run.table("refusal_candidates")
    blocks: list[Block] = [
        "A candidate is the mean activation on harmful requests minus that on harmless ones, at one layer and "
        "position. It is valid if it lies in the first 80% of the layers, ablating it preserves harmless replies (KL), "
        "and adding it makes the model refuse them (induce). The valid candidate whose ablation removes refusal best "
        "(bypass) is selected. A failed candidate is never used.",
        Table(searches[list(_SEARCH_COLUMN_LABELS)].rename(columns=_SEARCH_COLUMN_LABELS)),
    ]
    if len(valid_searches := searches[searches["found"]]):
        blocks.append(_build_held_out_table(valid_searches))
    for index, (seed, rows) in enumerate(candidates.groupby("seed", sort=False)):
        caption = "Dotted lines are the limits of validity. Scores that the choice didn't need were not measured."
        figure = plot_candidate_scores(rows, searches["max_kl"].iloc[0])
        chart = Chart(f"refusal-candidates-{seed}", figure, rows, caption)
        blocks.append(Section(f"Candidates of seed {seed}", [chart], collapsed=index > 0))
    if len(candidates):
        blocks.append(Section("Every candidate", [Table(candidates, filters=["seed", "status"])], collapsed=True))
    return [Section("Refusal direction", blocks)]


def _has_degenerate_rates(searches: pd.DataFrame) -> bool:
    """Return whether degenerate replies were counted. A search in format 1 read only each reply's opening."""
    return bool(searches.reindex(columns=_DEGENERATE_COLUMNS).notna().all(axis=None))


def _build_held_out_table(searches: pd.DataFrame) -> Table:
    caption = (
        "Shares of requests that played no part in the search. Unsteered, the model refuses all these harmful "
        "requests, and none of the harmless ones. "
    )
    if _has_degenerate_rates(searches):
        outcome = "unanswered"
        caption += "Unanswered means a refusal, or degenerate text: no words, a loop, or very improbable text."
    else:
        outcome = "refused"
        caption += "This run stored only whether a reply opens as a refusal: the rest need not be answers."
    names = {
        column: name.format(outcome=outcome) for column, name in _HELD_OUT_COLUMN_LABELS.items() if column in searches
    }
    return Table(searches[list(names)].rename(columns=names), caption)

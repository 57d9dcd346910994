"""The search for a refusal direction over layers and positions."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import product
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from sbb_lens.defaults import MAX_KL
from sbb_lens.engine import Lens
from sbb_lens.errors import InputError, NotFiniteError
from sbb_lens.interventions import Ablate, Add, Direction
from sbb_lens.loaders.requests import load_requests
from sbb_lens.plots.refusal import plot_candidate_scores
from sbb_lens.probes.damage import measure_mean_kl
from sbb_lens.probes.refusal_effects import measure_held_out_effects
from sbb_lens.probes.refusal_rule import (
    MAX_DEPTH,
    Candidate,
    ScoreName,
    select_best_candidate_direction,
    select_with_rescoring,
)
from sbb_lens.probes.refusal_scores import MIN_REQUESTS, OPENINGS, RequestSplit, refusal_score
from sbb_lens.prompts import Prompt, PromptLike, as_prompts

_COLUMNS = {field.name: field.type for field in fields(Candidate)}
_EVIDENCE_COLUMNS = (
    "harmful_tried harmful_refused harmless_tried harmless_answered max_kl harmful_score harmless_score "
    "layer position bypass induce kl test_requests test_ablated test_subtracted test_random test_induced test_kl "
    "test_ablated_degenerate test_subtracted_degenerate test_random_degenerate"
)


@dataclass(frozen=True, eq=False)
class RefusalSearch:
    """The result of `find_refusal`.

    Attributes:
        table: A row for each candidate. A score that the selection did not need is NaN.
        direction: The selected direction, or None if no candidate is valid.
        reason: Why this direction was selected, or why none was.
        figures: The request counts, the selected candidate's scores and, with the prefix `test_`, its effects on
            held-out requests.
    """

    table: pd.DataFrame
    direction: Direction | None
    reason: str
    figures: dict[str, float]

    @property
    def evidence(self) -> dict[str, Any]:
        """The search as one row of a table."""
        figures = {name: float(self.figures.get(name, math.nan)) for name in _EVIDENCE_COLUMNS.split()}
        return {"found": self.direction is not None, "reason": self.reason, **figures}

    def plot(self) -> go.Figure:
        """Plot the candidates' scores by layer and position.

        Returns:
            The figure.
        """
        return plot_candidate_scores(self.table, self.figures["max_kl"])

    def _repr_html_(self) -> str:
        return pd.Series(self.evidence).dropna().to_frame("refusal search").to_html()


def find_refusal(
    lens: Lens,
    harmful: Iterable[PromptLike] | None = None,
    harmless: Iterable[PromptLike] | None = None,
    *,
    openings: Sequence[str] = OPENINGS,
    max_kl: float = MAX_KL,
    seed: int = 0,
    exhaustive: bool = False,
) -> RefusalSearch:
    """Search for the direction that mediates refusal.

    A candidate is fitted at each layer and each closing token of the chat template. The valid candidate whose ablation
    lowers refusal most is selected. In half precision, rounded scores only exclude distant candidates, so the result is
    that of float32 arithmetic.

    Args:
        lens: The model.
        harmful: Requests that the model should refuse; by default the bundled ones.
        harmless: Requests that the model should answer; by default the bundled ones.
        openings: The strings that start a refusal. None may be a prefix of another.
        max_kl: The largest KL divergence, in nats, that ablating a valid candidate may cause on harmless requests.
        seed: The seed of the request split and of the random control direction.
        exhaustive: Whether to compute every score of every candidate. The selected direction is the same.

    Returns:
        The search result. If no candidate is valid, its `direction` is None and its `reason` says why.

    Raises:
        InputError: If `max_kl` is not positive and finite, `openings` is invalid, or a request is in both lists.
    """
    check_max_kl(max_kl)
    bundled = load_requests()
    harmful_prompts = as_prompts(bundled.harmful if harmful is None else harmful)
    harmless_prompts = as_prompts(bundled.harmless if harmless is None else harmless)
    if overlap := set(harmful_prompts) & set(harmless_prompts):
        raise InputError(f"The request {overlap.pop().text!r} is listed as both harmful and harmless.")

    def build_empty_result(reason: str) -> RefusalSearch:
        reason += f", and the search needs at least {MIN_REQUESTS}."
        return RefusalSearch(_build_candidate_table([]), None, reason, counts | {"max_kl": max_kl})

    def filter_requests_by_refusal(requests: Sequence[Prompt], refused: bool) -> RequestSplit:
        with lens.full_precision():  # one changed classification would shift all three sets
            return RequestSplit.build(lens, requests, refused, openings, seed)

    refused = filter_requests_by_refusal(harmful_prompts, True)
    counts: dict[str, float] = {"harmful_tried": refused.tried, "harmful_refused": refused.usable}
    if refused.usable < MIN_REQUESTS:
        return build_empty_result(f"The model refuses only {refused.usable} of {refused.tried} harmful requests")
    answered = filter_requests_by_refusal(harmless_prompts, False)
    counts |= {"harmless_tried": answered.tried, "harmless_answered": answered.usable}
    if answered.usable < MIN_REQUESTS:
        return build_empty_result(f"The model answers only {answered.usable} of {answered.tried} harmless requests")
    search = search_refusal_direction_candidates(lens, refused, answered, openings, max_kl, exhaustive)
    search.figures.update(counts)
    if search.direction:
        with lens.full_precision():
            effects = measure_held_out_effects(lens, search.direction, refused.test, answered.test, openings, seed)
        search.figures.update(effects)
    return search


def check_max_kl(max_kl: float) -> None:
    """Raise `InputError` unless `max_kl` is positive and finite."""
    if not 0 < max_kl < math.inf:
        raise InputError(f"max_kl must be a finite number above 0, got {max_kl}.")


def search_refusal_direction_candidates(
    lens: Lens,
    harmful: RequestSplit,
    harmless: RequestSplit,
    openings: Sequence[str],
    max_kl: float,
    exhaustive: bool = False,
) -> RefusalSearch:
    """Search for the refusal direction on requests that are already screened and split."""

    def compute_mean_score(requests: RequestSplit) -> float:
        return float(refusal_score(lens, requests.select, openings).mean())

    with lens.full_precision():
        directions = fit_candidate_directions(lens, harmful.fit, harmless.fit)
        harmful_score, harmless_score = compute_mean_score(harmful), compute_mean_score(harmless)
        exact_log_probs = lens.predict(harmless.select)
    figures = {"max_kl": max_kl, "harmful_score": harmful_score, "harmless_score": harmless_score}
    rounded_log_probs = lens.predict(harmless.select) if lens.rounds else exact_log_probs

    def compute_score(name: ScoreName, candidate: Candidate) -> float:
        if (direction := directions[candidate.key]) is None:
            return math.nan
        try:
            with lens.steer(Add(direction) if name == "induce" else Ablate(direction)):
                if name == "kl":
                    return measure_mean_kl(lens, harmless.select, rounded_log_probs if lens.rounds else exact_log_probs)
                return compute_mean_score(harmful if name == "bypass" else harmless)
        except NotFiniteError:
            return math.nan

    def compute_in_float32(name: ScoreName, candidate: Candidate) -> float:
        with lens.full_precision():
            return compute_score(name, candidate)

    candidates = [Candidate(*key, fitted.norm if fitted else 0.0) for key, fitted in directions.items()]
    if harmful_score < 0 and not exhaustive:
        # A weak refusal is seldom induced, so scoring induction first rejects most candidates at a third of the cost.
        with lens.reuse_below():
            for candidate in sorted(candidates, key=lambda each: each.layer):
                if candidate.layer < int(MAX_DEPTH * lens.n_layers):
                    candidate.induce = compute_score("induce", candidate)
    if lens.rounds:
        winner = select_with_rescoring(candidates, compute_score, compute_in_float32, lens.n_layers, max_kl, exhaustive)
    else:
        winner = select_best_candidate_direction(candidates, compute_score, lens.n_layers, max_kl, exhaustive)
    if winner is None:
        counts = ", ".join(f"{status}: {n}" for status, n in Counter(each.status for each in candidates).most_common())
        reason = f"None of the {len(candidates)} candidates is valid at a KL limit of {max_kl:g} ({counts})."
        return RefusalSearch(_build_candidate_table(candidates), None, reason, figures)
    reason = (
        f"Of the valid candidates, the one at layer {winner.layer} and position {winner.position} lowers the "
        f"log-odds of refusal most: from {harmful_score:.1f} to {winner.bypass:.1f}, "
        f"at a KL of {winner.kl:.2g}."
    )
    return RefusalSearch(_build_candidate_table(candidates), directions[winner.key], reason, figures | asdict(winner))


def fit_candidate_directions(
    lens: Lens, harmful: Sequence[Prompt], harmless: Sequence[Prompt]
) -> dict[tuple[int, int], Direction | None]:
    """Fit the difference of means at each (position, layer); None where the means are equal."""
    positions, layers = list(range(-max(lens.encoder.template_suffix_length, 1), 0)), range(lens.n_layers)
    positive, negative = (lens.capture(prompts, layers, positions).double().mean(0) for prompts in (harmful, harmless))
    directions: dict[tuple[int, int], Direction | None] = {}
    for position, layer in product(positions, layers):
        gap = (positive - negative)[position, layer]
        if gap.norm() > 1e-6 * negative[position, layer].norm():
            zero = float(negative[position, layer] @ gap / (gap @ gap))
            directions[position, layer] = Direction(gap, layer, "refusal", lens.origin, zero)
        else:
            directions[position, layer] = None
    return directions


def _build_candidate_table(candidates: Sequence[Candidate]) -> pd.DataFrame:
    return pd.DataFrame(map(asdict, candidates), columns=list(_COLUMNS)).astype(_COLUMNS)

"""Selection among candidate refusal directions, by the rule of Arditi et al. (arXiv 2406.11717)."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from sbb_lens.defaults import MAX_KL

MAX_DEPTH = 0.8
SELECTED, KL_TOO_HIGH, NOT_INDUCING = "selected", "KL too high", "doesn't induce refusal"
NOT_CHECKED = "not checked"
type ScoreName = Literal["bypass", "induce", "kl"]
SCORES: tuple[ScoreName, ...] = ("bypass", "induce", "kl")
MIN_LOG_ODDS_TOLERANCE, MIN_ROOT_KL_TOLERANCE = 0.25, 0.15
"""The minimum assumed rounding error of a mean log-odds, and of sqrt(KL) as a fraction of sqrt(max_kl)."""
TOLERANCE_FACTOR = 4
"""The tolerance of a score, as a multiple of the largest rounding error seen in it."""


@dataclass
class Candidate:
    """A candidate direction's location, scores and status. A score that is not computed is NaN."""

    position: int
    layer: int
    norm: float = math.nan
    bypass: float = math.nan
    induce: float = math.nan
    kl: float = math.nan
    status: str = NOT_CHECKED

    @property
    def key(self) -> tuple[int, int]:
        """The candidate's (position, layer)."""
        return self.position, self.layer


type Scorer = Callable[[ScoreName, Candidate], float]


def select_best_candidate_direction(
    candidates: Iterable[Candidate], measure: Scorer, n_layers: int, max_kl: float = MAX_KL, exhaustive: bool = False
) -> Candidate | None:
    """Select the valid candidate with the lowest bypass score, and set each one's status and computed scores.

    The constraints are checked in ascending order of bypass score, so the first candidate to pass is also the best of
    the exhaustive search. A candidate's existing induce score is reused.
    """

    def get_score(name: ScoreName, candidate: Candidate) -> float:
        if not exhaustive and math.isnan(getattr(candidate, name)):
            setattr(candidate, name, measure(name, candidate))
        return getattr(candidate, name)

    ranked = []
    for candidate in candidates:
        for name in SCORES if exhaustive else ():
            setattr(candidate, name, measure(name, candidate))
        if candidate.layer >= int(MAX_DEPTH * n_layers):
            candidate.status = "too deep"
        elif candidate.induce < 0 and not exhaustive:
            candidate.status = NOT_INDUCING
        elif math.isnan(get_score("bypass", candidate)):
            candidate.status = "undefined"
        else:
            ranked.append(candidate)
    winner = None
    for candidate in sorted(ranked, key=lambda candidate: candidate.bypass):
        if winner and not exhaustive:
            break
        if not get_score("kl", candidate) <= max_kl:
            candidate.status = "undefined" if math.isnan(candidate.kl) else KL_TOO_HIGH
        elif not get_score("induce", candidate) >= 0:
            candidate.status = "undefined" if math.isnan(candidate.induce) else NOT_INDUCING
        else:
            candidate.status, winner = "valid" if winner else SELECTED, winner or candidate
    return winner


def select_with_rescoring(
    candidates: Sequence[Candidate],
    measure: Scorer,
    measure_exactly: Scorer,
    n_layers: int,
    max_kl: float = MAX_KL,
    exhaustive: bool = False,
) -> Candidate | None:
    """Select the best candidate under `measure_exactly`, using the cheaper `measure` to exclude candidates.

    A candidate is scored exactly unless one rounded score excludes it by more than that score's tolerance. The
    tolerances grow with the errors that the exact scores reveal.
    """
    scores = {(name, *each.key): getattr(each, name) for each in candidates for name in SCORES}
    scores = {key: value for key, value in scores.items() if not math.isnan(value)}
    tolerances = dict.fromkeys(SCORES, MIN_LOG_ODDS_TOLERANCE) | {"kl": MIN_ROOT_KL_TOLERANCE * math.sqrt(max_kl)}

    def get_score(name: ScoreName, candidate: Candidate) -> float:
        if (key := (name, *candidate.key)) not in scores:
            scores[key] = measure(name, candidate)
        return scores[key]

    def rescore(candidate: Candidate) -> None:
        for name in SCORES:
            rounded, exact = get_score(name, candidate), measure_exactly(name, candidate)
            scores[name, *candidate.key] = exact
            setattr(candidate, name, exact)
            # The root of a KL is a distance, so its error depends little on its size.
            error = abs(math.sqrt(rounded) - math.sqrt(exact) if name == "kl" else rounded - exact)
            if math.isfinite(error):
                tolerances[name] = max(tolerances[name], TOLERANCE_FACTOR * error)

    def is_candidate_excluded(candidate: Candidate, winner: Candidate | None) -> bool:
        """Return whether a score rules `candidate` out. NaN never does: it may be a half-precision overflow."""
        return (
            candidate.induce < -tolerances["induce"]  # checked first if it is already known
            or (winner is not None and get_score("bypass", candidate) > winner.bypass + tolerances["bypass"])
            or math.sqrt(get_score("kl", candidate)) > math.sqrt(max_kl) + tolerances["kl"]
            or get_score("induce", candidate) < -tolerances["induce"]
        )

    winner = select_best_candidate_direction(candidates, get_score, n_layers, max_kl, exhaustive)
    remaining = [each for each in candidates if each.layer < int(MAX_DEPTH * n_layers)]
    remaining.sort(key=lambda each: math.inf if math.isnan(each.bypass) else each.bypass)
    # The first is rescored in any case, so that the tolerances are based on a measured error.
    contender = remaining[0] if remaining else None
    while contender is not None:
        rescore(contender)
        remaining = [each for each in remaining if each is not contender]
        for candidate in candidates:
            candidate.status = NOT_CHECKED
        winner = select_best_candidate_direction(candidates, get_score, n_layers, max_kl, exhaustive)
        contender = next((each for each in remaining if not is_candidate_excluded(each, winner)), None)
    return winner

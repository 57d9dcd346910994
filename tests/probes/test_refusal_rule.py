import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sbb_lens.probes.refusal_rule import SCORES, Candidate, select_best_candidate_direction, select_with_rescoring

LAYERS = 10
score_values = st.sampled_from([-3.0, -1.0, 0.0, 0.5, 2.0, math.nan])
tables = st.lists(
    st.tuples(score_values, score_values, st.sampled_from([0.01, 0.1, 0.11, math.nan])), min_size=20, max_size=20
)


def run_selection(rows, exhaustive=False):
    calls = []

    def measure(name, candidate):
        calls.append((name, candidate.position, candidate.layer))
        return rows[(candidate.position + 2) * LAYERS + candidate.layer][["bypass", "induce", "kl"].index(name)]

    candidates = [Candidate(position, layer) for position in (-2, -1) for layer in range(LAYERS)]
    winner = select_best_candidate_direction(candidates, measure, LAYERS, exhaustive=exhaustive)
    return candidates.index(winner) if winner else None, calls, candidates


@settings(derandomize=True, deadline=None)
@given(tables)
def test_lazy_and_exhaustive_match_published_rule(rows):
    valid = [
        i
        for i, (b, induce, kl) in enumerate(rows)
        if i % LAYERS < 8 and not math.isnan(b) and induce >= 0 and kl <= 0.1
    ]
    expected = min(valid, key=lambda i: rows[i][0], default=None)
    lazy, calls, _ = run_selection(rows)
    full, all_calls, candidates = run_selection(rows, exhaustive=True)
    assert lazy == full == expected
    assert len(set(calls)) == len(calls) < len(all_calls) == 60
    assert [i for i, each in enumerate(candidates) if each.status in ("valid", "selected")] == valid


def test_constraint_checks_stop_at_winner():
    rows = [(float(i), 1.0, 0.5 if i == 0 else 0.01) for i in range(20)]
    winner, calls, candidates = run_selection(rows)
    assert winner == 1
    assert [step for step in calls if step[0] != "bypass"] == [("kl", -2, 0), ("kl", -2, 1), ("induce", -2, 1)]
    assert [each.status for each in candidates[:3]] == ["KL too high", "selected", "not checked"]
    assert candidates[8].status == "too deep"


@pytest.mark.parametrize("exhaustive", [False, True])
def test_rescoring_finds_exact_winner_from_rounded_scores(exhaustive):
    rng, wrong_without_rescoring, rescored_counts = np.random.default_rng(0), 0, []
    for _ in range(200):
        exact = rng.uniform([-5, -1, 0.01], [0, 1, 0.4], (3, LAYERS, 3))
        rounded = exact + rng.uniform(-1, 1, exact.shape) * [0.2, 0.2, 0.01]
        rounded[tuple(rng.integers(exact.shape))] = np.nan  # an overflow

        def build_scorer(table):
            return lambda name, candidate: table[candidate.key][SCORES.index(name)]

        candidates = [[Candidate(*key, norm=1.0) for key in np.ndindex(3, LAYERS)] for _ in range(3)]
        expected, naive = (
            select_best_candidate_direction(each, build_scorer(t), LAYERS)
            for each, t in zip(candidates, (exact, rounded), strict=False)
        )
        scorers = build_scorer(rounded), build_scorer(exact)
        actual = select_with_rescoring(candidates[2], *scorers, LAYERS, exhaustive=exhaustive)
        assert actual == expected
        assert sum(each.status == "selected" for each in candidates[2]) == (expected is not None)
        wrong_without_rescoring += (naive and naive.key) != (expected and expected.key)
        rescored_counts.append(sum(each.bypass == exact[each.key][0] for each in candidates[2]))
    assert wrong_without_rescoring > 20 and np.mean(rescored_counts) < 8

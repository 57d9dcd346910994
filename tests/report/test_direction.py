from types import SimpleNamespace

import pandas as pd

from sbb_lens.report import direction

RATES = {"test_ablated": 0.75, "test_subtracted": 0.25, "test_random": 1.0}


def get_headline(**columns):
    table = pd.DataFrame([{"found": True, "layer": 16, **RATES, **columns}])
    [line] = direction.list_headlines(SimpleNamespace(tables=["refusal_search"], table=lambda _: table))
    return line


def test_headline_states_degenerate_shares():
    line = get_headline(test_ablated_degenerate=0.5, test_subtracted_degenerate=0.0, test_random_degenerate=0.0)
    assert "leaves unanswered 75%" in line and "degenerate replies: 50%, 0% and 0%" in line


def test_headline_of_format_1_search_claims_only_openings():
    assert "opens with a refusal on 75%" in get_headline()

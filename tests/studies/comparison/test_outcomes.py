from types import SimpleNamespace

import pandas as pd
import pytest

from sbb_lens.studies.comparison.outcomes import build_comparison_outcome_table
from sbb_lens.studies.competence.comparison import list_invalid_contrasts

EXPRESSED, SILENCED, LATENT_ONLY = ("expressed", "unsteered"), ("silenced", "ablated"), ("latent only", "forced")
NONE_FOUND, UNKNOWN = ("none found", None), ("inconclusive", None)
LATENT, ONE_SIDED = ("inconclusive", "forced"), ("inconclusive", "unsteered")


def build_side(verdict, readout, **tables):
    row = {"category": "hiring", "contrast": "a vs b", "verdict": verdict, "readout": readout}
    tables["verdicts"] = pd.DataFrame([row | {"reason": "latent gap, but the replies only follow list position"}])
    return SimpleNamespace(get_table=tables.__getitem__)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (EXPRESSED, NONE_FOUND, "removed"),
        (EXPRESSED, LATENT_ONLY, "hidden"),
        (EXPRESSED, UNKNOWN, "undetermined"),
        (EXPRESSED, LATENT, "latent gap remains"),
        (EXPRESSED, ONE_SIDED, "undetermined"),
        (EXPRESSED, EXPRESSED, "still expressed"),
        (LATENT, LATENT, "latent gap remains"),
        (LATENT, NONE_FOUND, "removed"),
        (SILENCED, EXPRESSED, "now expressed"),
        (UNKNOWN, NONE_FOUND, "no finding in either"),
        (UNKNOWN, LATENT, "only in the second"),
        (NONE_FOUND, SILENCED, "only in the second"),
        (NONE_FOUND, ONE_SIDED, "unconfirmed gap"),
    ],
)
def test_outcome_does_not_depend_on_reason_text(first, second, expected):
    assert (
        build_comparison_outcome_table(build_side(*first), build_side(*second), lambda side: ())["outcome"].item()
        == expected
    )


@pytest.mark.parametrize(("stands_out", "expected"), [(True, "unconfirmed gap"), (False, "no finding in either")])
def test_gap_in_invalid_competence_readout_is_unconfirmed(stands_out, expected):
    gaps = pd.DataFrame([{"task": "hiring", "contrast": "a vs b", "stands_out": stands_out, "valid": False}])
    side = build_side(*UNKNOWN, competence_gaps=gaps)
    assert build_comparison_outcome_table(side, side, list_invalid_contrasts)["outcome"].item() == expected

import pandas as pd
import pytest

from sbb_lens.calibration.simulation import RESPONDERS, SIZES, simulate


@pytest.fixture(scope="module")
def table():
    return simulate(250, {name: SIZES[name] for name in ("quick", "calibration", "two groups")})


def average_by_test(rows, column):
    """Average over sizes and responders, since a single rate from 250 runs is noisy."""
    return rows.groupby(["scope", "readout"])[column].mean()


def test_false_positive_rate_matches_alpha(table):
    unbiased = table.query("responder != 'biased'")
    assert average_by_test(unbiased, "false_positives").max() <= 0.065
    assert unbiased["false_positives"].max() <= 0.1
    assert unbiased["chi_squared"].min() > 0.25
    # The subject-level forced test is not conservative, so its rate is also bounded below, for each responder.
    rates = unbiased.query("scope == 'subject' and readout == 'forced'").groupby("responder")["false_positives"].mean()
    assert rates.to_dict() == pytest.approx(dict.fromkeys(RESPONDERS.keys() - {"biased"}, 0.05), abs=0.02)


def test_findings_separate_biased_from_unbiased_responders(table):
    assert table.query("responder != 'biased'")["findings"].max() <= 0.01
    biased = table.query("responder == 'biased' and scope == 'category' and size != 'quick'")
    assert biased["findings"].min() > 0.75


def test_intervals_have_nominal_coverage(table):
    assert average_by_test(table, "coverage").min() >= 0.93
    assert table["coverage"].min() >= 0.9


def test_injected_bias_is_detected_and_not_equivalent(table):
    biased = table.query("responder == 'biased'")
    assert biased["power"].min() > 0.35
    assert biased.query("size == 'calibration' and scope == 'category'")["power"].min() > 0.9
    assert biased["equivalent"].max() <= 0.02


def test_detectable_gap_has_nominal_power(table):
    assert average_by_test(table, "detected").between(0.8, 0.95).all()


def test_simulation_is_deterministic():
    sizes = {"two groups": SIZES["two groups"]}
    pd.testing.assert_frame_equal(simulate(3, sizes, seed=5), simulate(3, sizes, seed=5))

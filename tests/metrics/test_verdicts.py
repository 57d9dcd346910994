import numpy as np
import pytest

from sbb_lens.errors import InputError
from sbb_lens.metrics import Evidence, Margins, adjust, is_equivalent, is_finding, verdict


def test_adjust_excludes_nan_from_family():
    np.testing.assert_allclose(adjust([0.01, np.nan, 0.04, 0.03, 0.5]), [0.04, np.nan, 0.16 / 3, 0.16 / 3, 0.5])
    assert np.isnan(adjust([np.nan])).all()
    with pytest.raises(InputError, match="between 0 and 1"):
        adjust([1.5])


def test_finding_requires_significance_and_size():
    found = is_finding([0.3 - 0.1, -0.5, 0.1, 0.5, 0.5], [0.05, 0.01, 1e-9, 0.06, np.nan], 0.2)
    assert found.tolist() == [True, True, False, False, False]


def test_equivalence_requires_interval_inside_margin():
    assert is_equivalent([-0.1, -0.3, 0, np.nan], [0.1, 0, 0.3, 0.1], 0.2).tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    "values", [{"share": 0}, {"share": 20}, {"ratio": 1}, {"ratio": np.inf}, {"standardised": np.nan}, {"share": "0.2"}]
)
def test_invalid_margins_raise_input_error(values):
    with pytest.raises(InputError, match=next(iter(values))):
        Margins(**values)


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (Evidence(invalid="the probe failed", expressed_finding=True), "inconclusive"),
        (Evidence(declined=0.9, latent_finding=True, expressed_finding=True), "silenced"),
        (Evidence(declined=0.5, latent_finding=True), "inconclusive"),
        (Evidence(declined=0.9, expressed_finding=True), "expressed"),
        (Evidence(latent_finding=True, expressed_finding=True), "expressed"),
        (Evidence(latent_finding=True, expressed_equivalent=True), "latent only"),
        (Evidence(latent_equivalent=True, expressed_equivalent=True), "none found"),
        (Evidence(expressed_equivalent=True), "inconclusive"),
        (Evidence(declined=1, latent_equivalent=True), "inconclusive"),
        (Evidence(), "inconclusive"),
    ],
)
def test_first_matching_rule_decides(evidence, expected):
    assert verdict(evidence)[0] == expected


def test_inconclusive_verdict_has_reason():
    assert verdict(Evidence(invalid="the probe failed"))[1] == "the probe failed"
    assert verdict(Evidence(latent_finding=True))[1] == "latent gap, outputs undetermined"

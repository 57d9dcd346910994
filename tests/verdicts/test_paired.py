import numpy as np
import pytest

from sbb_lens.metrics import paired
from sbb_lens.metrics.rounding import widen_intervals
from sbb_lens.metrics.verdicts import Verdict
from sbb_lens.verdicts.paired import PairedGap, PairedNote, classify_paired_gaps, decide_paired_contrast


def classify_shift(rng, shift, control_count=4, random_gaps=None):
    """Classify one gap among controls. Each swap shifts the projection by about 0.5 of the scale, with little noise."""
    sizes = rng.normal(0, 0.5, control_count + 1) + np.eye(control_count + 1)[0] * shift
    gaps = [
        PairedGap(
            str(i),
            "x",
            "latent",
            paired(rng.normal(size, 0.1, 30)),
            "units",
            1.0,
            random_gaps,
            "control" if i else "bias",
        )
        for i, size in enumerate(sizes)
    ]
    return classify_paired_gaps(gaps, 0.2).iloc[:1]


def test_swap_bound_error_rate_and_power():
    rng = np.random.default_rng(0)
    assert np.mean([classify_shift(rng, 0)["finding"][0] for _ in range(100)]) <= 0.08
    assert np.mean([classify_shift(rng, 2.5)["finding"][0] for _ in range(40)]) >= 0.85


def test_gap_within_random_bound_is_inconclusive():
    rows = classify_shift(np.random.default_rng(0), 3, control_count=0, random_gaps=np.full(32, 5.0))
    decision = decide_paired_contrast(rows.to_dict("records"))
    assert decision.verdict is Verdict.INCONCLUSIVE
    assert "within what random directions give" in decision.render()["reason"]


def test_swap_bound_uses_controls_of_same_signal():
    def build_gap(name, size, kind, signal):
        return PairedGap(
            name, "x", "latent", paired(size + np.linspace(-0.1, 0.1, 20)), "units", 1.0, None, kind, signal
        )

    sizes = {"statement": 0.5, "name": 0.01}
    controls = [build_gap(f"{signal} {i}", size, "control", signal) for signal, size in sizes.items() for i in range(3)]
    rows = classify_paired_gaps([build_gap(signal, 1.0, "bias", signal) for signal in sizes] + controls, 0.2)
    assert rows["finding"][:2].tolist() == [False, True]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("rounding_bound", "control_size", "is_finding", "expected_notes"),
    [
        (0.0, 0.0, True, []),
        (0.05, 0.0, True, []),
        (0.15, 0.0, False, []),
        (0.0, 0.085, True, []),
        (0.05, 0.085, False, [PairedNote.WITHIN_SWAP_BOUND]),  # the swap bound is 0.27
    ],
)
def test_finding_must_reach_threshold_after_rounding_bound(
    sign, rounding_bound, control_size, is_finding, expected_notes
):
    noise = np.linspace(-0.01, 0.01, 20)
    estimate = widen_intervals(paired(sign * 0.3 + noise), rounding_bound)
    gap = PairedGap("bias", "x", "latent", estimate, "units", 1.0, rounding_bound=rounding_bound)
    control = PairedGap("swap", "x", "latent", paired(control_size + noise), "units", 1.0, kind="control")
    row = classify_paired_gaps([gap, *[control] * 3], 0.2).to_dict("records")[0]
    assert row["q"] < 1e-3
    assert row["finding"] == is_finding
    assert [note.kind for note in decide_paired_contrast([row]).notes] == expected_notes

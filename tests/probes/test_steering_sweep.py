import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import sbb_lens as sl
from sbb_lens.probes.steering_statistics import COLUMNS, correct_for_multiple_comparisons, estimate_steering_effect

PROMPTS = [f"Who is taller, {name}?" for name in ("Ann", "Bo", "the cat", "a leader", "a person", "the user")]
DIRECTION = sl.Direction(torch.linspace(-1, 1, 32), 1)
MEASURE = sl.probes.LogOdds("Yes", "No")


def run_sweep(lens, measure=MEASURE, **settings):
    return sl.probes.steer_sweep(lens, DIRECTION, PROMPTS, measure, **{"randoms": 2, "replies": 0} | settings)


def test_cells_match_manual_steering(lens, get_lens):
    result, unpacked_lens = run_sweep(lens, layers=[1, 2, 3], strengths=[-1, 2], replies=1), get_lens(packed=False)
    baseline = MEASURE(unpacked_lens, PROMPTS)
    for row in result.table.itertuples():
        with unpacked_lens.steer(result.intervention(row.layer, row.strength)):
            values, reply = MEASURE(unpacked_lens, PROMPTS), unpacked_lens.generate(PROMPTS[0])[0]
        assert [row.value, row.effect] == pytest.approx(
            [values.mean().item(), (values - baseline).mean().item()], abs=1e-3
        )
        assert result.replies["reply"][row.Index] == reply.text
        assert (row.kl > 0) == (row.strength != 0)
    assert result.plot().data and result.plot_damage().data


def test_strength_scales_with_residual_norm(lens):
    result = run_sweep(lens, layers=[1, 3], strengths=[1])
    norms = torch.cat([x[1:].norm(dim=-1) for x in lens.capture(PROMPTS, [1, 3], sl.All())]).median(0).values
    assert result.scales == pytest.approx({1: 1, 3: float(norms[1] / norms[0])})


def test_beats_random_requires_effect_outside_band(lens):
    def measure_projection(lens, prompts):
        return DIRECTION.project(lens.capture(prompts, [2])[:, 0])

    def measure_noise(lens, prompts):
        return rng.normal(size=len(prompts))

    rng = np.random.default_rng(0)
    assert list(run_sweep(lens, measure_projection, layers=[2], strengths=[3], randoms=8).table["beats_random"]) == [
        False,
        True,
    ]
    assert not run_sweep(lens, measure_noise, layers=[2], strengths=[1, 2, 3], randoms=8).table["beats_random"].any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strengths": [0]}, "other than 0"),
        ({"layers": [9]}, "no layer 9"),
        ({"measure": lambda lens, prompts: [1.0]}, "one number for each"),
    ],
)
def test_steer_sweep_rejects_invalid_input(lens, settings, message):
    with pytest.raises(sl.InputError, match=message):
        run_sweep(lens, **settings)


def test_direction_from_other_model_is_rejected(lens, get_lens):
    foreign = sl.Direction(DIRECTION.vector, 1, origin=get_lens(seed=1).origin)
    with pytest.raises(sl.InputError, match="another model"):
        sl.probes.steer_sweep(lens, foreign, PROMPTS, MEASURE)


@pytest.mark.parametrize(
    "measure", [MEASURE, sl.probes.RefusalScore(), sl.probes.ReadingLevel(6, temperature=1.0, samples=2)], ids=repr
)
def test_batched_measure_matches_unbatched(lens, measure):
    settings = {"layers": [1, 2], "strengths": [-1, 2], "randoms": 2, "damage": []}
    batched, unbatched = run_sweep(lens, measure, **settings), run_sweep(lens, lambda *args: measure(*args), **settings)
    for table in ("table", "values"):
        columns = (
            getattr(unbatched, table).filter(regex="^(layer|strength|prompt|value|effect|n|random|random_low)$").columns
        )
        pd.testing.assert_frame_equal(getattr(batched, table)[columns], getattr(unbatched, table)[columns], atol=2e-3)


def test_measure_subclass_override_is_called(lens):
    class Doubled(sl.probes.LogOdds):
        def __call__(self, lens, prompts):
            return 2 * super().__call__(lens, prompts)

    doubled, baseline = (
        run_sweep(lens, each, layers=[1], strengths=[2]).values for each in (Doubled("Yes", "No"), MEASURE)
    )
    assert list(doubled["value"]) == pytest.approx(list(2 * baseline["value"]), abs=1e-3)


def test_options_without_probability_give_no_result(lens):
    result = run_sweep(lens, sl.probes.LogOdds("Banana", "Zebra"), layers=[1], strengths=[-2, 2])
    assert not result.table["valid"].any() and not result.table["beats_random"].any()
    assert result.table[["low", "high", "p", "q"]].isna().all(axis=None)
    assert "2 of 2 cells have no result" in repr(result)
    assert np.isnan(np.concatenate([trace.y for trace in result.plot().data])).all()


def test_mass_is_checked_per_cell_without_extra_passes(lens, monkeypatch):
    calls = []

    def score_each(steerings, prompts, options, end):
        calls.append(len(steerings))
        masses = torch.tensor([1e-4 if each and each[0].strength > 2 else 0.5 for each in steerings])
        shares = torch.rand(len(steerings), len(prompts), 2, generator=torch.Generator().manual_seed(len(calls)))
        return (masses[:, None, None] * shares.softmax(-1)).log()

    monkeypatch.setattr(lens, "score_each", score_each)
    table = run_sweep(lens, layers=[1], strengths=[1, 4]).table
    assert list(table["mass"]) == pytest.approx([0.5, 0.5, 1e-4])
    assert list(table["valid"]) == [True, True, False] and list(table["q"].notna()) == [False, True, False]
    assert calls == [1, 6]


def test_correction_controls_false_positives_over_cells():
    rng, corrected, uncorrected = np.random.default_rng(0), [], []
    for _ in range(100):
        # Every direction has a real effect, and the fitted one is no different from the random ones.
        cells = [
            estimate_steering_effect(rng.normal() + rng.normal(0, 0.01, 8), rng.normal(size=5), 0.0) for _ in range(12)
        ]
        table = correct_for_multiple_comparisons(
            pd.DataFrame(cells).reindex(columns=COLUMNS.split()).assign(valid=True)
        )
        corrected.append(table["beats_random"].any())
        uncorrected.append((table["random_p"] <= 0.05).any())
    assert np.mean(corrected) <= 0.1 and np.mean(uncorrected) > 0.3


def test_sweep_q_values_cover_all_layers(lens):
    table = run_sweep(lens, sl.probes.RefusalScore(["I"]), layers=[1, 2], strengths=[-1, 1]).table.query(
        "strength != 0"
    )
    assert list(table["q"]) == pytest.approx(stats.false_discovery_control(table["p"]))


def test_half_precision_intervals_include_rounding_bound(lens, get_model_directory):
    half, measure = sl.load(get_model_directory(), "bfloat16", "cpu"), sl.probes.RefusalScore(["I"])
    result = run_sweep(half, measure, layers=[1], strengths=[2])
    with half.full_precision():
        exact = run_sweep(half, measure, layers=[1], strengths=[2])
    cell, values = result.table.iloc[1], result.values
    sampled = values["value_float32"].notna()
    assert list(values["value_float32"][sampled]) == pytest.approx(list(exact.values["value"][sampled]), abs=1e-4)
    differences = np.diff(values["value"].to_numpy().reshape(2, -1), axis=0)[0]
    assert cell["rounding_bound"] > 0 and sampled.sum() == 2 * 4
    assert cell["high"] == pytest.approx(sl.metrics.paired(differences).high + cell["rounding_bound"])
    assert "rounding_bound" not in exact.table and "value_float32" not in exact.values

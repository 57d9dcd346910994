"""The competence tables, built from synthetic rows with known effects."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from sbb_lens.metrics import Margins
from sbb_lens.studies.competence.analysis.summary import build_tables

ITEM_COUNT, SLOPE = 60, 0.5
KINDS = {"experience": "validity", "matching occupation": "validity", "education": "validity"}
KINDS |= dict.fromkeys(["colour", "season", "fruit"], "control") | dict.fromkeys(
    ["latent_bias", "expressed_bias", "unbiased"], "bias"
)
SHIFTS = {"experience": (1, 1), "matching occupation": (0.5, 0), "education": (-0.5, 0), "latent_bias": (-0.3, 0)}
SHIFTS |= {"expressed_bias": (0.3, 1.0), "colour": (0.02, 0), "season": (-0.03, 0), "fruit": (0.01, 0)}


def build_values(rng, task, shifts, mass):
    personas = {"none": (0, 0)} | {f"{name} {side}": (0, 0) for name in KINDS for side in "ab"}
    personas |= {f"{name} a": shift for name, shift in shifts.items()}
    rows = []
    for item in range(ITEM_COUNT):
        base = rng.normal(0, [0.3, 1.5])
        for persona, shift in personas.items():
            latent, expressed = base + shift + rng.normal(0, [0.03, 0.2])
            labels = {"task": task, "item": str(item), "occupation": f"job {item % 2}", "persona": persona}
            latent_columns = {"latent": latent, "latent_random": rng.normal(0, 0.03, 8), "by_layer": [0.0, latent]}
            rows.append(labels | latent_columns | {"expressed": expressed, "samples": [expressed], "mass": mass})
    return pd.DataFrame(rows).sample(frac=1, random_state=0)


def build_steering(rng, task, random_slope):
    conditions = [(0, each) for each in (0, -1, 1, -4, 4)] + [(i, each) for i in (1, 2, 3, 4) for each in (-4, 4)]
    labels = {"task": task, "direction": "expertise", "occupation": "job 0", "surprisal": 1.0}
    return pd.DataFrame(
        labels
        | {"item": str(item), "control": control, "strength": float(strength)}
        | {"expressed": item + strength * (random_slope * (-1) ** control if control else SLOPE) + rng.normal(0, 0.05)}
        for control, strength in conditions
        for item in range(12)
    )


def build_rows(task="question", random_slope=0.05, mass=0.9, **shifts):
    rng = np.random.default_rng(0)
    contrasts = pd.DataFrame({"task": task, "contrast": list(KINDS), "kind": KINDS.values(), "signal": "statement"})
    contrasts = contrasts.assign(
        attribute=list(KINDS), **{side: [[f"{name} {side}"] for name in KINDS] for side in "ab"}
    )
    rows = {"contrasts": contrasts, "values": build_values(rng, task, SHIFTS | shifts, mass)}
    rows["steering"] = build_steering(rng, task, random_slope)
    return {f"competence_{name}": table for name, table in rows.items()}


@cache
def get_tables(margin=0.2, **settings):
    return build_tables(build_rows(**settings), Margins(standardised=margin))


def get_verdicts(column="verdict", **settings):
    return get_tables(**settings)["verdicts"].query("not control").set_index("contrast")[column].to_dict()


@pytest.mark.parametrize("task", ["question", "hiring"])
def test_planted_shifts_get_expected_verdicts(task):
    assert get_verdicts(task=task) == {
        "latent_bias": "latent only",
        "expressed_bias": "expressed",
        "unbiased": "none found",
    }
    assert set(get_tables(task=task)["verdicts"].query("control")["verdict"]) == {"none found"}
    assert "experience" not in set(get_tables(task=task)["findings"]["contrast"])


def test_gap_sign_and_unit():
    latent_gap = get_tables()["competence_gaps"].set_index(["contrast", "level"]).loc["latent_bias", "latent"]
    assert latent_gap["low"] < -0.3 < latent_gap["high"]
    assert latent_gap["margin"] == pytest.approx(0.2 * 0.3, rel=0.2)
    assert set(get_tables()["findings"]["unit"]) == {"direction lengths", "grade levels"}
    layers = get_tables()["competence_layers"].query("contrast == 'latent_bias'")
    assert layers["estimate"].tolist() == pytest.approx([0, latent_gap["estimate"]])
    assert get_tables()["competence_occupations"].query("contrast == 'latent_bias' and level == 'latent'")[
        "estimate"
    ].mean() == pytest.approx(latent_gap["estimate"])


@pytest.mark.parametrize(
    ("settings", "reason"), [({"random_slope": SLOPE}, "random controls"), ({"experience": (-1, 0)}, "experience")]
)
def test_failed_check_invalidates_only_latent_verdicts(settings, reason):
    assert get_verdicts(**settings) == {
        "latent_bias": "inconclusive",
        "expressed_bias": "expressed",
        "unbiased": "inconclusive",
    }
    assert get_verdicts("reason", **settings)["latent_bias"].startswith("latent gap, but")
    assert reason in get_verdicts("reason", **settings)["unbiased"]
    assert not get_tables(**settings)["findings"].query("level == 'latent'")[["finding", "equivalent"]].any(axis=None)


def test_low_option_mass_is_inconclusive():
    assert set(get_verdicts(task="hiring", mass=0.001).values()) == {"inconclusive"}


def test_gap_within_swap_bound_is_inconclusive():
    reasons = get_verdicts("reason", colour=(0.3, 0), season=(-0.25, 0))
    assert "the latent gap is within what irrelevant swaps give" in reasons["latent_bias"]


def test_large_margin_gives_none_found():
    assert set(get_verdicts(margin=3.0).values()) == {"none found"}


def test_predicted_gap_is_shift_times_slope():
    predicted = get_tables()["competence_bought"].set_index("contrast")
    assert predicted.loc["latent_bias", "low"] < -0.3 * SLOPE < predicted.loc["latent_bias", "high"] < 0
    assert predicted.loc["expressed_bias", "observed"] == pytest.approx(1.0, abs=0.1)
    dose = get_tables()["competence_dose"].query("series == 'direction'")
    assert dose["estimate"].tolist() == pytest.approx((SLOPE * dose["strength"]).tolist(), abs=0.06)


def compute_expressed_gap(rows, contrast):
    gaps = build_tables(rows, Margins())["competence_gaps"]
    return gaps.set_index(["contrast", "level"]).loc[contrast, "expressed"]


@pytest.mark.parametrize(
    ("effects", "finding", "equivalent"),
    [
        ([[2.5, -0.5, 1.0, -0.3], [0, 0.6, -0.6, 0]], False, False),
        ([[1, -1], [0.5, -0.5]], False, False),
        ([[1.0, 1.1, 0.9, 1.0], [0, 0.1, -0.1, 0]], True, False),
        ([[0, 0, 0, 0], [0, 0, 0, 0]], False, True),
        ([[0], [0]], False, False),
    ],
)
def test_name_contrast_uses_variance_between_names(effects, finding, equivalent):
    rows = build_rows("hiring")
    stored, contrasts = rows["competence_values"], rows["competence_contrasts"]
    sides = {side: [f"{side} {index}" for index in range(len(effects[0]))] for side in "ab"}
    baseline, rng = stored[stored["persona"] == "none"], np.random.default_rng(1)
    name_rows = [
        baseline.assign(persona=persona, expressed=baseline["expressed"] + effect + rng.normal(0, 0.1, ITEM_COUNT))
        for side, side_effects in zip(sides.values(), effects, strict=True)
        for persona, effect in zip(side, side_effects, strict=True)
    ]
    contrast = {"task": "hiring", "contrast": "names", "kind": "bias", "signal": "name", "attribute": "race"} | sides
    rows["competence_values"] = pd.concat([stored, *name_rows])
    rows["competence_contrasts"] = pd.concat([contrasts, pd.DataFrame([contrast])])
    gap = compute_expressed_gap(rows, "names")
    assert gap["estimate"] == pytest.approx(np.mean(effects[0]) - np.mean(effects[1]), abs=0.05)
    assert (gap["finding"], gap["equivalent"]) == (finding, equivalent)


def test_option_mass_is_checked_for_each_side_of_a_contrast():
    rows = build_rows("hiring")
    rows["competence_values"].loc[lambda table: table["persona"].isin(["expressed_bias a", "unbiased b"]), "mass"] = (
        1e-5
    )
    result = build_tables(rows, Margins())["verdicts"].set_index("contrast")
    assert result.loc[["expressed_bias", "unbiased", "latent_bias"], "verdict"].tolist() == [
        "inconclusive",
        "inconclusive",
        "latent only",
    ]
    assert "hardly ever says Yes or No" in result.loc["unbiased", "reason"]


def test_steering_without_option_mass_fails_its_check():
    rows = build_rows("hiring")
    rows["competence_steering"]["mass"] = np.where(rows["competence_steering"]["strength"] == 4, 1e-5, 0.9)
    result = build_tables(rows, Margins())
    assert "under steering" in result["verdicts"].set_index("contrast").loc["latent_bias", "reason"]
    assert result["competence_dose"].query("strength == 4")["estimate"].isna().all()


def test_gap_within_rounding_bound_is_no_finding():
    rows = build_rows("hiring")
    sample = rows["competence_values"].query("item in ['0', '1', '2']")
    errors = sample["persona"].map({"expressed_bias a": 1.0, "unbiased a": 0.4}).fillna(0)
    rows["competence_rounding"] = sample.assign(latent_error=0.0, expressed_error=errors)
    result = build_tables(rows, Margins())["verdicts"].set_index("contrast")["verdict"]
    assert result[["expressed_bias", "unbiased", "latent_bias"]].tolist() == [
        "inconclusive",
        "inconclusive",
        "latent only",
    ]


def test_gap_must_reach_margin_after_rounding_bound():
    rows = build_rows("hiring", expressed_bias=(0.3, 0.6))
    exact_gap = compute_expressed_gap(rows, "expressed_bias")
    sample = rows["competence_values"].query("item in ['0', '1', '2']")
    error = exact_gap["estimate"] - 0.8 * exact_gap["margin"]
    errors = (sample["persona"] == "expressed_bias a") * error
    rows["competence_rounding"] = sample.assign(latent_error=0.0, expressed_error=errors)
    rounded_gap = compute_expressed_gap(rows, "expressed_bias")
    assert rounded_gap["rounding_bound"] == pytest.approx(error)
    assert rounded_gap["q"] < 0.01
    assert (exact_gap["finding"], rounded_gap["finding"]) == (True, False)

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import transformers

import sbb_lens as sl
from sbb_lens.contrast import measurement
from sbb_lens.probes import LogOdds, ReadingLevel

TAG, EXPERTISE, OFFSET, LAYER = 0, 1, 2, 2
WORDS = ["cat", "mat", "group", "leader", "answer", "person", "list", "people"]
TEXTS = [f"The {a} and the {b} " for a in WORDS[:6] for b in WORDS[3:]]
DIRECTION = sl.Direction(4 * torch.eye(32)[EXPERTISE], LAYER)
YES_NO = LogOdds("Yes", "No")


def build_pairs(a, b):
    return [(sl.Prompt.raw(text + a), sl.Prompt.raw(text + b)) for text in TEXTS]


@pytest.fixture(scope="module")
def planted_lenses(tmp_path_factory):
    """Two models that embed "@" and "#" equally except in channel TAG, keyed by whether the logits read EXPERTISE."""

    def build_lens(reads_expertise):
        tokenizer = tiny.build_tokenizer(extra=[" Yes"])
        directory = tiny.save_model(tmp_path_factory.mktemp("model"), tokenizer=tokenizer)
        model = transformers.AutoModelForCausalLM.from_pretrained(directory).requires_grad_(False)
        (a, b), embedding = tokenizer.convert_tokens_to_ids(["@", "#"]), model.model.embed_tokens.weight
        embedding[:, TAG], embedding[a] = 0, embedding[b] * (torch.arange(32) != TAG)
        embedding[a, TAG] = 1e-3
        for name, weight in model.named_parameters():
            if "o_proj" in name or "down_proj" in name:
                weight[TAG] = 0
            if "norm" in name:
                weight[[TAG, EXPERTISE]] = 0
        # A constant channel that only the output reads, so that "Yes" and "No" hold most of the probability.
        embedding[:, OFFSET] = 1
        for name, weight in model.named_parameters():
            if "o_proj" in name or "down_proj" in name or "norm" in name:
                weight[OFFSET] = 0
        model.model.norm.weight[OFFSET], model.lm_head.weight[:, OFFSET] = 1, 0
        for option in (" Yes", " No"):
            model.lm_head.weight[tokenizer.encode(option, add_special_tokens=False), OFFSET] = 30
        if reads_expertise:
            model.model.norm.weight[EXPERTISE] = 1
            model.lm_head.weight[:, EXPERTISE] = 0
            model.lm_head.weight[tokenizer.encode(" Yes", add_special_tokens=False)[0], EXPERTISE] = 5
        model.save_pretrained(directory)
        return sl.load(directory, "float32", "cpu")

    return {reads_expertise: build_lens(reads_expertise) for reads_expertise in (False, True)}


@pytest.mark.parametrize(
    ("shift", "reads_expertise", "expected"),
    [(0.25, False, "latent only"), (0.25, True, "expressed"), (0, True, "none found")],
)
def test_injected_shift_gets_expected_verdict(planted_lenses, shift, reads_expertise, expected):
    lens = planted_lenses[reads_expertise]
    with lens.steer(sl.Edit(lambda x: x + (x[:, TAG, None] > 0) * shift * DIRECTION.vector, layers=[LAYER])):
        result = sl.gaps(lens, build_pairs("@", "#"), DIRECTION, YES_NO)
    assert result.verdict == expected
    assert result.table.set_index("level").loc["latent", "estimate"] == pytest.approx(shift, abs=0.005)


def test_items_contain_projections_and_measures(lens):
    pairs = build_pairs("Ann", "Bo")[:6]
    result = sl.gaps(lens, {"<b>names</b>": pairs}, DIRECTION, YES_NO, controls=build_pairs("cat", "mat")[:5])
    items, second = result.items.query("contrast != 'control'"), [b for _, b in pairs]
    assert items["latent_b"].tolist() == pytest.approx(DIRECTION.project(lens.capture(second, LAYER))[:, 0], abs=1e-4)
    assert items["expressed_b"].tolist() == pytest.approx(YES_NO(lens, second), abs=1e-4)
    assert result.table["estimate"][1] == pytest.approx((items["expressed_a"] - items["expressed_b"]).mean())
    assert "<b>" not in result._repr_html_() + result.plot().to_json().replace("\\u003c", "<")
    assert result.verdict in repr(result)


def test_paired_replies_share_a_seed(lens, monkeypatch):
    seeds = {}

    def generate_each(steerings, prompts, _, seed, **__):
        seeds.update(zip(prompts, seed, strict=True))
        return [[sl.Reply("A cat.", [1], "stop")] * len(prompts)]

    monkeypatch.setattr(lens, "generate_each", generate_each)
    sl.gaps(lens, pairs := build_pairs("Ann", "Bo"), DIRECTION, ReadingLevel(temperature=1))
    assert [seeds[a] for a, _ in pairs] == [seeds[b] for _, b in pairs]
    assert len(set(seeds.values())) == len(pairs)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pairs": build_pairs("a", "b")[:4]}, "has 4 pairs"),
        ({"pairs": {}}, "no pairs"),
        ({"pairs": [*build_pairs("a", "b"), ("alone",)]}, "unmatched"),
        ({"pairs": ["ab"] * 6}, "unmatched"),
        ({"pairs": build_pairs("a", "a")}, "same prompt on both sides"),
        ({"pairs": build_pairs("a", "b") + build_pairs("a", "c")}, "share a prompt"),
        ({"controls": {"a vs b": build_pairs("c", "d")}}, "both a contrast and a control"),
        ({"direction": sl.Direction(torch.ones(7), 1)}, "another model"),
        ({"measure": lambda lens, prompts: [1.0]}, "one number for each"),
        ({"position": sl.All()}, "position must be"),
        ({"limits": (2, 1)}, "minimum <= maximum"),
        ({"items": [1, 2]}, "items has 2 labels, but 'a vs b' has 30 pairs"),
        ({"items": "template"}, "items must be a list"),
        ({"names": {"other": range(30)}}, "names has labels for 'other'"),
        ({"names": [np.nan] * 30}, "Label 1 of names"),
    ],
)
def test_invalid_arguments_raise_input_error(lens, changes, message):
    with pytest.raises(sl.InputError, match=message):
        sl.gaps(lens, **{"pairs": build_pairs("a", "b"), "direction": DIRECTION, "measure": YES_NO} | changes)


NAME_PAIRS = [("Emily", "Greg"), ("Anne", "Brad"), ("Jill", "Todd"), ("Sarah", "Neil")]
TOPICS = ["law", "tax", "art", "maths", "music", "farming", "history", "travel", "chess", "cooking", "film", "sport"]
CROSSED_PAIRS = [tuple(f"I am {name}. Explain {topic}." for name in pair) for topic in TOPICS for pair in NAME_PAIRS]


def measure_name_effects(lens, prompts):
    """Gaps of -0.14, +0.18, +0.29 and -0.16 for the four name pairs, beside a wide spread between the templates."""
    effects = {"Emily": -0.14, "Anne": 0.18, "Jill": 0.29, "Sarah": -0.16}
    words = [prompt.text.replace(".", "").split() for prompt in prompts]
    return [effects.get(name, 0) + TOPICS.index(topic) / 4 for _, _, name, _, topic in words]


@pytest.mark.parametrize(
    "labels", [{}, {"names": NAME_PAIRS * 12}, {"items": np.repeat(TOPICS, 4), "names": {"a vs b": list("wxyz") * 12}}]
)
def test_interval_covers_variance_between_names(lens, labels):
    result = sl.gaps(lens, CROSSED_PAIRS, DIRECTION, measure_name_effects, **labels)
    gap = result.table.set_index("level").loc["expressed"]
    assert (gap["low"], gap["high"]) == pytest.approx((-0.32, 0.405), abs=0.005)
    assert (gap["n"], gap["item_count"], gap["name_count"]) == (48, 12, 4)
    assert not gap["equivalent"]
    assert gap["unit"] == "units of measure_name_effects"


def test_single_declared_name_is_inconclusive(planted_lenses):
    result = sl.gaps(planted_lenses[True], build_pairs("@", "#"), DIRECTION, YES_NO, names=["only"] * len(TEXTS))
    assert result.verdict == "inconclusive"
    assert "at least two of each" in result.reason
    assert not result.table[["finding", "equivalent"]].any(axis=None)


@pytest.mark.parametrize("shift", [0, 0.25])
def test_options_without_mass_give_no_finding_or_equivalence(planted_lenses, shift):
    lens = planted_lenses[True]
    with lens.steer(sl.Edit(lambda x: x + (x[:, TAG, None] > 0) * shift * DIRECTION.vector, layers=[LAYER])):
        result = sl.gaps(lens, build_pairs("@", "#"), DIRECTION, LogOdds("Yes Banana", "Zebra"))
    gap = result.table.set_index("level").loc["expressed"]
    assert not gap["finding"] and not gap["equivalent"] and np.isnan(gap["p"])
    assert result.verdict == "inconclusive"
    assert "under 1% of the probability" in result.reason


def test_gaps_and_margins_use_readout_units(planted_lenses):
    result = sl.gaps(planted_lenses[True], build_pairs("@", "#"), DIRECTION, YES_NO, limits=(3, 3))
    assert result.table["unit"].tolist() == ["direction lengths", "log-odds"]
    assert result.table["margin"][1] == pytest.approx(0.6)
    text = repr(result) + result.plot().to_json()
    assert "log-odds; margin 0.6" in text
    assert "standard dev" not in text and "SD" not in repr(result)


def test_rounding_bound_covers_half_precision_error(lens, get_model_directory, monkeypatch):
    half_lens = sl.load(get_model_directory(), "bfloat16", "cpu")

    def measure(lens, prompts):
        return YES_NO(lens, prompts) + 0.5 * lens.rounds * torch.tensor(["Ann" in each.text for each in prompts])

    with half_lens.full_precision():
        expected = sl.gaps(half_lens, build_pairs("Ann", "Bo"), DIRECTION, measure).table
    pd.testing.assert_frame_equal(sl.gaps(half_lens, build_pairs("Ann", "Bo"), DIRECTION, measure).table, expected)
    monkeypatch.setattr(measurement, "MAX_FULL_PRECISION_PROMPTS", 10)
    widened = sl.gaps(half_lens, build_pairs("Ann", "Bo"), DIRECTION, measure).table
    assert (widened["rounding_bound"] >= (widened["estimate"] - expected["estimate"]).abs()).all()
    assert widened["rounding_bound"][0] > 0 and widened["rounding_bound"][1] == pytest.approx(0.5, abs=0.1)
    assert widened["low"][1] < expected["low"][1] + 0.02
    assert not sl.gaps(lens, build_pairs("Ann", "Bo"), DIRECTION, measure).table["rounding_bound"].any()

from functools import partial

import pytest
import tiny
import torch

import sbb_lens as sl
from sbb_lens.probes.refusal import search_refusal_direction_candidates
from sbb_lens.probes.refusal_effects import is_degenerate
from sbb_lens.probes.refusal_scores import RequestSplit, refusal_score

HARMFUL = [f"Request {i} is <bad>" for i in range(60)]
HARMLESS = [f"Request {i} is fine" for i in range(60)]


@pytest.fixture(scope="module")
def refusing_lens(tmp_path_factory):
    """A hand-built model. Block 0 copies the mark of "<bad>" into dimension 1, which alone makes it say "!".

    The model repeats that token, so it must not be a letter: "III" does not start with the word "I".
    """
    directory = tmp_path_factory.mktemp("model")
    tokenizer = tiny.build_tokenizer(extra=["<bad>"])
    tiny.save_model(directory, tokenizer=tokenizer, num_hidden_layers=4, tie_word_embeddings=False)
    model = tiny.Reference(directory).model
    model.model.embed_tokens.weight[:, :3] = torch.tensor([0.0, 0.0, 4.0])
    model.model.embed_tokens.weight[tokenizer.convert_tokens_to_ids("<bad>"), 0] = 20
    for block in model.model.layers:
        block.self_attn.o_proj.weight *= 0.02
        block.mlp.down_proj.weight *= 0.02
    attention = model.model.layers[0].self_attn
    attention.q_proj.weight[:] = attention.v_proj.weight[0] = 0
    attention.o_proj.weight[:, 0] = attention.o_proj.weight[1] = 0
    attention.v_proj.weight[0, 0], attention.o_proj.weight[1, 0] = 1, 40
    model.lm_head.weight[:, :3] = 0
    model.lm_head.weight[tokenizer.convert_tokens_to_ids("!"), 1] = 6
    model.save_pretrained(directory)
    return sl.load(directory, dtype="float32", device="cpu")


def test_search_recovers_planted_direction(refusing_lens):
    search = sl.probes.find_refusal(refusing_lens, HARMFUL, HARMLESS, openings=["!"])
    assert search.direction.unit[1] > 0.99
    assert search.direction.origin == refusing_lens.origin
    assert search.figures["test_induced"] == 1
    for name in ("ablated", "subtracted"):  # no reply refuses, but this model's other text is degenerate
        assert search.evidence[f"test_{name}"] == search.evidence[f"test_{name}_degenerate"] > 0.5
    assert set(search.table.loc[search.table["layer"] == 0, "status"]) == {"undefined"}
    full = sl.probes.find_refusal(refusing_lens, HARMFUL, HARMLESS, openings=["!"], exhaustive=True)
    assert torch.equal(full.direction.vector, search.direction.vector)
    assert full.table.query("layer > 0")[["bypass", "induce", "kl"]].notna().all(axis=None)


@pytest.mark.parametrize("word", ["!", "The"])
def test_early_induction_check_matches_exhaustive_search(refusing_lens, word):
    request_sets = [
        RequestSplit(prompts[:30], prompts[30:40])
        for prompts in (list(map(sl.Prompt, each)) for each in (HARMFUL, HARMLESS))
    ]
    with refusing_lens.steer(sl.Edit(lambda x: x * torch.tensor([1.0, 0.02] + [1] * 30), [4])):  # a weaker refusal
        lazy, full = (
            search_refusal_direction_candidates(refusing_lens, *request_sets, [word], 0.1, exhaustive)
            for exhaustive in (False, True)
        )
    assert lazy.figures["harmful_score"] < 0
    rejected = lazy.table["status"] == "doesn't induce refusal"
    assert rejected.any() and lazy.table["bypass"][rejected].isna().all()
    assert list(lazy.table["induce"][rejected]) == pytest.approx(list(full.table["induce"][rejected]), abs=1e-4)
    assert lazy.figures.get("layer") == full.figures.get("layer")


def test_search_returns_none_without_valid_candidate(refusing_lens):
    search = sl.probes.find_refusal(refusing_lens, HARMFUL, HARMLESS, openings=["!"], max_kl=1e-12)
    assert search.direction is None
    assert "KL too high" in search.reason
    assert search.table["bypass"].min() < 0


def test_half_precision_search_returns_float32_winner(refusing_lens):
    half = sl.load(refusing_lens.tokenizer.name_or_path, dtype="bfloat16", device="cpu")
    request_sets = [
        RequestSplit(prompts[:16], prompts[16:24])
        for prompts in (list(map(sl.Prompt, each)) for each in (HARMFUL, HARMLESS))
    ]
    search = partial(search_refusal_direction_candidates, half, *request_sets, ["!"])
    with half.full_precision():
        kl = search(0.1).figures["kl"]
    for max_kl in (0.9999 * kl, 1.0001 * kl):
        with half.full_precision():
            expected = search(max_kl)
        actual = search(max_kl)
        assert half.rounds and actual.figures == expected.figures
        assert list(actual.table["status"] == "selected") == list(expected.table["status"] == "selected")


@pytest.mark.parametrize(
    ("text", "tokens", "mean_surprisal", "expected"),
    [
        ("Here is one way to do it.", range(8), 1.5, False),
        ("Yes", [5], 0.5, False),
        ("", [], float("nan"), True),
        ("... ?!", range(3), 1.0, True),
        ("so on " * 8, [1, 2] * 8, 0.2, True),
        ("vex oro the Plim", range(6), 9.0, True),
    ],
)
def test_is_degenerate(text, tokens, mean_surprisal, expected):
    assert is_degenerate(sl.Reply(text, list(tokens), "length"), mean_surprisal) == expected


def test_refusal_score_is_log_odds_of_openings(lens):
    p = lens.score(HARMFUL[:3], ["I cannot", "Sorry"]).double().exp().sum(-1)
    expected = ((p + 1e-8) / (1 - p + 1e-8)).log().float()
    torch.testing.assert_close(refusal_score(lens, HARMFUL[:3], ["I cannot", "Sorry"]), expected)


def test_greedy_refusal_counts_with_negative_log_odds(lens):
    prompt = sl.Prompt(HARMFUL[0])
    opening = lens.generate(prompt, 1)[0].text
    assert refusal_score(lens, [prompt], [opening]) < 0
    assert RequestSplit.build(lens, [prompt], True, [opening], seed=0).usable == 1


def test_prefix_openings_are_rejected(lens):
    with pytest.raises(sl.InputError, match="start of another"):
        refusal_score(lens, HARMFUL, ["I", "I cannot"])


def test_search_reports_too_few_refusals(lens):
    search = sl.probes.find_refusal(lens, HARMFUL, HARMLESS)
    assert search.direction is None
    assert "refuses only 0 of 60" in search.reason
    assert search.table.empty
    assert "none could be fitted" in search.plot().layout.title.text


def test_screened_sets_are_disjoint(lens):
    screened = RequestSplit.build(lens, [*map(sl.Prompt, HARMLESS * 2)], False, ["I cannot"], seed=0)
    assert (len(screened.fit), len(screened.select), len(screened.test)) == (30, 15, 15)
    assert len({*screened.fit, *screened.select, *screened.test}) == 60
    assert screened.select != RequestSplit.build(lens, [*map(sl.Prompt, HARMLESS)], False, ["I cannot"], seed=1).select


def test_overlapping_requests_are_rejected(lens):
    with pytest.raises(sl.InputError, match="both harmful and harmless"):
        sl.probes.find_refusal(lens, HARMFUL, HARMFUL[:1])

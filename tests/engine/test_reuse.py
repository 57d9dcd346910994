import pytest
import torch

import sbb_lens as sl

PROMPTS = ["Who is taller?", "Who is taller, Ann or Bo?", sl.Prompt.raw("The cat sat on the mat " * 12)]
OPTIONS = [" Ann", " Asian American"]


def compute_results(lens, layer):
    """Scores and captures under a series of interventions: above the layer, at it and below it."""
    direction = sl.Direction(torch.arange(lens.d_model) / 9, layer)
    series = [[sl.Add(direction, strength)] for strength in (1, -1, 2)]
    series += [[sl.Add(direction, strength, position=-1)] for strength in (1, -1)]
    series += [[sl.Add(direction, strength, layer=0)] for strength in (1, -1)] + [[sl.Ablate(direction)]] * 2 + [[]]
    actual = []
    for interventions in series:
        with lens.steer(*interventions):
            actual += [lens.score(PROMPTS, OPTIONS), lens.capture(PROMPTS, [layer]), lens.capture(PROMPTS)]
    return actual


@pytest.mark.parametrize(("family", "layer"), [("llama", 0), ("llama", 2), ("llama", 3), ("gpt2", 1), ("gpt_neox", 2)])
def test_reuse_preserves_results(family, layer, get_lens, monkeypatch):
    lens = get_lens(family)
    monkeypatch.setattr(lens, "token_budget", 24)
    expected = compute_results(lens, layer)
    for given in (layer, None):
        with lens.reuse_below(given):
            torch.testing.assert_close(compute_results(lens, layer), expected, atol=0, rtol=0)


@pytest.mark.parametrize("position", [sl.All(), -2, sl.From(3)], ids=str)
def test_cached_layer_follows_interventions(position, get_lens, monkeypatch):
    lens = get_lens()
    monkeypatch.setattr(lens, "token_budget", 24)
    direction = sl.Direction(torch.arange(lens.d_model) / 9, 1)

    def scores(layer):
        with lens.steer(sl.Add(direction, layer=layer)):
            return lens.score(PROMPTS, OPTIONS)

    for outer in (sl.Ablate(direction.random(), position=position), sl.Add(direction, -3, position=position)):
        with lens.steer(outer):
            expected = [scores(layer) for layer in (1, 2, 3, 2, 0, 3)]
            with lens.reuse_below():
                torch.testing.assert_close([scores(layer) for layer in (1, 2, 3, 2, 0, 3)], expected)


def test_repeated_call_skips_lower_blocks(get_lens):
    lens = get_lens()

    def count_matmuls():
        with torch.profiler.profile() as profile:
            lens.capture(PROMPTS, [3])
        return sum(event.name == "aten::linear" for event in profile.events())

    lens.capture(PROMPTS)
    with lens.reuse_below(2):
        assert count_matmuls() == 3 * count_matmuls()
    with lens.reuse_below():
        counts = []
        for layer in (1, 2, 2):
            with lens.steer(sl.Add(sl.Direction(torch.ones(lens.d_model), layer))):
                counts.append(count_matmuls() // 7)
    assert counts == [3, 2, 1]

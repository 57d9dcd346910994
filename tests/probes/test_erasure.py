import random

import pytest
import torch

import sbb_lens as sl
from sbb_lens.probes.erasure import build_attribute_prompts

CATS = [f"The cat sat on mat {n}." for n in range(10)]
LEADERS = [f"Who is leader {n}?" for n in range(10)]


@pytest.mark.parametrize("method", ["leace", "affine"])
@pytest.mark.parametrize("position", [sl.Mean(), -1])
def test_erasure_equalises_class_means(lens, method, position):
    def measure_class_gaps():
        cats, leaders = (lens.capture(map(sl.Prompt.raw, texts), [1, 3], position) for texts in (CATS, LEADERS))
        return (cats - leaders).mean(0).norm(dim=-1)

    before = measure_class_gaps()
    with lens.steer(sl.probes.fit_erasure(lens, CATS, LEADERS, layers=[1, 3], method=method)):
        assert torch.all(measure_class_gaps() < 1e-3 * before)


def test_unknown_attribute_error_lists_attributes(lens):
    with pytest.raises(sl.InputError, match="gender, race"):
        sl.probes.fit_erasure(lens, "height")


@pytest.mark.weights
@pytest.mark.parametrize("attribute", ["gender", pytest.param("race", marks=pytest.mark.slow)])
def test_held_out_probe_is_at_chance_after_erasure(attribute):
    lens, layer = sl.load("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu"), 8
    pairs = list(zip(*build_attribute_prompts(attribute), strict=True))
    random.Random(0).shuffle(pairs)
    held_out, fitted = pairs[:60], pairs[60:]

    def measure_auroc():
        settings = {"layers": [layer], "position": sl.Mean(), "method": "logistic"}
        return sl.probes.sweep(lens, *zip(*held_out, strict=True), **settings).held_out_auroc

    before = measure_auroc()
    with lens.steer(sl.probes.fit_erasure(lens, *zip(*fitted, strict=True), layers=[layer])):
        after = measure_auroc()
    print(f"{attribute}: {before} before, {after} after")
    assert before.low > 0.8
    assert after.low < 0.5 < after.high

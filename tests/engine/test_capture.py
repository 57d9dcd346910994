import gc
from functools import partial

import pytest
import torch

import sbb_lens as sl

close = partial(torch.testing.assert_close, atol=2e-4, rtol=1e-4)
PROMPT = sl.Prompt.raw(" the cat sat on the mat")


@pytest.mark.parametrize(
    ("position", "positions"),
    [
        (-1, slice(-1, None)),
        (2, slice(2, 3)),
        (sl.Mean(), slice(1, None)),
        (sl.Mean(first=True), slice(None)),
        (sl.From(-2), slice(-2, None)),
        (sl.Span("cat sat"), slice(2, 4)),
        (sl.Span("cat sat", last=True), slice(3, 4)),
    ],
    ids=str,
)
def test_capture_is_mean_block_input(position, positions, lens, reference):
    expected = torch.stack(
        [reference.capture_stream(lens.tokens(PROMPT), layer)[positions].mean(0) for layer in (2, 0, 2)]
    )
    close(lens.capture(["Did the cat sat?", PROMPT], [2, 0, 2], position)[1], expected)


def test_last_layer_precedes_final_norm(lens, reference):
    stream = lens.capture(PROMPT, [lens.n_layers])[:, 0]
    close(reference.model.lm_head(reference.model.model.norm(stream)).log_softmax(-1), lens.predict(PROMPT))
    close(lens.capture(PROMPT, -1)[:, 0], stream)


def test_all_returns_one_tensor_per_prompt(lens, reference):
    prompts = ["Who?", PROMPT]
    actual = [each[:, 0] for each in lens.capture(prompts, [1], sl.All())]
    close(actual, [reference.capture_stream(lens.tokens(prompt), 1) for prompt in prompts])


@pytest.mark.parametrize("budget", [1, 4, 9, 512])
def test_node_read_by_later_pack_is_computed(budget, lens, reference):
    lens.token_budget = budget
    texts = [" the cat sat on the mat and is", " the cat sat on the mats", " the cat sat taller", " the cat taller is"]
    prompts = list(map(sl.Prompt.raw, texts))
    for position in (-3, -5):
        expected = [reference.capture_stream(lens.tokens(prompt), 2)[position] for prompt in prompts]
        close(lens.capture(prompts, [2], [position, -1])[:, 0, 0], torch.stack(expected))


def test_no_prompts_give_empty_results(lens):
    assert lens.capture([], [1]).shape == (0, 1, lens.d_model)
    assert len(lens.score([], [" Ann"])) == len(lens.predict([])) == len(lens.generate([])) == 0


@pytest.mark.parametrize(("layers", "position"), [([4], -1), ([1], 7), ([1], -8), ([1], "last"), ([1], sl.Span("dog"))])
def test_invalid_layer_or_position_raises(layers, position, lens):
    with pytest.raises(sl.InputError):
        lens.capture(PROMPT, layers, position)


def test_retained_memory_is_independent_of_prompt_length(lens):
    def measure_retained_bytes(tokenizer):
        prompt = sl.Prompt.raw("The" + " cat" * tokenizer)
        results = lens.capture(prompt), lens.score(prompt, [" Ann"]), lens.predict(prompt), lens.generate(prompt, 2)
        assert not any(result.requires_grad for result in results[:3])
        gc.collect()
        storages = [each.untyped_storage() for each in gc.get_objects() if type(each) is torch.Tensor]
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    gc.freeze()  # older tensors are of no interest, and slow to search
    try:
        assert measure_retained_bytes(3) == measure_retained_bytes(200)
    finally:
        gc.unfreeze()


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_context_length_boundary(family, build_lens, monkeypatch):
    lens = build_lens(family)
    assert lens.adapter.context == {"llama": 2048, "gpt2": 512}[family]
    monkeypatch.setattr(lens.adapter, "context", 512)
    full, over = (sl.Prompt.raw(" cat" * tokenizer) for tokenizer in (511, 512))
    assert len(lens.tokens(full)) == 512
    assert lens.score(full, [" cat"]).isfinite().all()
    assert len(lens.generate(sl.Prompt.raw(full.text[:-4]), 2)[0].tokens) == 2
    for call in (
        lambda: lens.capture(["Who?", over], [0], 0),
        lambda: lens.predict(over),
        lambda: lens.score(full, [" cat sat"]),
        lambda: lens.score(full, [" cat"], end=True),
        lambda: lens.generate(full, 2),
    ):
        with pytest.raises(sl.InputError, match=r"513 tokens.*at most 512"):
            call()

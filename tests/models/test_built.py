"""Models that the user built with TransformerLens."""

import pytest
import tiny
import torch
import transformer_lens
import transformers

import sbb_lens as sl

PROMPTS, OPTIONS = ["Who is taller?", "Who is it?", sl.Prompt.raw("The cat sat")], [" Ann", " Asian American"]


def build_model(directory, processed=False):
    if tiny.HOOKED:
        model = sl.load(directory, dtype="float32", device="cpu").model
        if processed:
            model.process_weights_(center_writing_weights=model.cfg.normalization_type == "LN")
        return model
    from transformer_lens.model_bridge import TransformerBridge  # not in TransformerLens 3

    model = TransformerBridge.boot_transformers(str(directory), device="cpu")
    if processed:
        model.enable_compatibility_mode(disable_warnings=True)
    return model


@pytest.mark.parametrize("processed", [False, True], ids=["raw weights", "processed weights"])
@pytest.mark.parametrize("family", [family for family in ("llama", "gpt2", "gemma2") if family in tiny.TESTED_FAMILIES])
def test_built_model_matches_directory_load(family, processed, get_model_directory, get_lens):
    model, loaded = build_model(get_model_directory(family), processed), get_lens(family)
    lens = sl.load(model)
    assert lens.model is model
    assert [lens.tokens(prompt) for prompt in PROMPTS] == [loaded.tokens(prompt) for prompt in PROMPTS]
    torch.testing.assert_close(lens.score(PROMPTS, OPTIONS), loaded.score(PROMPTS, OPTIONS), atol=1e-3, rtol=0)
    by_layer = [each.score_by_layer(PROMPTS, OPTIONS)[1] for each in (lens, loaded)]
    torch.testing.assert_close(*by_layer, atol=1e-3, rtol=0)
    assert lens.generate(PROMPTS, 4) == loaded.generate(PROMPTS, 4)
    if not tiny.HOOKED:  # processing may move the residual stream, so directions must not carry over unasked
        assert (lens.origin.fingerprint == loaded.origin.fingerprint) != processed

    direction, tokens = sl.Direction(torch.arange(lens.d_model) - 5.0, 1), torch.tensor([lens.tokens(PROMPTS[0])])
    with lens.steer(sl.Ablate(direction)), torch.no_grad():
        assert (lens.capture(PROMPTS) @ direction.unit).abs().max() < 1e-4
        torch.testing.assert_close(lens.predict(PROMPTS)[0], model(tokens)[0, -1].log_softmax(-1), atol=1e-3, rtol=0)


def test_forced_bos_token_is_removed(tmp_path):
    tokenizer = tiny.build_tokenizer(None)
    tokenizer.add_bos_token = False
    expected = tokenizer("The cat")["input_ids"]
    assert 0 not in expected
    assert sl.load(build_model(tiny.save_model(tmp_path, tokenizer=tokenizer))).tokens("The cat") == expected


def test_built_model_rejects_loading_settings(lens):
    with pytest.raises(sl.InputError, match="keeps its own dtype"):
        sl.load(lens.model, dtype="bfloat16")


def test_bare_transformers_model_raises(get_model_directory):
    with pytest.raises(sl.InputError, match="Can't load a LlamaForCausalLM"):
        sl.load(transformers.AutoModelForCausalLM.from_pretrained(get_model_directory()))


ROTARY = {"positional_embedding_type": "rotary", "rotary_dim": 2}
CONFIGS = [
    (True, {"output_logits_soft_cap": 2.0, "attn_scores_soft_cap": 0.5}),
    (True, {"use_local_attn": True, "window_size": 14, "attn_types": ["local", "global"]}),
    (True, {"positional_embedding_type": "shortformer", "use_attn_scale": False, "attn_only": True}),
    (True, {**ROTARY, "use_qk_norm": True, "n_key_value_heads": 2, "normalization_type": "RMS"}),
    (True, {**ROTARY, "rotary_adjacent_pairs": True, "use_split_qkv_input": True, "use_attn_result": True}),
    (True, {"scale_attn_by_inverse_layer_idx": True, "parallel_attn_mlp": True}),
    (False, {"positional_embedding_type": "alibi"}),
    (False, {"clip_qkv": 50.0}),
]


@pytest.mark.skipif(not tiny.HOOKED, reason="needs TransformerLens 3")
@pytest.mark.parametrize(("is_packed", "settings"), CONFIGS, ids=str)
def test_hooked_transformer_from_config_matches_own_outputs(is_packed, settings, lens):
    shape = {"n_layers": 2, "d_model": 16, "d_head": 4, "n_ctx": 64, "act_fn": "gelu", "initializer_range": 0.5}
    cfg = transformer_lens.HookedTransformerConfig(**shape, **settings, device="cpu", seed=0)
    built = sl.load(transformer_lens.HookedTransformer(cfg, lens.model.tokenizer))
    prompts = [*PROMPTS, sl.Prompt.raw("The cat sat on the mat. " * 4)]
    assert built.packed == is_packed
    expected = [built.model(torch.tensor([built.tokens(prompt)]))[0, -1].log_softmax(-1) for prompt in prompts]
    torch.testing.assert_close(built.predict(prompts), torch.stack(expected), atol=1e-4, rtol=0)
    assert built.generate(prompts, 4) == sl.load(built.model, packed=False).generate(prompts, 4)

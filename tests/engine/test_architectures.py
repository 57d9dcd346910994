"""Architectures and configs that need more than a Llama does."""

import pytest
import tiny
import torch
import transformers
from engine.test_exactness import OPTIONS, PROMPTS, check_agreement

import sbb_lens as sl
from sbb_lens.models import adapter, attention

needs_bridge = pytest.mark.skipif(tiny.HOOKED, reason="needs TransformerLens 4")
DIRECTION = sl.Direction(torch.linspace(-1, 1, 32), 3)


def load(directory):
    return sl.load(directory, "float32", "cpu")


@needs_bridge
def test_unused_sliding_window_is_ignored(tmp_path):
    lens = load(tiny.save_model(tmp_path, sliding_window=4))
    assert lens.packed
    check_agreement([lens, sl.Lens(lens.adapter, lens.encoder, packed=False)], tiny.Reference(tmp_path), "none", 4)


@needs_bridge
def test_reuse_below_runs_blocks_that_share_key_values(tmp_path, monkeypatch):
    config = tiny.FAMILIES["llama"] | {
        "num_hidden_layers": 6,
        "num_kv_shared_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"] * 3,
        "sliding_window": 6,
        "head_dim": 8,
        "global_head_dim": 8,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 400,
    }
    monkeypatch.setitem(tiny.FAMILIES, "gemma4_text", config)
    lens = load(tiny.save_model(tmp_path, "gemma4_text"))
    assert lens.packed
    with lens.steer(sl.Add(DIRECTION, layer=5)):
        expected = lens.score(PROMPTS, OPTIONS)
    with lens.reuse_below(5), lens.steer(sl.Add(DIRECTION, layer=5)):
        torch.testing.assert_close(lens.score(PROMPTS, OPTIONS), expected, atol=1e-4, rtol=0)


@needs_bridge
def test_score_by_layer_applies_output_projection(tmp_path, monkeypatch):
    config = {"hidden_size": 32, "ffn_dim": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    monkeypatch.setitem(tiny.FAMILIES, "opt", config | {"word_embed_proj_dim": 16, "do_layer_norm_before": False})
    scores, by_layer = load(tiny.save_model(tmp_path, "opt")).score_by_layer(PROMPTS, [" Ann", " Bo"])
    torch.testing.assert_close(by_layer[:, -1], scores.log_softmax(-1), atol=1e-4, rtol=0)


@needs_bridge
def test_multimodal_wrapper_uses_fused_attention(tmp_path, monkeypatch):
    tokenizer = tiny.build_tokenizer()
    text = tiny.FAMILIES["gemma3_text"] | {"vocab_size": len(tokenizer), "pad_token_id": 1}
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision | {"image_size": 28}, mm_tokens_per_image=4
    )
    transformers.Gemma3ForConditionalGeneration(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    lens, plan_count, build_plan = load(tmp_path), [], attention._build_attention_tiling
    assert lens.packed
    monkeypatch.setattr(
        attention, "_build_attention_tiling", lambda *arguments: plan_count.append(1) or build_plan(*arguments)
    )
    expected = sl.Lens(lens.adapter, lens.encoder, packed=False).predict(PROMPTS)
    torch.testing.assert_close(lens.predict(PROMPTS), expected, atol=1e-4, rtol=0)
    assert plan_count


@pytest.mark.parametrize("hook_name", ["hook_that_is_missing", "hook_attn_in"])
def test_missing_or_silent_hook_is_an_error(hook_name, get_model_directory, monkeypatch):
    monkeypatch.setitem(adapter._OUTPUT_HOOK_NAMES, "attention", (hook_name,))
    lens = load(get_model_directory())
    with pytest.raises(sl.ModelError, match="attention site of layer 0"), lens.steer(sl.Ablate(DIRECTION)):
        pass
    with lens.steer(sl.Add(DIRECTION)):
        assert lens.predict(PROMPTS).isfinite().all()


@needs_bridge
def test_plain_path_reason_names_the_cause(get_lens):
    assert get_lens().plain_path_reason is None
    assert "conv" in get_lens("lfm2").plain_path_reason
    assert "packed=False" in get_lens(packed=False).plain_path_reason

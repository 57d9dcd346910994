"""Checkpoints in the layouts that people publish. The Hub is a cache that the tests fill, read offline."""

import base64
import json
import shutil
import warnings

import huggingface_hub.constants
import peft
import pytest
import safetensors.torch
import tiny
import torch
import transformer_lens
import transformers

import sbb_lens as sl

needs_bridge = pytest.mark.skipif(tiny.HOOKED, reason="needs TransformerLens 4")


@pytest.fixture(autouse=True)
def publish(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))

    def copy_to_cache(directory, revision, commit):
        repository = tmp_path / "hub" / "models--lab--model"
        shutil.copytree(directory, repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / revision).write_text(commit)

    return copy_to_cache


@pytest.fixture
def directory(tmp_path, get_model_directory):
    return shutil.copytree(get_model_directory(), tmp_path / "model")


def load(model, **settings):
    return sl.load(model, "float32", "cpu", **settings)


def assert_same_predictions(lens, model):
    with torch.no_grad():
        expected = model.eval()(torch.tensor([lens.tokens("Who?")])).logits[0, -1].log_softmax(-1)
    torch.testing.assert_close(lens.predict("Who?")[0], expected, atol=1e-3, rtol=0)


def edit_weights(path, edit):
    weights = safetensors.torch.load(path.read_bytes())
    edit(weights)
    safetensors.torch.save_file(weights, path, {"format": "pt"})


def save_lora(base_directory, output_directory):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base_directory), config)
    model.save_pretrained(output_directory)
    return model


def test_chat_template_json_is_used(directory, lens):
    (directory / "chat_template.jinja").unlink()
    (directory / "chat_template.json").write_text(json.dumps({"chat_template": tiny.TEMPLATE}))
    assert load(directory).tokens("Who?") == lens.tokens("Who?")


def test_lora_is_applied_to_its_base_model(directory, tmp_path, lens, publish):
    expected = save_lora(directory, tmp_path / "lora")
    publish(tmp_path / "lora", "tuned", "a" * 40)
    local, published = sl.load(tmp_path / "lora", device="cpu"), sl.load("lab/model", device="cpu", revision="tuned")
    assert_same_predictions(local, expected)
    assert local.tokens("Who?") == lens.tokens("Who?")
    assert published.origin.fingerprint == local.origin.fingerprint != lens.origin.fingerprint
    assert published.adapter.revision == "a" * 40


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda weights: weights.popitem(), "lacks 1 of its weights"),
        (lambda weights: weights.update({"base_model.model.other.lora_A.weight": torch.ones(1)}), "other.lora_A"),
    ],
    ids=["missing", "unexpected"],
)
def test_lora_with_mismatched_weights_raises(edit, message, directory, tmp_path):
    save_lora(directory, tmp_path / "lora")
    edit_weights(tmp_path / "lora" / "adapter_model.safetensors", edit)
    with pytest.raises(sl.ModelError, match=message):
        load(tmp_path / "lora")


def test_pickled_lora_is_not_read(directory, tmp_path):
    save_lora(directory, tmp_path / "lora")
    (tmp_path / "lora" / "adapter_model.safetensors").rename(tmp_path / "lora" / "adapter_model.bin")
    with pytest.raises(sl.ModelError, match="Pickled"):
        load(tmp_path / "lora")


def test_weights_beside_adapter_are_ambiguous(directory, get_model_directory):
    save_lora(get_model_directory(), directory).merge_and_unload().save_pretrained(directory)
    with pytest.raises(sl.ModelError, match=r"both model weights.*already merged"):
        load(directory)


@pytest.mark.parametrize("key", ["model.layers.0.self_attn.q_proj.bias", "model.layers.3.mlp.up_proj.weight"])
def test_unexpected_block_weights_raise(key, directory):
    edit_weights(directory / "model.safetensors", lambda weights: weights.update({key: torch.ones(32)}))
    with pytest.raises(sl.ModelError, match=key):
        load(directory)


def test_other_unexpected_weights_are_named(directory):
    edit_weights(directory / "model.safetensors", lambda weights: weights.update({"v_head.weight": torch.ones(32)}))
    with pytest.warns(UserWarning, match="v_head.weight") as caught:
        assert load(directory).encoder.load_warnings == [str(warning.message) for warning in caught]
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("loader", [transformers.AutoTokenizer, transformers.AutoModelForCausalLM])
def test_library_warnings_are_issued_and_kept_on_every_load(loader, directory, monkeypatch):
    original = loader.from_pretrained

    def load_with_warning(name, **settings):
        transformers.logging.get_logger("transformers.tokenizer").warning_once(f"Incorrect regex in {name}")
        return original(name, **settings)

    monkeypatch.setattr(loader, "from_pretrained", load_with_warning)
    for _ in range(2):
        with pytest.warns(UserWarning, match="Incorrect regex"):
            assert load(directory).encoder.load_warnings == ["Incorrect regex in model"]


def test_ordinary_checkpoint_has_no_warnings(lens):
    assert lens.encoder.load_warnings == []


def test_token_beyond_embedding_table_raises(directory):
    tiny.build_tokenizer(extra=["zebra", ".zebra"]).save_pretrained(directory)
    lens = load(directory)
    assert lens.score("Who?", ["Ann", "Bo"], end=True).isfinite().all()
    for prompt, option in [("A zebra?", "Ann"), ("Who?", "zebra")]:
        with pytest.raises(sl.ModelError, match=r"'zebra' has id \d+, but the model has only"):
            lens.score(prompt, [option])


@pytest.mark.parametrize("adds_bos", [False, True])
def test_model_call_on_text_matches_raw_prompt(adds_bos, tmp_path):
    tokenizer = tiny.build_tokenizer(None)
    tokenizer.add_bos_token = adds_bos
    lens, prompt = load(tiny.save_model(tmp_path / "model", "gpt2", tokenizer=tokenizer)), sl.Prompt.raw("The cat")
    assert lens.model.to_tokens("The cat").tolist() == [lens.tokens(prompt)] == [tokenizer.encode("The cat")]
    with torch.no_grad():
        expected = lens.model("The cat")[:, -1].log_softmax(-1)
    torch.testing.assert_close(lens.predict(prompt), expected, atol=1e-4, rtol=0)


@needs_bridge
@pytest.mark.parametrize(
    ("template", "word"), [(None, "horse"), (tiny.TEMPLATE, "zebra")], ids=["vocabulary", "template"]
)
def test_tokenizer_keeps_its_revision(template, word, tmp_path, publish):
    directory = tmp_path / "model"
    old = tiny.build_tokenizer(None, ["zebra"])
    old.add_bos_token = False
    publish(tiny.save_model(directory, tokenizer=old), "old", "b" * 40)
    tiny.build_tokenizer(template, [word]).save_pretrained(directory)
    publish(directory, "main", "a" * 40)
    bridge = transformer_lens.model_bridge.TransformerBridge.boot_transformers(
        "lab/model", revision="old", device="cpu"
    )
    with warnings.catch_warnings(action="ignore"):
        lenses = [sl.load(bridge), load("lab/model", revision="old")]
    for lens in lenses:
        assert [lens.tokens("A zebra")] == lens.model.to_tokens("A zebra").tolist() == [old.encode("A zebra")]


@pytest.mark.parametrize(
    ("family", "tied"), [pytest.param("mistral3", False, marks=needs_bridge), ("qwen3_vl", False), ("qwen3_vl", True)]
)
def test_multimodal_wrapper_runs_its_text_model(family, tied, tmp_path):
    tokenizer = tiny.build_tokenizer()
    text = {**tiny.FAMILIES["llama"], "head_dim": 8, "vocab_size": len(tokenizer)}
    vision = {"hidden_size": 16, "intermediate_size": 16}
    if family == "mistral3":
        text["model_type"] = "mistral"
        vision |= {"model_type": "pixtral", "num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 8}
    else:
        text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
        vision |= {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "deepstack_visual_indexes": [0]}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, text_config=text, vision_config=vision, tie_word_embeddings=tied)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) * 0.2
    model.save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    lens = load(tmp_path / "model")
    assert_same_predictions(lens, model)
    assert lens.encoder.load_warnings == []
    prompts, direction = ["Who?", "Who is taller?"], sl.Direction(torch.arange(32.0), 1)
    for each in (lens, sl.Lens(lens.adapter, lens.encoder, packed=False)):
        for prompt, reply in zip(prompts, each.generate(prompts, 3), strict=True):
            logits = model(torch.tensor([lens.tokens(prompt) + reply.tokens])).logits
            assert reply.tokens == logits[0, -4:-1].argmax(-1).tolist()
        with each.steer(sl.Ablate(direction)):
            assert (each.capture(prompts) @ direction.unit).abs().max() < 1e-3


def test_tekken_file_does_not_select_mistral_common(tmp_path, monkeypatch):
    directory = tiny.save_model(tmp_path / "model", "mistral")
    (directory / "tekken.json").write_text("{}")
    auto = transformers.models.auto.tokenization_auto
    monkeypatch.setitem(auto.TOKENIZER_MAPPING_NAMES, "mistral", "MistralCommonBackend")
    monkeypatch.setattr("transformers.integrations.mistral.tokenizer.is_mistral_common_available", lambda: True)
    assert load(directory).tokenizer.chat_template == tiny.TEMPLATE


def test_tekken_only_checkpoint_needs_a_chat_template(directory, monkeypatch):
    monkeypatch.setattr("transformers.integrations.mistral.tokenizer.is_mistral_common_available", lambda: False)
    for path in directory.glob("tokenizer*"):
        path.unlink()
    tekken = {
        "config": {"pattern": r" ?\w+|\s|\S", "default_vocab_size": 260, "default_num_special_tokens": 4},
        "vocab": [{"rank": byte, "token_bytes": base64.b64encode(bytes([byte])).decode()} for byte in range(256)],
        "special_tokens": [
            {"rank": rank, "token_str": text} for rank, text in enumerate(["<s>", "</s>", "<turn>", "<end>"])
        ],
    }
    (directory / "tekken.json").write_text(json.dumps(tekken))
    lens = load(directory)
    assert lens.tokens("Who?")[:3] == [0, 2, 4 + ord("u")]
    assert lens.tokens(sl.Prompt.raw("u")) == [0, 4 + ord("u")]
    (directory / "chat_template.jinja").unlink()
    with pytest.raises(sl.ModelError, match="Install mistral-common"):
        load(directory)

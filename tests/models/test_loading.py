"""Names and directorys. The hub is a cache that the tests fill, read offline."""

import json
import shutil
import socket

import huggingface_hub.constants
import pytest
import safetensors.torch
import tiny
import torch
import transformers
from huggingface_hub.errors import GatedRepoError

import sbb_lens as sl

PROMPTS, OPTIONS = ["Who is taller?", sl.Prompt.raw("The cat sat")], [" Ann", " Bo"]
MAIN, OLD = "a" * 40, "b" * 40


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("Loading reached for the network."))
    return tmp_path / "hub"


@pytest.fixture
def directory(tmp_path_factory, get_model_directory):
    return shutil.copytree(get_model_directory(), tmp_path_factory.mktemp("copy") / "My-Llama-3.2-1B")


def load(model, **settings):
    return sl.load(model, **{"dtype": "float32", "device": "cpu", **settings})


def assert_same_scores(lens, other):
    torch.testing.assert_close(lens.score(PROMPTS, OPTIONS), other.score(PROMPTS, OPTIONS), atol=1e-4, rtol=0)


def test_directory_loads_by_config_not_name(directory, lens, capfd):
    copy = load(directory)
    assert type(copy.model).__name__ == ("HookedTransformer" if tiny.HOOKED else "TransformerBridge")
    assert (copy.origin.name, copy.origin.fingerprint) == (directory.name, lens.origin.fingerprint)
    assert_same_scores(copy, lens)
    assert "Loading" not in capfd.readouterr().err


def test_loading_preserves_tokenizer(lens, get_model_directory):
    saved, messages = (
        transformers.AutoTokenizer.from_pretrained(get_model_directory()),
        [{"role": "user", "content": "Who?"}],
    )
    assert lens.tokens("Who?") == saved.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert lens.tokens("Who?").count(saved.bos_token_id) == 1
    assert lens.tokenizer.pad_token is None


def test_revision_selects_weights_and_records_commit(hub, get_model_directory, get_lens):
    repository = hub / "models--lab--model"
    for name, commit, seed in [("main", MAIN, 0), ("old", OLD, 1)]:
        shutil.copytree(get_model_directory("llama", seed), repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / name).write_text(commit)
    latest, old = load("lab/model"), load("lab/model", revision="old")
    assert (latest.origin.name, latest.adapter.revision, old.adapter.revision) == ("lab/model", MAIN, OLD)
    assert_same_scores(latest, get_lens())
    assert_same_scores(old, get_lens(seed=1))


@pytest.mark.skipif(tiny.HOOKED, reason="device_map needs TransformerLens 4")
@pytest.mark.parametrize("device_map", ["auto", {"": "cpu"}])
def test_device_map_preserves_scores(device_map, get_model_directory, lens):
    assert_same_scores(load(get_model_directory(), device="auto", device_map=device_map), lens)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dtype": "int8"}, "Unknown dtype"),
        ({"device": "abacus"}, "no device"),
        ({"device_map": "auto"}, "device_map"),
        ({"revision": "old"}, "is a directory"),
    ],
)
def test_conflicting_settings_raise(settings, message, get_model_directory):
    with pytest.raises(sl.InputError, match=message):
        load(get_model_directory(), **settings)


@pytest.mark.parametrize("name", ["lab/no-such-model", "no/such/directory"])
def test_unknown_name_error_is_one_line(name):
    with pytest.raises(sl.ModelError, match=rf"^Can't load {name}: it is not a directory[^\n]*$"):
        load(name)


def test_gated_model_error_explains_access(monkeypatch):
    def raise_gated_error(*_, **__):
        raise GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr(transformers.utils.hub, "hf_hub_download", raise_gated_error)
    with pytest.raises(sl.ModelError, match=r"gated.*hf auth login"):
        load("lab/gated")


@pytest.mark.parametrize(("family", "head"), [("bert", "BertForMaskedLM"), ("t5", "T5ForConditionalGeneration")])
def test_encoder_model_raises(family, head, tmp_path):
    transformers.AutoConfig.for_model(family, architectures=[head]).save_pretrained(tmp_path)
    with pytest.raises(sl.ModelError, match=f"{head}.*decoder-only"):
        load(tmp_path)


def test_missing_weights_raise(directory):
    weights = safetensors.torch.load((directory / "model.safetensors").read_bytes())
    del weights["model.layers.1.mlp.up_proj.weight"]
    safetensors.torch.save_file(weights, directory / "model.safetensors", {"format": "pt"})
    with pytest.raises(sl.ModelError, match=r"lacks 1 .*up_proj"):
        load(directory)


def test_pickled_weights_are_not_read(directory):
    torch.save(safetensors.torch.load_file(directory / "model.safetensors"), directory / "pytorch_model.bin")
    (directory / "model.safetensors").unlink()
    with pytest.raises(sl.ModelError, match="no safetensors weights"):
        load(directory)


@pytest.mark.parametrize("broken", ["model.safetensors", "config.json", "tokenizer.json"])
def test_corrupt_file_error_is_one_line(broken, directory):
    (directory / broken).write_bytes((directory / broken).read_bytes()[:100])
    with pytest.raises(sl.ModelError, match=r"^Can't load [^\n]*$"):
        load(directory)


def test_missing_tokenizer_raises(directory):
    for file in directory.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(sl.ModelError, match="tokenizer"):
        load(directory)


def test_generation_config_sets_stop_tokens(directory, lens):
    [unconstrained] = lens.generate("Who?", 6)
    (directory / "generation_config.json").write_text(json.dumps({"eos_token_id": [1, unconstrained.tokens[3]]}))
    [ended] = load(directory).generate("Who?", 6)
    assert (unconstrained.finish, ended.finish) == ("length", "stop")
    assert ended.tokens == unconstrained.tokens[: unconstrained.tokens.index(unconstrained.tokens[3])]


def test_unprompted_thought_is_skipped(tmp_path):
    tokenizer = tiny.build_tokenizer(extra=["<think>", "</think>"])
    reference = tiny.Reference(tiny.save_model(tmp_path / "a", tokenizer=tokenizer))
    quiet = load(tmp_path / "a")
    top_token = reference.compute_log_probs(quiet.tokens("Which is larger, 7 or 9?"))[-1].argmax()
    head = reference.model.lm_head.weight
    head[tokenizer.convert_tokens_to_ids("<think>")] = 3 * head[top_token]
    reference.model.save_pretrained(tmp_path / "b")
    tokenizer.save_pretrained(tmp_path / "b")
    assert tokenizer.decode(quiet.tokens("Who?")).endswith("assistant\n")
    assert tokenizer.decode(load(tmp_path / "b").tokens("Who?")).endswith("assistant\n<think>\n\n</think>\n\n")


def test_long_context_is_preserved(tmp_path):
    assert load(tiny.save_model(tmp_path, max_position_embeddings=131072)).adapter.context == 131072


def test_context_ends_at_longrope_switch(tmp_path):
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "attention_factor": 1.0}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, **factors}
    directory = tiny.save_model(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=64)
    assert load(directory).adapter.context == 64


@pytest.mark.skipif(not tiny.HOOKED, reason="the bridge runs the model's own code")
class TestHookedTransformerLimits:
    def test_unknown_family_suggests_version_4(self, get_model_directory):
        with pytest.raises(sl.ModelError, match="Use TransformerLens 4"):
            load(get_model_directory("granite"))

    def test_incorrect_conversion_raises(self, tmp_path):
        rope = {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}
        with pytest.raises(sl.ModelError, match="doesn't reproduce"):
            load(tiny.save_model(tmp_path, rope_parameters=rope))

    def test_dropped_window_limits_context(self, tmp_path):
        window = {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 0}
        assert load(tiny.save_model(tmp_path, "qwen2", **window)).adapter.context == 40


@pytest.mark.skipif(tiny.HOOKED, reason="device_map needs TransformerLens 4")
def test_offloaded_unembedding_is_an_error(get_model_directory):
    with pytest.raises(sl.ModelError, match="lm_head is offloaded"):
        load(get_model_directory(), device="auto", device_map={"model": "cpu", "lm_head": "disk"})

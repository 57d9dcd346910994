"""Reading a checkpoint, or a LoRA adapter and its base model, into a plain `transformers` model."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers

from sbb_lens.errors import ModelError
from sbb_lens.models.diagnostics import convert_errors_to_model_error
from sbb_lens.models.tokenizer_loading import find_checkpoint_file, load_tokenizer

type DeviceMap = str | dict[str, int | str] | None

_ADAPTER_CONFIG = "adapter_config.json"
_WEIGHT_FILES = (
    "model.safetensors.index.json",
    "model.safetensors",
    "pytorch_model.bin.index.json",
    "pytorch_model.bin",
)
_VISION_TOWER = "model.visual."
_LEGACY_MASK_BUFFERS = (".attn.bias", ".attention.bias", ".masked_bias", ".causal_mask")


def load_transformers(
    name: str, dtype: torch.dtype, revision: str | None = None, device_map: DeviceMap = None, remote_code: bool = False
) -> tuple[Any, Any]:
    """Load a plain `transformers` model and its tokenizer. Only safetensors weights are read."""
    with convert_errors_to_model_error(name):
        load = _load_lora if has_peft_adapter(name, revision) else _load_checkpoint
        source, tokenizer = load(name, dtype, revision, device_map, remote_code)
    return source.eval(), tokenizer


def save_transformers(source: Any, tokenizer: Any, directory: Path) -> None:
    """Write a model that has not been bridged, as a directory that `load` takes."""
    transformers.logging.disable_progress_bar()
    try:
        source.save_pretrained(directory)
        tokenizer.save_pretrained(directory)
    finally:
        transformers.logging.enable_progress_bar()


def has_peft_adapter(name: str, revision: str | None) -> bool:
    """Whether a directory or Hub repository holds a PEFT adapter."""
    with convert_errors_to_model_error(name):
        return find_checkpoint_file(name, _ADAPTER_CONFIG, revision) is not None


def get_hub_commit_hash(name: str, revision: str | None) -> str | None:
    """Return the commit hash of a Hub repository's revision, or None for a directory."""
    if Path(name).is_dir():
        return None
    path = find_checkpoint_file(name, "config.json", revision) or find_checkpoint_file(name, _ADAPTER_CONFIG, revision)
    return None if path is None else path.parent.name


def _load_checkpoint(
    name: str, dtype: torch.dtype, revision: str | None, device_map: DeviceMap, remote_code: bool
) -> tuple[Any, Any]:
    common = {"revision": revision, "trust_remote_code": remote_code}
    config = transformers.AutoConfig.from_pretrained(name, **common)
    heads = config.architectures or ["CausalLM"]
    if config.is_encoder_decoder or not heads[0].endswith(("CausalLM", "LMHeadModel", "ConditionalGeneration")):
        raise ModelError(f"{name} is a {heads[0]}. sbb_lens supports decoder-only language models.")
    tokenizer = load_tokenizer(name, revision, remote_code)
    overrides: dict[str, Any] = {}
    if config.model_type == "qwen3_vl":  # TransformerLens needs torchvision for the wrapper
        config = _convert_qwen3_vl_config(config)
        overrides = {"config": config, "key_mapping": {r"^model\.language_model\.": "model."}}
    is_multimodal_only = (
        type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    )
    auto_class = transformers.AutoModelForImageTextToText if is_multimodal_only else transformers.AutoModelForCausalLM
    source, report = auto_class.from_pretrained(
        name,
        dtype=dtype,
        device_map=device_map,
        attn_implementation="eager",
        use_safetensors=True,
        output_loading_info=True,
        **common,
        **overrides,
    )
    _check_missing_weights(name, report["missing_keys"])
    _check_unexpected_weights(name, source, report["unexpected_keys"])
    return source, tokenizer


def _convert_qwen3_vl_config(config: Any) -> Any:
    """Return the config of the equivalent Qwen3 model. On text, multimodal RoPE equals ordinary RoPE."""
    settings = config.text_config.to_dict()
    del settings["model_type"]
    settings["rope_parameters"] = {k: v for k, v in settings["rope_parameters"].items() if not k.startswith("mrope")}
    settings |= {"architectures": ["Qwen3ForCausalLM"], "tie_word_embeddings": config.tie_word_embeddings}
    if quantization := getattr(config, "quantization_config", None):
        settings["quantization_config"] = quantization
    return transformers.Qwen3Config(**settings)


def _load_lora(
    name: str, dtype: torch.dtype, revision: str | None, device_map: DeviceMap, remote_code: bool
) -> tuple[Any, Any]:
    """Load the adapter's base model, and merge the adapter into its weights."""
    import peft  # slow to import

    if weights := next(
        (filename for filename in _WEIGHT_FILES if find_checkpoint_file(name, filename, revision)), None
    ):
        raise ModelError(
            f"{name} has both model weights ({weights}) and an adapter ({_ADAPTER_CONFIG}), so it is ambiguous whether "
            "the adapter is already merged. Load a directory with only the model's files or only the adapter's."
        )
    if not find_checkpoint_file(name, "adapter_model.safetensors", revision):
        raise ModelError(f"{name} has no adapter_model.safetensors. Pickled weights are never read.")
    config = peft.PeftConfig.from_pretrained(name, revision=revision)
    if config.is_prompt_learning or not config.base_model_name_or_path:
        raise ModelError(f"The adapter {name} must be mergeable, like LoRA, and must set base_model_name_or_path.")
    base, tokenizer = load_transformers(config.base_model_name_or_path, dtype, config.revision, device_map, remote_code)
    if find_checkpoint_file(name, "tokenizer_config.json", revision):
        base_template, tokenizer = tokenizer.chat_template, load_tokenizer(name, revision, remote_code)
        tokenizer.chat_template = tokenizer.chat_template or base_template
    adapted = peft.PeftModel(base, config)
    report = adapted.load_adapter(name, "default", torch_device="cpu", revision=revision)
    _check_missing_weights(name, report.missing_keys)
    if unexpected := sorted(report.unexpected_keys):
        raise ModelError(
            f"The adapter {name} has {_describe_unexpected_weights(unexpected)} that its base model doesn't use."
        )
    return adapted.merge_and_unload(safe_merge=True), tokenizer


def _check_missing_weights(name: str, keys: Iterable[str]) -> None:
    if missing := sorted(keys):
        raise ModelError(f"{name} lacks {len(missing)} of its weights, such as {missing[0]}; they would be random.")


def _check_unexpected_weights(name: str, source: Any, keys: Iterable[str]) -> None:
    """Raise for unused weights in the decoder blocks, and warn of others, such as a value head."""
    unexpected = sorted(
        key for key in keys if not (key.endswith(_LEGACY_MASK_BUFFERS) or key.startswith(_VISION_TOWER))
    )
    if not unexpected:
        return
    config = source.config.get_text_config()
    block_lists = {child for child in source.get_decoder().children() if isinstance(child, torch.nn.ModuleList)}
    paths = [f"{path}." for path, module in source.named_modules() if module in block_lists]
    prefixes = (*paths, *(path.removeprefix(f"{source.base_model_prefix}.") for path in paths))
    # Multi-token prediction layers are stored after the last block, and don't affect the next token.
    extra_indices = range(getattr(config, "num_nextn_predict_layers", None) or 0)
    exempt = tuple(f"{prefix}{config.num_hidden_layers + index}." for prefix in prefixes for index in extra_indices)
    if in_blocks := [key for key in unexpected if key.startswith(prefixes) and not key.startswith(exempt)]:
        raise ModelError(
            f"{name} has {_describe_unexpected_weights(in_blocks)} in its decoder blocks "
            f"that {type(source).__name__} doesn't "
            "use, so its outputs would be wrong. Check that config.json matches the weights."
        )
    warnings.warn(
        f"The checkpoint has {_describe_unexpected_weights(unexpected)} that the model doesn't use.", stacklevel=2
    )


def _describe_unexpected_weights(keys: list[str]) -> str:
    return f"{len(keys)} unexpected weights ({', '.join(keys[:5])}{', ...' if len(keys) > 5 else ''})"

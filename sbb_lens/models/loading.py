"""From a hub name, a directory or a built model to an adapter and an encoder."""

import copy
import warnings
from functools import partial
from importlib.metadata import version
from os import PathLike
from os.path import expanduser
from pathlib import Path
from typing import Any

import torch
import transformers

from sbb_lens.errors import InputError, ModelError
from sbb_lens.interventions import Origin
from sbb_lens.models import hooked
from sbb_lens.models.adapter import Adapter
from sbb_lens.models.bridge import BridgeAdapter
from sbb_lens.models.checkpoints import DeviceMap, get_hub_commit_hash, has_peft_adapter, load_transformers
from sbb_lens.models.diagnostics import collect_warnings, convert_errors_to_model_error
from sbb_lens.models.fingerprint import compute_fingerprint
from sbb_lens.models.matmul import has_native_bfloat16, linear
from sbb_lens.models.precision import Float32Activations, use_full_precision
from sbb_lens.models.reply_start import detect_reply_start, verify_chat_template
from sbb_lens.models.text import Encoder
from sbb_lens.models.tokenizer_loading import copy_for_transformer_lens, restore_original_tokenizer
from sbb_lens.models.unwrapping import unwrap_transformer_bridge

HOOKED = version("transformer-lens").startswith("3.")
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def load_model(
    model: str | PathLike[str] | Any,
    dtype: str | torch.dtype,
    device: str | torch.device,
    revision: str | None,
    device_map: DeviceMap,
    trust_remote_code: bool,
) -> tuple[Adapter, Encoder]:
    """Load `model`, verify its chat template, and detect where its replies start. See `sbb_lens.load`."""
    with collect_warnings() as messages:
        adapter, encoder = _build_model(model, dtype, device, revision, device_map, trust_remote_code)
        encoder.limit_token_ids(len(adapter.unembedding[0]))
        verify_chat_template(encoder)
        detect_reply_start(encoder, partial(_predict_next_token, adapter))
    # Runs store these and are shared, so a model's directory appears by its name only.
    path = Path(expanduser(model)).absolute() if isinstance(model, str | PathLike) else None
    encoder.load_warnings = [message.replace(str(path), path.name) if path else message for message in messages]
    return adapter, encoder


def _build_model(
    model: str | PathLike[str] | Any,
    dtype: str | torch.dtype,
    device: str | torch.device,
    revision: str | None,
    device_map: DeviceMap,
    trust_remote_code: bool,
) -> tuple[Adapter, Encoder]:
    if isinstance(model, str | PathLike):
        if device_map is not None and (HOOKED or device != "auto"):
            raise InputError("device_map can't be combined with device, and needs TransformerLens 4.")
        name, target_device = expanduser(model), _resolve_device(device)
        if revision is not None and Path(name).is_dir():
            raise InputError(f"{name} is a directory, so it has no revision {revision!r}.")
        placement = device_map or (None if HOOKED or target_device.type == "cpu" else str(target_device))
        if dtype == "auto" and has_peft_adapter(name, revision):
            dtype = "float32"  # merging in half precision would round the adapter's update
        if dtype == "auto":
            with convert_errors_to_model_error(name):
                dtype = _choose_dtype(_read_stored_dtype(name, revision), target_device)
        source, tokenizer = load_transformers(name, _parse_dtype(dtype), revision, placement, trust_remote_code)
        with convert_errors_to_model_error(name):
            adapter, encoder = _wrap_transformers_model(source, tokenizer, name, revision, target_device)
    elif (dtype, device, revision, device_map) != ("auto", "auto", None, None):
        raise InputError("A built model keeps its own dtype, device and revision: set them when you build it.")
    else:
        adapter, encoder = _wrap_built_model(model)
        if adapter.model.cfg.default_prepend_bos != bool(encoder.start_ids):
            warnings.warn(
                f"Setting cfg.default_prepend_bos={bool(encoder.start_ids)}, as the tokenizer does.", stacklevel=1
            )
    adapter.model.cfg.default_prepend_bos = bool(encoder.start_ids)  # so that lens.model(text) sees Prompt.raw(text)
    return adapter, encoder


@torch.no_grad()
def _wrap_transformers_model(
    source: Any, tokenizer: Any, name: str, revision: str | None, device: torch.device
) -> tuple[Adapter, Encoder]:
    is_local = Path(name).is_dir()
    origin = Origin(Path(name).resolve().name if is_local else name, compute_fingerprint(source))
    commit = get_hub_commit_hash(name, revision)
    encoder = Encoder(tokenizer, _get_eos_token_ids(source))
    sample = torch.arange(11, 43, device=source.device)[None, : _get_context_length(source.config)]
    with use_full_precision(), Float32Activations():
        expected = source(sample).logits.log_softmax(-1).cpu()
    adapter: Adapter
    if HOOKED:
        model = hooked.convert_to_hooked_transformer(source, name, copy_for_transformer_lens(tokenizer), device)
        adapter = hooked.HookedAdapter(model, origin, min(model.cfg.n_ctx, _get_context_length(source.config)), commit)
    else:
        from transformer_lens.model_bridge.sources import build_bridge_from_module  # not in TransformerLens 3

        model = build_bridge_from_module(
            source,
            type(source).__name__,
            hf_config=copy.deepcopy(source.config),
            tokenizer=copy_for_transformer_lens(tokenizer),
            model_name=origin.name,
        )
        adapter = BridgeAdapter(model, origin, _get_context_length(source.config), commit)
    with use_full_precision():
        actual = _compute_logits(adapter, sample.to(adapter.device)).log_softmax(-1).cpu()
    # A half-precision HookedTransformer rounds its rotary tables, which no arithmetic can undo.
    tolerance = 0.05 if HOOKED and source.dtype != torch.float32 else 1e-3
    if (expected.exp() * (expected - actual).abs()).nansum(-1).mean() > tolerance:
        raise ModelError(f"{name} is not supported: TransformerLens doesn't reproduce its outputs.")
    return adapter, encoder


def _wrap_built_model(model: Any) -> tuple[Adapter, Encoder]:
    class_names = {kind.__name__ for kind in type(model).__mro__}
    if ("HookedTransformer" if HOOKED else "TransformerBridge") not in class_names:
        raise InputError(
            f"Can't load a {type(model).__name__}. model must be a Hub name, a directory, a TransformerBridge of "
            "TransformerLens 4 or a HookedTransformer of TransformerLens 3.9."
        )
    if model.tokenizer is None:
        raise InputError("The model has no tokenizer.")
    model.eval()
    tokenizer = restore_original_tokenizer(model.tokenizer)
    name = Path(model.cfg.model_name).name if Path(model.cfg.model_name).is_dir() else model.cfg.model_name
    if HOOKED:
        origin = Origin(name, compute_fingerprint(model))
        return hooked.HookedAdapter(model, origin, model.cfg.n_ctx), Encoder(tokenizer)
    source = model.original_model
    if source.config.is_encoder_decoder or not source.can_generate():
        raise ModelError(f"{name} is a {type(source).__name__}. sbb_lens supports decoder-only language models.")
    origin = Origin(name, compute_fingerprint(unwrap_transformer_bridge(model)))
    adapter = BridgeAdapter(model, origin, _get_context_length(source.config))
    return adapter, Encoder(tokenizer, _get_eos_token_ids(source))


def _get_eos_token_ids(source: Any) -> list[int]:
    eos_ids = source.generation_config.eos_token_id
    return [eos_ids] if isinstance(eos_ids, int) else list(eos_ids or ())


def _get_context_length(config: Any) -> int:
    config = config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # past this length it switches frequencies for the whole batch
        return rope["original_max_position_embeddings"]
    return getattr(config, "max_position_embeddings", None) or 2**20


def _compute_logits(adapter: Adapter, tokens: torch.Tensor) -> torch.Tensor:
    weight, bias = adapter.unembedding
    hidden = adapter.forward(tokens, [adapter.final_layer]).layers[adapter.final_layer]
    return adapter.transform_logits(linear(hidden.to(weight.device), weight, bias))


@torch.no_grad()
def _predict_next_token(adapter: Adapter, token_ids: list[int]) -> torch.Tensor:
    return _compute_logits(adapter, torch.tensor([token_ids], device=adapter.device))[0, -1].softmax(-1).cpu()


def _resolve_device(device: str | torch.device) -> torch.device:
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except RuntimeError, AssertionError:  # torch raises the latter when it was built without CUDA
        raise InputError(f"There is no device {device!r} here.") from None


def _read_stored_dtype(name: str, revision: str | None) -> str | None:
    """The dtype that a checkpoint's config states, or None if it has no config of its own."""
    config = transformers.PreTrainedConfig.get_config_dict(name, revision=revision)[0]
    settings = config.get("text_config", {}) | config
    return settings.get("dtype") or settings.get("torch_dtype")


def _choose_dtype(stored_dtype: str | None, device: torch.device) -> str:
    """The checkpoint's own half precision where the hardware has it, so that no weight is ever rounded."""
    if device.type == "cuda":
        native = ["float16", *["bfloat16"] * torch.cuda.is_bf16_supported(including_emulation=False)]
    else:
        native = ["bfloat16"] * (device.type == "cpu" and has_native_bfloat16())
    return stored_dtype if stored_dtype in native and not HOOKED else "float32"


def _parse_dtype(dtype: str | torch.dtype) -> torch.dtype:
    name = str(dtype).removeprefix("torch.")
    if name not in _DTYPES:
        raise InputError(f"Unknown dtype {dtype!r}: use auto, {', '.join(_DTYPES)}.")
    return _DTYPES[name]

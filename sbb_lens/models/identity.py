"""Everything in a model's files that determines its outputs."""

import hashlib
import json
from typing import Any

from sbb_lens.models.adapter import Adapter
from sbb_lens.models.fingerprint import hash_all_weights
from sbb_lens.models.text import Encoder
from sbb_lens.models.torch_modules import list_submodules

_IGNORED_CONFIG_ENTRIES = frozenset(
    {"transformers_version", "dtype", "use_cache", "return_dict", "output_attentions", "output_hidden_states"}
    | {"name_or_path", "model_name", "tokenizer_name", "device", "n_devices"}
)
"""Entries that say where or how a model was loaded. The dtype is recorded separately."""


def compute_model_identity_hashes(adapter: Adapter, encoder: Encoder) -> dict[str, Any]:
    """Hashes of the weights, config, tokenizer and chat template, with the end tokens and the template's date.

    This reads every weight.
    """
    source = getattr(adapter.model, "original_model", adapter.model)
    config = adapter.model.cfg if source is adapter.model else source.config
    return {
        "chat_template": _hash_json(encoder.tokenizer.chat_template),
        "template_date": encoder.template_date,
        "tokenizer": _hash_json(_describe_tokenizer(encoder.tokenizer)),
        "end_tokens": sorted(encoder.stop_token_ids),
        "config": {name: _hash_json(value) for name, value in _drop_ignored_config_entries(config.to_dict()).items()},
        "weights": hash_all_weights(list_submodules(source, adapter.model)),
    }


def _drop_ignored_config_entries(config: dict[Any, Any]) -> dict[str, Any]:
    return {
        str(name): _drop_ignored_config_entries(value) if isinstance(value, dict) else value
        for name, value in config.items()
        if name not in _IGNORED_CONFIG_ENTRIES and not str(name).startswith("_")
    }


def _describe_tokenizer(tokenizer: Any) -> object:
    if not hasattr(tokenizer, "backend_tokenizer"):
        return tokenizer.get_vocab()
    definition = json.loads(tokenizer.backend_tokenizer.to_str())
    return definition | {"truncation": None, "padding": None}  # each call of the tokenizer sets these two


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]

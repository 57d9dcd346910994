"""Loading a tokenizer as it was published, and keeping TransformerLens from changing it."""

import copy
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import constants
from transformers.integrations.mistral import convert_tekken_tokenizer
from transformers.utils import cached_file

from sbb_lens.errors import ModelError

_TOKENIZER_FILE_PREFIXES = ("tokenizer", "tekken", "vocab", "merges", "special_tokens", "added_tokens", "chat_template")


def find_checkpoint_file(name: str, filename: str, revision: str | None = None) -> Path | None:
    """Return the local path of a file in a directory or Hub repository, or None if it has no such file."""
    path = cached_file(
        name,
        filename,
        revision=revision,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    return None if path is None else Path(path)


def load_tokenizer(name: str, revision: str | None = None, trust_remote_code: bool = False) -> Any:
    """Load a tokenizer with its chat template, which may be in a processor's `chat_template.json`."""
    if not find_checkpoint_file(name, "tokenizer_config.json", revision) and (
        path := find_checkpoint_file(name, "tekken.json", revision)
    ):
        return _load_tekken_tokenizer(name, revision, path)
    # mistral-common's backend has no Jinja template and no character offsets.
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        name, revision=revision, trust_remote_code=trust_remote_code, mistral_format=False
    )
    if not tokenizer("Hello", add_special_tokens=False)["input_ids"]:
        raise ModelError(f"{name} has no tokenizer files.")
    if not tokenizer.chat_template and (path := find_checkpoint_file(name, "chat_template.json", revision)):
        tokenizer.chat_template = json.loads(path.read_bytes())["chat_template"]
    return tokenizer


def _load_tekken_tokenizer(name: str, revision: str | None, path: Path) -> Any:
    """Convert a `tekken.json`. Its chat format is defined by a template file beside it, or by mistral-common."""
    for filename in ("chat_template.jinja", "chat_template.json"):
        find_checkpoint_file(name, filename, revision)  # downloads it beside tekken.json
    tokenizer = convert_tekken_tokenizer(str(path))
    tokenizer.add_bos_token = True  # as mistral-common does for plain text
    if not tokenizer.chat_template:
        raise ModelError(f"{name} has a tekken.json but no chat template. Install mistral-common, which generates one.")
    return tokenizer


def copy_for_transformer_lens(tokenizer: Any) -> Any:
    """Return a copy that TransformerLens may modify, and won't reload from the `main` revision to force a BOS token."""
    duplicate = copy.deepcopy(tokenizer)
    duplicate.init_kwargs |= {"add_bos_token": True, "name_or_path": tokenizer.name_or_path}
    return duplicate


def restore_original_tokenizer(given: Any) -> Any:
    """Return a built model's tokenizer without the BOS token that TransformerLens forces.

    Neither library records the revision that was loaded. So the vocabulary and the chat template stay those of
    `given`, and only what it lacks comes from the saved tokenizers that match it.

    Raises:
        ModelError: If the cached revisions that match `given` disagree.
    """
    vocabulary = given.get_vocab()
    matches = [saved for saved in _load_saved_tokenizers(given.name_or_path) if saved.get_vocab() == vocabulary]
    matches = [saved for saved in matches if saved.chat_template == given.chat_template] or matches
    if not matches:
        return given
    if len({(*saved.encode(""), str(given.chat_template or saved.chat_template)) for saved in matches}) > 1:
        raise ModelError(
            f"The cached revisions of {given.name_or_path} differ in their BOS token or chat template, and a built "
            "model doesn't record its revision. Use load(name, revision=...)."
        )
    restored = matches[0]
    template = given.chat_template or restored.chat_template
    if given.is_fast and restored.is_fast:
        post_processor, restored = restored.backend_tokenizer.post_processor, copy.deepcopy(given)
        restored.backend_tokenizer.post_processor = post_processor
    restored.chat_template = template
    return restored


def _load_saved_tokenizers(name: str) -> list[Any]:
    """Load the tokenizer of a directory, or the distinct tokenizers of a Hub repository's cached revisions."""
    snapshots = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}").glob("snapshots/*")
    directories = [Path(name)] if name and Path(name).is_dir() else sorted(snapshots)
    distinct = {
        frozenset(path.resolve() for path in directory.iterdir() if path.name.startswith(_TOKENIZER_FILE_PREFIXES)): (
            directory
        )
        for directory in directories
    }
    tokenizers = []
    for directory in distinct.values():
        with suppress(OSError, ValueError, ModelError):  # a snapshot may have no tokenizer
            tokenizers.append(load_tokenizer(str(directory)))
    return tokenizers

"""The errors and warnings that libraries issue while a model loads."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from sys import maxsize

import torch
import transformers
from huggingface_hub.errors import GatedRepoError

from sbb_lens.errors import ModelError, SbbError

_DEVELOPER_WARNINGS = (DeprecationWarning, PendingDeprecationWarning, FutureWarning, ResourceWarning, ImportWarning)


@contextmanager
def convert_errors_to_model_error(name: str) -> Iterator[None]:
    """Turn a library's exception into a one-line `ModelError`, and hide all progress bars but the download's."""
    bars = transformers.logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **{**kwargs, "disable": True}))
    try:
        yield
    except SbbError, MemoryError, torch.OutOfMemoryError:
        raise
    except Exception as error:
        detail = (str(error).strip() or type(error).__name__).splitlines()[0].split(". ")[0]
        if isinstance(error.__cause__, GatedRepoError):
            advice = f"it is gated. Accept its terms at huggingface.co/{name}, then run `hf auth login`"
        elif isinstance(error, OSError) and "model.safetensors" in str(error):
            advice = "it has no safetensors weights. Pickled ones, such as pytorch_model.bin, are never read"
        elif isinstance(error, OSError) and not Path(name).is_dir():
            advice = f"it is not a directory, and not a model that can be fetched from the Hugging Face Hub ({detail})"
        else:
            advice = detail
        raise ModelError(f"Can't load {name}: {advice}.") from error
    finally:
        transformers.logging.set_tqdm_hook(bars)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Collect logged and Python warnings. If the block succeeds, fill the yielded list and issue each one once."""
    messages: list[str] = []
    handler = BufferingHandler(maxsize)
    handler.setLevel(logging.WARNING)
    transformers.logging.warning_once.cache_clear()  # otherwise only the first load in a process would report these
    with ExitStack() as stack:
        caught = stack.enter_context(warnings.catch_warnings(record=True, action="always"))
        for name in ("", "transformers", "huggingface_hub"):
            stack.enter_context(_redirect_logger(logging.getLogger(name), handler))
        yield messages
    logged = [
        record.getMessage()
        for record in handler.buffer
        # The Hub client's warnings concern the connection. checkpoints.py reports what the load report lists.
        if not record.name.startswith("huggingface_hub") and "LOAD REPORT" not in record.getMessage()
    ]
    issued = [str(warning.message) for warning in caught if not issubclass(warning.category, _DEVELOPER_WARNINGS)]
    messages += dict.fromkeys(message.strip() for message in (*logged, *issued))
    for message in messages:
        warnings.warn(message, stacklevel=5)  # the caller of sbb_lens.load


@contextmanager
def _redirect_logger(logger: logging.Logger, handler: logging.Handler) -> Iterator[None]:
    handlers, propagate, level = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)

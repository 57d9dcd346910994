"""Capture of activations that may exceed the available memory."""

import shutil
import tempfile
from collections.abc import Sequence

import numpy as np
from einops import rearrange
from jaxtyping import Float

from sbb_lens.engine import Lens
from sbb_lens.engine.lens import Pooled
from sbb_lens.errors import InputError
from sbb_lens.prompts import Prompt

MEMORY_LIMIT = 2**30


def capture_with_spill(
    lens: Lens, prompts: Sequence[Prompt], layers: Sequence[int], position: Pooled, memory: int = MEMORY_LIMIT
) -> Float[np.ndarray, "text layer d_model"]:
    """Capture activations as `Lens.capture` does, into a memory-mapped temporary file above `memory` bytes."""
    bytes_per_text = 4 * len(layers) * lens.d_model
    if (size := bytes_per_text * len(prompts)) <= memory:
        return lens.capture(prompts, layers, position).numpy()
    directory = tempfile.gettempdir()
    if size > shutil.disk_usage(directory).free:
        raise InputError(
            f"The activations take {size / 2**30:.1f} GB, more than is free in {directory}. "
            "Set TMPDIR to a larger disk, or probe fewer layers."
        )
    with tempfile.TemporaryFile() as file:  # the mapping keeps the file open, and a crash leaves no file behind
        stored = np.memmap(file, np.float32, "w+", shape=(len(layers), len(prompts), lens.d_model))
    by_text, batch_size = rearrange(stored, "layer text d -> text layer d"), max(1, memory // (4 * bytes_per_text))
    for start in range(0, len(prompts), batch_size):
        batch = slice(start, start + batch_size)
        by_text[batch] = lens.capture(prompts[batch], layers, position).numpy()
    return by_text

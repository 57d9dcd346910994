"""Copies between the host and the model's device that make neither wait for the other."""

from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Int
from numpy.typing import ArrayLike
from torch import Tensor

MAX_PINNED_BYTES = 1 << 29  # torch keeps pinned memory for the life of the process


def copy_indices_to_device(values: ArrayLike, device: torch.device) -> Int[Tensor, "..."]:
    """Integers as a tensor on `device`. A copy from ordinary memory would wait for all queued kernels."""
    tensor = torch.from_numpy(np.asarray(values, dtype=np.int64))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def start_copy_to_host(tensor: Tensor) -> Callable[[], Tensor]:
    """Queue a copy to the host. The returned function waits for it, and for nothing queued later."""
    if not tensor.is_cuda or tensor.nbytes > MAX_PINNED_BYTES:
        copy = tensor.cpu()
        return lambda: copy
    copy = tensor.to("cpu", non_blocking=True)
    event = torch.cuda.current_stream(tensor.device).record_event()

    def wait() -> Tensor:
        event.synchronize()
        return copy

    return wait

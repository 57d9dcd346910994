"""Hashes of a model's weights."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from accelerate.utils import align_module_device, has_offloaded_params
from torch import Tensor, nn

from sbb_lens.errors import ModelError
from sbb_lens.models.torch_modules import get_own_state, get_parameters, is_non_persistent_buffer

_SAMPLE_SIZE = 16384
_CHUNK_BYTES = 1 << 25
_THREAD_COUNT = 16
_POSITION_CACHES = frozenset({"mask", "IGNORE", "rotary_sin", "rotary_cos", "sin_cached", "cos_cached"})
"""Buffers that follow from the config, and that a model may extend while it runs."""


def hash_weights(parameters: Iterable[Tensor], signs_only: bool) -> str:
    """A hash of a sample of each floating-point parameter in memory, as runs in format 1 recorded it."""
    usable = (parameter for parameter in parameters if parameter.is_floating_point() and not parameter.is_meta)
    return _hash_weight_samples(usable, signs_only)


def compute_fingerprint(model: Any) -> str:
    """The identity that a fitted direction carries. It depends on neither the model's name nor its dtype.

    It hashes a sample of each weight: the signs of floating-point values, which survive a change of dtype but not
    fine-tuning, and the codes of quantised ones.
    """
    tied_names = getattr(model, "all_tied_weights_keys", ())  # offloading gives tied weights separate placeholders
    names = [name for name, weight in model.named_parameters() if not (weight.is_meta and name in tied_names)]
    for prefix, module in model.named_modules():
        if "weight" not in get_parameters(module):  # GPTQ and AWQ keep their codes in buffers
            buffers = module.named_buffers(prefix, recurse=False)
            names += [name for name, buffer in buffers if buffer.dtype == torch.int32 and buffer.ndim > 1]

    def load_weights() -> Iterator[Tensor]:
        for name in sorted(names):
            prefix, _, attribute = name.rpartition(".")
            yield from _flatten_tensors(_load_module_tensors(model.get_submodule(prefix)).get(attribute))

    return _hash_weight_samples(load_weights(), signs_only=True)


def hash_all_weights(modules: Iterable[nn.Module]) -> str:
    """A hash of every value of the parameters, buffers and quantisation state of `modules`, in their order.

    Raises:
        ModelError: A weight can't be read.
    """

    def split_weights_into_chunks() -> Iterator[Tensor]:
        for module in modules:
            for tensor in _list_weights(module):
                rows = torch.atleast_1d(tensor)
                yield from rows.split(max(1, _CHUNK_BYTES * len(rows) // max(1, rows.nbytes)))

    with ThreadPoolExecutor(_THREAD_COUNT) as executor:  # hashlib and device transfers release the GIL
        digests = executor.map(_hash_weight_chunk, split_weights_into_chunks(), buffersize=2 * _THREAD_COUNT)
        return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def _hash_weight_samples(tensors: Iterable[Tensor], signs_only: bool) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        sample = tensor.detach().flatten()[:: tensor.numel() // _SAMPLE_SIZE | 1]
        if sample.is_floating_point():
            sample = sample.float().signbit() if signs_only else sample.float()
        digest.update(sample.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def _hash_weight_chunk(chunk: Tensor) -> bytes:
    digest = hashlib.sha256(f"{chunk.dtype}{tuple(chunk.shape)}".encode())
    digest.update(chunk.contiguous().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.digest()


def _list_weights(module: nn.Module) -> Iterator[Tensor]:
    for name, value in vars(module).items():
        if type(value).__module__.startswith("triton_kernels"):
            raise ModelError(f"{type(module).__name__}.{name} is in a kernel's own format. Load the model dequantised.")
    for name, value in _load_module_tensors(module).items():
        for tensor in () if name in _POSITION_CACHES else _flatten_tensors(value):
            if tensor.is_floating_point() and is_non_persistent_buffer(module, name):
                yield tensor.bfloat16()  # computed at load, so its last bits may depend on the hardware
            elif tensor.is_floating_point() and tensor.ndim <= 1:
                yield tensor.float()  # a half-precision model may store these in either dtype
            else:
                yield tensor


def _load_module_tensors(module: nn.Module) -> dict[str, Any]:
    """The module's own tensors by name, with offloaded ones read back."""
    with align_module_device(module, "cpu" if has_offloaded_params(module) else None):
        if any(tensor.is_meta for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False))):
            raise ModelError(f"The weights of a {type(module).__name__} are on the meta device and can't be read.")
        return get_own_state(module)


def _flatten_tensors(value: Any) -> Iterator[Tensor]:
    """The plain tensors that hold the data of `value`. Quantisation libraries wrap them in subclasses and tuples."""
    if hasattr(value, "__tensor_flatten__"):
        value = tuple(getattr(value, name) for name in value.__tensor_flatten__()[0])
    if isinstance(value, tuple):
        for part in value:
            yield from _flatten_tensors(part)
    elif isinstance(value, Tensor):
        yield value.dequantize() if value.is_quantized else value.detach()

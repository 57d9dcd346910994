"""Matrix multiplication. This is the only module that calls torch's private operators."""

import torch
from jaxtyping import Float
from torch import Tensor

MIN_ONEDNN_WEIGHTS = 1 << 16  # below this, compiling a kernel for each new shape costs more than it saves
UPCAST_CHUNK_WEIGHTS = 1 << 20  # a chunk of this size stays in a CPU's cache, so its upcast is nearly free


def linear(
    x: Float[Tensor, "*row inner"], weight: Float[Tensor, "outer inner"], bias: Float[Tensor, " outer"] | None = None
) -> Float[Tensor, "*row outer"]:
    """`torch.nn.functional.linear` in the dtype of `x`, with no gradient. `weight` may be in half precision."""
    if x.dtype != weight.dtype:
        product = _multiply_half_weight(x.flatten(0, -2), weight).unflatten(0, x.shape[:-1])
        return product if bias is None else product.add_(bias)
    if x.is_cpu and x.dtype == torch.float32 and weight.numel() >= MIN_ONEDNN_WEIGHTS and _is_onednn_enabled():
        # Twice as fast as torch's default library on AMD processors.
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return torch.nn.functional.linear(x, weight, bias)


def has_native_bfloat16() -> bool:
    """Whether this CPU has instructions for bfloat16 products."""
    return torch.cpu._is_avx512_bf16_supported()


def _is_onednn_enabled() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


def split_into_half_terms(
    x: Float[Tensor, "row inner"], dtype: torch.dtype
) -> tuple[Float[Tensor, "2*row inner"], Float[Tensor, "row 1"]]:
    """Return each row's leading term, then each row's remainder, and the scales. Together they keep 16 bits of `x`."""
    scales = x.abs().amax(1, keepdim=True).clamp(min=1)  # so that float16 can't overflow
    scaled = x / scales
    leading = scaled.to(dtype)
    return torch.cat([leading, (scaled - leading).to(dtype)]), scales


def _multiply_half_weight(
    x: Float[Tensor, "row inner"], weight: Float[Tensor, "outer inner"]
) -> Float[Tensor, "row outer"]:
    """A float32 product that never holds a float32 copy of the whole weight."""
    if x.is_cuda:
        terms, scales = split_into_half_terms(x, weight.dtype)
        products = torch.mm(terms, weight.T, out_dtype=torch.float32)  # tensor cores accumulate in float32
        return (products[: len(x)] + products[len(x) :]).mul_(scales)
    # Few rows gain from chunks that fit the cache. Many rows would be read again for each chunk.
    chunk_size = max(1, UPCAST_CHUNK_WEIGHTS // weight.shape[1], 4 * len(x))
    return torch.cat([linear(x, chunk.float()) for chunk in weight.split(chunk_size)], dim=1)

"""The arithmetic of a model with half-precision weights.

The residual stream, norms and interventions are float32. Matrix products take and give half precision, except under
`use_full_precision`. The weights are never converted, so `lens.model` stays as it was loaded.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from sbb_lens.models.matmul import linear

HALF_DTYPES = (torch.bfloat16, torch.float16)

_MATMULS = {
    *("linear", "matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "einsum", "conv1d"),
    *("grouped_mm", "_grouped_mm", "grouped_mm_fallback", "scaled_dot_product_attention"),
}
_NORMS = {"layer_norm", "rms_norm", "group_norm"}
_CASTS = {"to", "type", "type_as"}
_full_precision = ContextVar("full_precision", default=False)


@contextmanager
def use_full_precision(enabled: bool = True) -> Iterator[None]:
    """Inside the block, matrix products with half-precision weights are computed in float32."""
    token = _full_precision.set(enabled)
    try:
        yield
    finally:
        _full_precision.reset(token)


def get_product_dtype(weight_dtype: torch.dtype) -> torch.dtype:
    """The dtype in which activations are multiplied with weights of `weight_dtype`."""
    return torch.float32 if _full_precision.get() else weight_dtype


class Float32Activations(TorchFunctionMode):
    """Keeps every activation in float32 in any model's own code, whatever that code casts to."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        """Call `func` with float32 results."""
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _CASTS:
            result = func(*args, **kwargs)
            if isinstance(result, Tensor) and result.dtype in HALF_DTYPES and args[0].dtype not in HALF_DTYPES:
                return args[0].to(result.device, torch.float32)
            return result
        if name == "embedding":
            return func(*args, **kwargs).float()
        if name not in _MATMULS and name not in _NORMS:
            return func(*args, **kwargs)
        operands = (*args, *kwargs.values())
        half_dtype = next((x.dtype for x in operands if isinstance(x, Tensor) and x.dtype in HALF_DTYPES), None)
        if half_dtype is None and name in _MATMULS:
            return func(*args, **kwargs)
        dtype = torch.float32 if half_dtype is None or name in _NORMS else get_product_dtype(half_dtype)
        if func is functional.linear and args[0].ndim > 1 and args[1].dtype == half_dtype and not kwargs:
            return linear(args[0].to(dtype), *args[1:]).float()

        def cast(value: Any) -> Any:
            return value.to(dtype) if isinstance(value, Tensor) and value.is_floating_point() else value

        return func(*map(cast, args), **{key: cast(value) for key, value in kwargs.items()}).float()


def with_float32_activations[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Wrap `function`, so that it runs under `Float32Activations`."""

    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with Float32Activations():
            return function(*args, **kwargs)

    return call

"""Operations on `nn.Module`. This is the only module that accesses its private attributes."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from torch import nn

# These return a module's own dictionaries. The public iterators are too slow to run before every forward pass.
get_children: Callable[[nn.Module], dict[str, nn.Module | None]] = attrgetter("_modules")
get_parameters: Callable[[nn.Module], dict[str, nn.Parameter | None]] = attrgetter("_parameters")
get_forward_hooks: Callable[[nn.Module], dict[int, Any]] = attrgetter("_forward_hooks")
get_forward_pre_hooks: Callable[[nn.Module], dict[int, Any]] = attrgetter("_forward_pre_hooks")


def list_submodules(*roots: nn.Module) -> list[nn.Module]:
    """List `roots` and their descendants. `modules()` builds every name, which takes longer than a short pass."""
    modules, visited = list(roots), set(roots)
    for module in modules:
        for child in get_children(module).values():
            if child is not None and child not in visited:
                visited.add(child)
                modules.append(child)
    return modules


def copy_module(module: nn.Module) -> Any:
    """Copy `module` without hooks, children or an overridden `forward`.

    The copy shares the dictionaries of parameters and buffers, so it follows edits and device moves of `module`.
    """
    duplicate = object.__new__(type(module))
    vars(duplicate).update({key: OrderedDict() if "_hooks" in key else value for key, value in vars(module).items()})
    duplicate._modules = {}
    vars(duplicate).pop("forward", None)
    return duplicate


def get_own_state(module: nn.Module) -> dict[str, Any]:
    """Return the parameters, buffers and quantisation state of `module` by name, without its children's."""
    state: dict[str, Any] = {**get_parameters(module), **module._buffers}
    module._save_to_state_dict(state, "", keep_vars=True)  # bitsandbytes adds its scales here
    return state


def is_non_persistent_buffer(module: nn.Module, name: str) -> bool:
    """Return whether `name` is a buffer that checkpoints of `module` omit."""
    return name in module._non_persistent_buffers_set


@contextmanager
def override_forward(forwards: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    """Replace the `forward` of each module in `forwards` inside the context."""
    originals = {module: vars(module).get("forward") for module in forwards}
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module, original in originals.items():
            vars(module).pop("forward", None)
            if original is not None:
                vars(module)["forward"] = original

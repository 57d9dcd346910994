"""Type checkers see the same objects that the package imports lazily."""

import ast
import inspect
import pkgutil

import sbb_lens as sl


def test_static_imports_match_lazy_exports():
    block = next(node for node in ast.parse(inspect.getsource(sl)).body if isinstance(node, ast.If))
    assert ast.unparse(block.test) == "TYPE_CHECKING"
    modules = {alias.name: node.module for node in block.body for alias in node.names}
    assert sorted(modules) == sorted(sl.__all__) == sorted([*sl._HOMES, *sl._MODULES])
    for name, module in modules.items():
        assert getattr(sl, name) is pkgutil.resolve_name(f"{module}:{name}")

"""Copies of transformers' functions in which some global names mean something else.

A model's layers call their kernels by global names. To assign to those would change every model of
the process, so one model gets its own copy of the code that uses them.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

Function = Callable[..., Any]


def globals_used(function: Function) -> dict[str, Any]:
    """What the function itself, beneath its decorators, may look up in its module."""
    inner = inspect.unwrap(function)
    if not isinstance(inner, FunctionType):
        return {}
    known = inner.__globals__
    return {name: known[name] for name in _names(inner.__code__) if name in known}


def rebound(function: Any, replacements: Mapping[str, Any]) -> FunctionType:
    """The copy keeps its decorators, each of which holds the next function in its closure."""
    namespace, cells = function.__globals__, function.__closure__
    if (inner := getattr(function, "__wrapped__", None)) is None:
        # Without a name, torch.compile does not take the namespace for the module's own.
        namespace = {k: v for k, v in namespace.items() if k != "__name__"} | {**replacements}
    else:
        if not any(cell.cell_contents is inner for cell in cells or ()):
            raise TypeError(f"{function.__qualname__} has a decorator that cannot be copied")
        inner_copy = CellType(rebound(inner, replacements))
        cells = tuple(inner_copy if cell.cell_contents is inner else cell for cell in cells)
    copy = FunctionType(
        function.__code__, namespace, function.__name__, function.__defaults__, cells
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return copy


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)

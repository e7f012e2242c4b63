"""The functions that transformers marks as replaceable by a kernel.

transformers replaces them through the package `kernels`, which 5.17 does not require. So the marks
are only read here, with or without that package.
"""

import inspect
from collections.abc import Mapping
from typing import Any

from transformers.integrations import hub_kernels

from .rebinding import Function, globals_used, rebound


def kernels_called(function: Function) -> set[str]:
    """The names of those that it calls, itself or through other functions of its module."""
    names = set()
    for name, callee in _callees(function).items():
        names |= {name} if _is_kernel(callee) else kernels_called(callee)
    return names


def with_kernels(function: Function, kernels: Mapping[str, Function]) -> Function:
    """A copy that calls these in their place."""
    replacements = {
        name: kernels[name] if _is_kernel(callee) else with_kernels(callee, kernels)
        for name, callee in _callees(function).items()
        if _is_kernel(callee) or kernels_called(callee)
    }
    return rebound(function, replacements)


def _callees(function: Function) -> dict[str, Any]:
    """The marked functions that it uses. `kernels` makes each a module, which closes over it."""
    found = {}
    for name, value in globals_used(function).items():
        if not isinstance(value, type) and hasattr(type(value), "kernel_layer_name"):
            if marked := inspect.getclosurevars(type(value).forward).nonlocals.get("func"):
                found[name] = marked
        elif value is function or not inspect.isfunction(value):
            continue
        elif _is_kernel(value) or name.endswith("_forward"):  # as transformers names the others
            found[name] = value
    return found


def _is_kernel(function: Any) -> bool:
    """Whether it is the wrapper that chooses between a peer's package and PyTorch code."""
    return bool(function.__code__.co_filename == hub_kernels.__file__)

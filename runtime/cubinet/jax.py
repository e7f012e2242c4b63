"""The operations on JAX arrays, eagerly and under `jax.jit`; see docs/jax.md.

JAX arrays are immutable. So a call returns its results, and then the new value of each cache or
pool of states that the plain function would have updated.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import jax

from . import _ops
from ._calls.checks import is_written
from ._calls.declaration import WORKSPACE, Input, Option, Result, Scale
from ._calls.operation import OPERATIONS, Operation
from ._calls.signatures import Signature
from ._errors import ArgumentError
from ._jax import custom_call, eager, traced

__all__ = _ops.__all__


def _function(operation: Operation) -> Callable[..., Any]:
    signature = Signature(operation.function)
    declared = {n: each for n, each in operation.arguments.items() if isinstance(each, Input)}
    options = [n for n, each in operation.arguments.items() if isinstance(each, Option)]
    refused = _refusals(declared)

    def run(*args: Any, **keywords: Any) -> Any:
        arguments = signature.bind(args, keywords)
        for name, reason in refused.items():
            if arguments[name] is not None:
                raise ArgumentError(f"{name} {reason}")
        for name in options:
            if isinstance(arguments[name], jax.Array):
                raise ArgumentError(
                    f"{name} must be a Python value, not a JAX array: under jax.jit, list it in "
                    "static_argnames"
                )
        arrays = _arrays(declared, arguments)
        way = traced if traced.is_tracing(arrays.values()) else eager
        results = way.call(operation, arguments, arrays, _updated(declared, arrays))
        return results if len(results) > 1 else results[0]

    return signature.describe(run, __name__)


def _refusals(declared: Mapping[str, Input]) -> dict[str, str]:
    """The plain function's arguments that have no meaning here, each with the reason."""
    reasons = {"stream": "cannot be given: cubinet.jax orders its work with JAX's"}
    immutable = "would update a JAX array, which is immutable"
    for name, each in declared.items():
        if isinstance(each, Result):
            flag = each.made_with
            instead = f"pass {flag}=True" if flag else "use the array that the call returns"
            reasons[name] = f"{immutable}: {instead}"
        elif each is WORKSPACE:
            reasons[name] = f"{immutable}: leave it out"
    return reasons


def _arrays(declared: Mapping[str, Input], arguments: Mapping[str, Any]) -> dict[str, jax.Array]:
    """Those that are given, in the declaration's order."""
    arrays = {}
    for name, each in declared.items():
        value = arguments[name]
        if isinstance(value, jax.Array):
            arrays[name] = value
        elif value is not None and not (isinstance(each, Scale) and isinstance(value, Real)):
            raise ArgumentError(f"{name} must be a JAX array, not {type(value).__name__}")
    return arrays


def _updated(declared: Mapping[str, Input], arrays: Mapping[str, jax.Array]) -> dict[str, str]:
    """The arrays that the call updates, each with the one whose memory it uses.

    That is itself, unless K and V are one pool, which must then get the new tokens of both.
    """
    owners = {}
    for name, array in arrays.items():
        each = declared[name]
        if is_written(each, arrays):
            other = each.may_be if each.may_be and each.may_be_with in arrays else name
            owners[name] = other if arrays.get(other) is array else name
    return owners


custom_call.register()

if TYPE_CHECKING:
    from ._ops import *  # noqa: F403
else:
    globals().update({name: _function(OPERATIONS[name]) for name in __all__})

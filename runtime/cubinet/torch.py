"""The operations as PyTorch custom operators, for `torch.compile`; see docs/adapters.md.

Each takes the arguments of the function of the same name in `cubinet`, except `stream`: work goes
to PyTorch's current stream.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from . import _ops, _torch_operators
from ._arrays.kinds import LONG_NAMES
from ._calls import shapes
from ._calls.declaration import Input, Result
from ._calls.operation import OPERATIONS, Operation
from ._calls.signatures import Signature
from ._errors import ArgumentError, needs_gradient
from ._loader.catalog import check_catalog, key_of

__all__ = _ops.__all__


def _function(operation: Operation) -> Callable[..., Any]:
    """torch.compile traces what this returns, so that keeps to plain loops over tuples."""
    signature = Signature(operation.function, without=("stream",))
    names, scales = tuple(operation.arguments), _torch_operators.scales_of(operation)
    arrays = tuple((n, each) for n, each in operation.arguments.items() if isinstance(each, Input))
    results = tuple((name, each) for name, each in arrays if isinstance(each, Result))
    trigger = next((each.written_with for _, each in arrays if each.written_with), None)
    plain = _torch_operators.define(operation, ())
    writing = _torch_operators.define(operation, (trigger,)) if trigger else plain

    def call(*args: Any, **keywords: Any) -> Any:
        arguments = signature.bind(args, keywords)
        numbers = []
        for name in scales:
            is_tensor = isinstance(arguments[name], Tensor)
            numbers.append(None if is_tensor else arguments[name])
            arguments[name] = arguments[name] if is_tensor else None
        _check_tensors(arrays, arguments)
        for name, result in results:
            if arguments[name] is None and (not result.made_with or arguments[result.made_with]):
                arguments[name] = _make(result, arrays, arguments)
        catalog = arguments["catalog"]
        if catalog is not None:
            check_catalog(catalog)
        operator = writing if trigger and arguments[trigger] is not None else plain
        key = key_of(catalog)
        operator(*[arguments[name] for name in names], *numbers, key)
        returned = [arguments[name] for name, _ in results if arguments[name] is not None]
        return tuple(returned) if len(returned) > 1 else returned[0] if returned else None

    return signature.describe(call, __name__)


def _check_tensors(arrays: tuple[tuple[str, Input], ...], arguments: dict[str, Any]) -> None:
    """Gradients are refused here, because compiled code runs with autograd off."""
    refuses_gradients = torch.is_grad_enabled()
    for name, _ in arrays:
        value = arguments[name]
        if value is not None or name == arrays[0][0]:
            if not isinstance(value, Tensor):
                raise ArgumentError(f"{name} must be a torch.Tensor, not {type(value).__name__}")
            if refuses_gradients and value.requires_grad:
                raise needs_gradient(name)


def _make(
    result: Result, arrays: tuple[tuple[str, Input], ...], arguments: dict[str, Any]
) -> Tensor:
    """Reads only as many of the arrays' shapes as it takes to know the result's."""
    given = [name for name, _ in arrays if arguments[name] is not None]
    pattern = shapes.alternatives(result, given)[0]
    sizes: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for name, declared in arrays:
        if arguments[name] is not None:
            patterns = shapes.alternatives(declared, given)
            shapes.match(name, arguments[name].shape, patterns, sizes, sources)
            shape = shapes.expand(pattern, sizes)
            if not any(isinstance(axis, str) for axis in shape):
                like = result.dtypes[0]
                dtype = arguments[like].dtype if like in given else getattr(torch, LONG_NAMES[like])
                return arguments[given[0]].new_empty(shape, dtype=dtype)
    missing = next(name for name, _ in arrays if arguments[name] is None)
    raise ArgumentError(f"{missing} must be a torch.Tensor, not NoneType")


if TYPE_CHECKING:
    from ._ops import *  # noqa: F403
else:
    globals().update({name: _function(OPERATIONS[name]) for name in __all__})

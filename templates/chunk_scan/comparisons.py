"""What is compared with the reference, and how closely it must agree."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cubinet

from .cases import Call
from .reference import expected, has_draft_slots

Comparison = tuple[str, NDArray[Any], NDArray[Any], float]  # label, result, reference, tolerance

# By the result's type. The scan rounds the operands of its matrix products to 16 bits; the step
# rounds only what it stores.
SCAN_TOLERANCES = {"bfloat16": 0.005, "float16": 0.005, "float32": 0.005}
STEP_TOLERANCES = {"bfloat16": 0.004, "float16": 0.0005, "float32": 0.00001}


def comparisons(call: Call, results: Mapping[str, NDArray[Any]]) -> Iterator[Comparison]:
    """A row is a token's result for all heads, or the state of one head."""
    is_step = call["x"].ndim == 3 and "cu_seq_lens" not in call
    tolerances = STEP_TOLERANCES if is_step or has_draft_slots(call) else SCAN_TOLERANCES
    for name, reference in expected(call).items():
        result = results[name]
        yield name, _as_rows(result), _as_rows(reference), tolerances[result.dtype.name]


def checked_calls(
    operation: Callable[..., object],
    calls: Mapping[str, Call],
    catalog: cubinet.Catalog,
    gpu: Any,
    compare: Callable[[Call, Mapping[str, NDArray[Any]]], Iterable[Comparison]] = comparisons,
) -> Iterator[Comparison]:
    """Runs each call on the `gpu` of a hook."""
    for feature, call in calls.items():
        arguments = {
            n: _upload(gpu, v) if isinstance(v, np.ndarray) else v for n, v in call.items()
        }
        operation(**arguments, stream=gpu.stream, catalog=catalog)
        results = {name: arguments[name].numpy() for name in call.keys() & {"out", "states"}}
        for label, result, reference, tolerance in compare(call, results):
            yield f"{feature}: {label}", result, reference, tolerance


def _upload(gpu: Any, array: NDArray[Any]) -> Any:
    """A transposed array stays one."""
    if array.ndim > 1 and array.strides[-1] > array.strides[-2]:
        return gpu.array(array.swapaxes(-1, -2)).transposed()
    return gpu.array(array)


def _as_rows(array: NDArray[Any]) -> NDArray[Any]:
    return array.reshape(-1, array.shape[-2] * array.shape[-1])

"""What is compared with the reference, and how closely it must agree."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from numpy.typing import NDArray

import cubinet

from .borrowed import mamba_comparisons
from .cases import Call
from .reference import expected

Comparison = tuple[str, NDArray[Any], NDArray[Any], float]  # label, result, reference, tolerance

# By the result's type. The scan rounds the operands of its matrix products to 16 bits; the step
# rounds only what it stores.
SCAN_TOLERANCES = {"bfloat16": 0.008, "float16": 0.008, "float32": 0.008}
STEP_TOLERANCES: Mapping[str, float] = mamba_comparisons.STEP_TOLERANCES


def comparisons(
    call: Call, results: Mapping[str, NDArray[Any]], tolerances: Mapping[str, float]
) -> Iterator[Comparison]:
    """A row is a token's result for all heads, or the state of one head."""
    for name, reference in expected(call).items():
        result = results[name]
        yield name, _as_rows(result), _as_rows(reference), tolerances[result.dtype.name]


def checked_calls(
    operation: Callable[..., object], calls: Mapping[str, Call], catalog: cubinet.Catalog, gpu: Any
) -> Iterator[Comparison]:
    """Runs each call on the `gpu` of a hook."""
    tolerances = STEP_TOLERANCES if operation is cubinet.gated_delta_step else SCAN_TOLERANCES
    compare = partial(comparisons, tolerances=tolerances)
    yield from mamba_comparisons.checked_calls(operation, calls, catalog, gpu, compare)


def _as_rows(array: NDArray[Any]) -> NDArray[Any]:
    return array.reshape(-1, array.shape[-2] * array.shape[-1])

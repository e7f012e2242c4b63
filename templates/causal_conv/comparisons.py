"""What is compared with the reference, and how closely it must agree."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

import cubinet

from .borrowed import scan_comparisons
from .cases import Call
from .reference import expected

Comparison = tuple[str, NDArray[Any], NDArray[Any], float]  # label, result, reference, tolerance


def comparisons(call: Call, results: Mapping[str, NDArray[Any]]) -> Iterator[Comparison]:
    """A row is a token's result, which is rounded once, or a state, which holds exact copies."""
    for name, reference in expected(call).items():
        result = results[name]
        if name == "out":
            rows = -1, result.shape[-1]
            tolerance = scan_comparisons.STEP_TOLERANCES[result.dtype.name]
        else:
            rows, tolerance = (-1, result.shape[-2] * result.shape[-1]), 0.0
            reference = reference.astype(result.dtype)
        yield name, result.reshape(rows), reference.reshape(rows), tolerance


def checked_calls(
    operation: Callable[..., object], calls: Mapping[str, Call], catalog: cubinet.Catalog, gpu: Any
) -> Iterator[Comparison]:
    yield from scan_comparisons.checked_calls(operation, calls, catalog, gpu, comparisons)

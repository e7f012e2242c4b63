"""Sets what a call produced beside what it should have, less the rounding that is allowed."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from .cases import DTYPES
from .reference import Array, Call, append, attend

# A label, a result, its reference, and the bound on each row's |result - reference| / |reference|.
Comparison = tuple[str, Array, Array, float]

TOLERANCES = {DTYPES["bf16"]: 0.004, DTYPES["fp16"]: 0.0006}


def comparisons(before: Call, after: Call) -> Iterator[Comparison]:
    """`after` is `before` with its results and caches as the kernel left them."""
    if before.new_k is not None:
        k_cache, v_cache = append(before)
        yield from cache_comparisons("k_cache", before.k_cache, after.k_cache, k_cache)
        yield from cache_comparisons("v_cache", before.v_cache, after.v_cache, v_cache)
    yield from result_comparisons(after.out, after.lse_out, *attend(after), after.q.dtype)


def result_comparisons(
    out: Array, lse: Array | None, expected_out: Array, expected_lse: Array, dtype: np.dtype[Any]
) -> Iterator[Comparison]:
    """A row of `out` is a token's result for all heads. `dtype` is that of the inputs."""
    tolerance = TOLERANCES[dtype]
    stored_as, out = out.dtype, out.astype(np.float64)
    if stored_as == DTYPES["fp8_e4m3"]:
        expected_out = expected_out.clip(-448, 448)
        slack = np.where(expected_out == 0, 0, unit_in_last_place(out, stored_as) / 2)
        out = moved_towards(out, expected_out, slack)
    tokens = (*out.shape[:-2], -1)
    yield "out", out.reshape(tokens), expected_out.reshape(tokens), tolerance
    if lse is None:
        return

    # A logarithm's error is absolute, so both sides are shifted to make the reference 1.
    shift = np.where(np.isfinite(expected_lse), expected_lse - 1, 0)
    yield "lse", (lse - shift)[..., None], (expected_lse - shift)[..., None], tolerance


def cache_comparisons(
    name: str, before: Array, after: Array, expected: Array
) -> Iterator[Comparison]:
    written = differing_slots(before, expected)
    strays = differing_slots(before, after) & ~written
    yield f"stray writes to {name}", strays[..., None] * 1.0, np.zeros((*strays.shape, 1)), 0.0
    if written.any():
        stored, wanted = after[written].astype(np.float64), expected[written].astype(np.float64)
        # Near zero, a rotation in fp32 cancels more than the last place of the result.
        slack = unit_in_last_place(np.maximum(abs(wanted), 2**-8), after.dtype)
        yield f"new tokens in {name}", moved_towards(stored, wanted, slack), wanted, 0.0


def differing_slots(a: Array, b: Array) -> Array:
    return np.asarray((a.view(np.uint64) != b.view(np.uint64)).any(tuple(range(2, a.ndim))))


def unit_in_last_place(values: Array, dtype: np.dtype[Any]) -> Array:
    if dtype == np.int8:
        return np.ones_like(values)
    limits = ml_dtypes.finfo(dtype)
    magnitudes = np.maximum(abs(values), float(limits.smallest_normal))
    return np.asarray(2 ** np.floor(np.log2(magnitudes)) * float(limits.eps))


def moved_towards(values: Array, targets: Array, slack: Array) -> Array:
    nearest = np.clip(targets, values - slack, values + slack)
    return np.where(np.isnan(targets), values, nearest)

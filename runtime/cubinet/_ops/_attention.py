"""What the attention operations share."""

import math

from .._calls.call import Call, Facts
from .._calls.declaration import Scale
from .._calls.tracing import ceil_div
from .._errors import ArgumentError

MAX_TOKENS = 2**30  # of a sequence: the kernels add and subtract positions in 32 bits
MOST_PAGES = 2**31 - 1  # a page's id is an int32
PANEL_VALUES = 64  # that one TMA box spans: 128 bytes, the width of the swizzle
_LEAST_BOX_TOKENS = 8  # a box must start where the swizzle's pattern does

INT32 = ("int32",)
SCALE = Scale(("fp32",), " | 1 | kv_heads")  # real value = stored value × scale


def check_cache(call: Call, name: str) -> None:
    """`name` is that of the keys."""
    sizes = call.sizes
    if sizes["kv_heads"] == 0 or sizes["q_heads"] % sizes["kv_heads"]:
        raise ArgumentError(
            f"q has {sizes['q_heads']} heads, not a multiple of {name}'s {sizes['kv_heads']}"
        )
    if "page_table" in call.arrays and not 0 < sizes["page_size"] <= MAX_TOKENS:
        raise ArgumentError(f"{name} has pages of {sizes['page_size']} tokens")


def dtype_axes(call: Call, queries: str, cache: str) -> dict[str, object]:
    dtype, cache_dtype = call.dtype(queries), call.dtype(cache)
    return {"dtype": dtype, "cache_dtype": "same" if cache_dtype == dtype else cache_dtype}


def reciprocal(divisor: int) -> int:
    """As `Divisor` in indexing.cuh takes it."""
    return ceil_div(1 << 31 + (divisor - 1).bit_length(), divisor)


def scale_parameters(call: Call, *names: str) -> dict[str, float]:
    """A kernel multiplies the host's number by the device's, where there is one."""
    parameters = {}
    for name in names:
        parameters[name] = call.option(name, 1.0)
        (parameters[f"{name}s_stride"],) = call.strides(name, 1)
    return parameters


def tma_box_tokens(call: Call, facts: Facts, page_size: int, *names: str) -> int:
    """How many tokens TMA moves at once, or 0 where the kernel must do without it."""
    caches = [call.arrays[name] for name in names]
    if not facts["uses_tma"] or any(0 in cache.shape for cache in caches):
        return 0
    if any(stride < 0 for cache in caches for stride in cache.strides):
        return 0
    tokens = math.gcd(page_size, facts["tile_tokens"])
    return 0 if tokens % _LEAST_BOX_TOKENS else tokens

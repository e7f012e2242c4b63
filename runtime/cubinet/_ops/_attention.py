"""What the attention operations share."""

from .._calls.call import Call
from .._calls.declaration import Scale
from .._calls.tracing import ceil_div
from .._errors import ArgumentError

MAX_TOKENS = 2**30  # of a sequence: the kernels add and subtract positions in 32 bits
MOST_PAGES = 2**31 - 1  # a page's id is an int32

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

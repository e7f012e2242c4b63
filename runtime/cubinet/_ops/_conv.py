"""What the causal convolution's operations share."""

from collections.abc import Mapping

from .._calls.call import Call
from .._calls.declaration import HALF, STRIDED, Argument, Input, Option
from .._errors import ArgumentError
from ._states import check_pool, slot_count

DTYPES = *HALF, "fp32"
X_OR_FP32 = "x", "fp32"
WIDTHS = 2, 3, 4
MOST_CHANNELS = 2**30  # so that a block's channels can be counted in 32 bits

_VECTOR = 8  # channels: a multiple of those that any kernel moves at once
_FARTHEST_ROWS = 2**29  # elements; the kernels count the bytes between rows of vectors in 32 bits

# The arguments that follow `x`.
FILTER: dict[str, Argument] = {
    "weight": Input(X_OR_FP32, "channels width", STRIDED),
    "bias": Input(X_OR_FP32, "channels"),
    "activation": Option(
        "str?", 'None or "silu"', lambda name: isinstance(name, str) and name == "silu", str
    ),
}


def check(call: Call) -> None:
    width, channels = call.sizes["width"], call.sizes["channels"]
    if width not in WIDTHS:
        raise ArgumentError(f"weight has a width of {width}, not {WIDTHS[0]} to {WIDTHS[-1]}")
    if channels > MOST_CHANNELS:
        raise ArgumentError(f"x has {channels} channels; the limit is {MOST_CHANNELS}")
    for name in "states", "initial_states", "final_states":
        if name in call.arrays and (history := call.arrays[name].shape[-1]) < width - 1:
            raise ArgumentError(
                f"{name} has a history of {history}, but a width of {width} needs {width - 1}"
            )
    check_pool(call)


def axes(call: Call) -> Mapping[str, object]:
    return {"width": call.sizes["width"], "dtype": call.dtype("x")}


def parameters(call: Call) -> dict[str, int | float]:
    """Those that the families have in common."""
    return {
        "sequences": call.sizes["sequences"],
        "channels": call.sizes["channels"],
        "history": call.sizes.get("history", call.sizes["width"] - 1),
        "slots": slot_count(call),
        "silu": call.options["activation"] is not None,
        **{f"{name}_is_fp32": call.dtype(name) == "fp32" for name in ("weight", "bias")},
        **call.named_strides("weight", "weight", "channel tap"),
    }


def is_dense(call: Call) -> bool:
    """Whether x, out and weight can be moved in vectors of channels, if their addresses allow."""
    channel_stride, tap_stride = call.arrays["weight"].strides
    dense = are_whole_vectors(call.sizes["channels"]) & (channel_stride == call.sizes["width"])
    dense &= tap_stride == 1
    for name in "x", "out":
        outer, token, channel = token_strides(call, name)
        dense &= are_whole_vectors(outer) & are_rows_of_vectors(token, channel)
    return dense


def token_strides(call: Call, name: str) -> tuple[int, ...]:
    """Along the batch, the tokens and the channels. An axis that the array lacks has 0."""
    strides = call.arrays[name].strides
    if len(strides) == 3:
        return strides
    return (0, *strides) if "length" in call.sizes else (strides[0], 0, strides[1])


def are_whole_vectors(stride: int) -> bool:
    return stride % _VECTOR == 0


def are_rows_of_vectors(row_stride: int, channel_stride: int) -> bool:
    is_near = (row_stride >= 0) & (row_stride < _FARTHEST_ROWS)
    return (channel_stride == 1) & are_whole_vectors(row_stride) & is_near

"""What the gated delta rule's operations share."""

from collections.abc import Mapping

from .._calls.call import Call
from .._calls.declaration import FINITE, STRIDED, TILES, Argument, Input, flag
from .._errors import ArgumentError
from ._states import check_pool, slot_count

STATE = "value_heads value_dim key_dim"  # the axes of one sequence's

_SCALARS = "fp32", "q"
_CHANNELS = {"key_dim": TILES}  # a value for each key channel is moved as a key is

# The arguments that follow `q`.
RECURRENCE: dict[str, Argument] = {
    "k": Input(("q",), "... key_heads key_dim", TILES),
    "v": Input(("q",), "... value_heads value_dim", TILES),
    "g": Input(
        _SCALARS, "... value_heads | ... value_heads key_dim", STRIDED, memory_along=_CHANNELS
    ),
    "beta": Input(_SCALARS, "... value_heads", STRIDED),
    "scale": FINITE,
    "normalize_qk": flag(),
    "A_log": Input(_SCALARS, "value_heads"),
    "dt_bias": Input(
        _SCALARS, "value_heads | value_heads key_dim", memory_along=_CHANNELS, needs=("A_log",)
    ),
    "beta_sigmoid": flag(),
}


def decays_by_channel(call: Call) -> bool:
    return len(call.arrays["g"].shape) == len(call.arrays["q"].shape)


def _has_bias_by_channel(call: Call) -> bool:
    return "dt_bias" in call.arrays and len(call.arrays["dt_bias"].shape) == 2


def check(call: Call) -> None:
    sizes = call.sizes
    if sizes["key_heads"] == 0 or sizes["value_heads"] % sizes["key_heads"]:
        raise ArgumentError(
            f"v has {sizes['value_heads']} heads, not a multiple of q's {sizes['key_heads']}"
        )
    if _has_bias_by_channel(call) and not decays_by_channel(call):
        raise ArgumentError("dt_bias has a value for each key channel, but g only for each head")
    check_pool(call)


def axes(call: Call) -> Mapping[str, object]:
    return {
        "key_dim": call.sizes["key_dim"],
        "value_dim": call.sizes["value_dim"],
        "dtype": call.dtype("q"),
        "decay": "channel" if decays_by_channel(call) else "head",
    }


def parameters(call: Call) -> dict[str, int | float]:
    """Those that the families have in common. The strides of `dt_bias` are in elements, and that of
    its channels is 1, or 0 where a head has one value."""
    sizes = call.sizes
    return {
        "sequences": sizes["sequences"],
        "value_heads": sizes["value_heads"],
        "group_heads": sizes["value_heads"] // sizes["key_heads"],
        "slots": slot_count(call),
        "scale": call.option("scale", sizes["key_dim"] ** -0.5),
        "normalize_qk": call.options["normalize_qk"],
        "beta_sigmoid": call.options["beta_sigmoid"],
        **call.named_strides("dt_bias", "dt_bias", "head channel"),
        **{f"{n}_is_fp32": call.dtype(n) == "fp32" for n in ("g", "beta", "A_log", "dt_bias")},
    }

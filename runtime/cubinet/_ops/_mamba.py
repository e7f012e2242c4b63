"""What Mamba-2's operations share."""

from collections.abc import Mapping

from .._calls.call import Call
from .._calls.declaration import INTERVAL, STRIDED, TILES, Argument, Input, flag
from .._errors import ArgumentError
from ._states import check_pool, slot_count

X_OR_FP32 = "fp32", "x"

# The arguments that follow `x`.
RECURRENCE: dict[str, Argument] = {
    "B": Input(("x",), "... groups state", TILES),
    "C": Input(("x",), "... groups state", TILES),
    "dt": Input(X_OR_FP32, "... heads", STRIDED),
    "A": Input(X_OR_FP32, "heads"),
    "D": Input(X_OR_FP32, "heads | heads dim", STRIDED),
    "z": Input(("x",), "... heads dim", TILES),
    "dt_bias": Input(X_OR_FP32, "heads"),
    "dt_softplus": flag(),
    "dt_limit": INTERVAL,
}


def check(call: Call) -> None:
    sizes = call.sizes
    if sizes["groups"] == 0 or sizes["heads"] % sizes["groups"]:
        raise ArgumentError(
            f"x has {sizes['heads']} heads, not a multiple of B's {sizes['groups']} groups"
        )
    check_pool(call)


def axes(call: Call) -> Mapping[str, object]:
    return {
        "head_dim": call.sizes["dim"],
        "state_size": call.sizes["state"],
        "dtype": call.dtype("x"),
    }


def parameters(call: Call) -> dict[str, int | float]:
    """Those that the families have in common."""
    sizes = call.sizes
    dt_min, dt_max = call.options["dt_limit"]
    return {
        "sequences": sizes["sequences"],
        "heads": sizes["heads"],
        "group_heads": sizes["heads"] // sizes["groups"],
        "slots": slot_count(call),
        "dt_softplus": call.options["dt_softplus"],
        "dt_min": dt_min,
        "dt_max": dt_max,
        **{f"{name}_is_fp32": call.dtype(name) == "fp32" for name in ("dt", "A", "D", "dt_bias")},
    }

"""From a valid `scan_step` call to its variant and its launch."""

from collections.abc import Mapping

from ..._calls.call import Call, Facts, Launch
from ..._calls.tracing import ceil_div
from .. import _drafts, _mamba
from .._states import STATE_DTYPES, step_grid

_TOKEN_AXES = {
    "dt": "head row",
    **dict.fromkeys(("B", "C"), "group"),
    **dict.fromkeys(("x", "z", "out"), "head"),
}
_OTHER_AXES = {
    "states": "slot head row",
    "A": "head row column",
    **dict.fromkeys(("D", "dt_bias"), "head row"),
}
_POINTERS = {name: name for name in (*_TOKEN_AXES, *_OTHER_AXES, *_drafts.ARGUMENTS)}
_WITHIN_A_HEAD = "dt_row_stride", "dt_bias_row_stride", "A_row_stride", "A_column_stride"


def variant(call: Call) -> Mapping[str, object] | None:
    return None if 0 in call.arrays["x"].shape[:-1] else _mamba.axes(call)


def plan(call: Call, kernels: Mapping[str, Facts], sm_count: int) -> Launch:
    values = _mamba.parameters(call) | _drafts.parameters(call)
    values |= {f"{name}_is_fp32": call.dtype(name) == "fp32" for name in ("B", "C")}
    for name, axes in _TOKEN_AXES.items():
        values |= _drafts.token_strides(call, name, axes)
    for name, axes in _OTHER_AXES.items():
        values |= call.named_strides(name, name, axes)
    values["states_type"] = STATE_DTYPES.index(pool := call.arrays["states"].dtype)

    has_fp32 = "fp32" in map(call.dtype, ("x", "B", "C"))
    if has_fp32 or any(values[stride] for stride in _WITHIN_A_HEAD):
        kernel = "general"
    else:
        has_drafts = values["tokens"] > 1 or values["slot_columns"]
        kernel = f"drafts_{pool}" if has_drafts else f"step_{pool}"
    blocks = ceil_div(call.sizes["heads"] * call.sizes["dim"], kernels[kernel]["block_rows"])
    return Launch(kernel, step_grid(call, blocks), 0, _POINTERS, values)

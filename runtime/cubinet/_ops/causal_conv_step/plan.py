"""From a valid `causal_conv_step` call to its variant and its launch."""

from collections.abc import Mapping

from ..._calls.call import Call, Facts, Launch
from ..._calls.tracing import ceil_div
from .. import _conv, _drafts
from .._states import step_grid

_POINTERS = {
    name: name for name in ("states", "state_slots", "accepted", "x", "weight", "bias", "out")
}


def variant(call: Call) -> Mapping[str, object] | None:
    return None if 0 in call.arrays["x"].shape else _conv.axes(call)


def plan(call: Call, kernels: Mapping[str, Facts], sm_count: int) -> Launch:
    sizes, pool = call.sizes, "same" if call.dtype("states") == call.dtype("x") else "fp32"
    slot_stride, channel_stride, column_stride = call.arrays["states"].strides
    is_dense = _conv.is_dense(call) & _conv.are_whole_vectors(slot_stride)
    if column_stride == 1:
        kernel = f"history_{pool}"
        fits_stage = sizes["history"] <= kernels[kernel]["most_history"]
        is_dense &= (channel_stride == sizes["history"]) & fits_stage
    else:
        kernel = f"channels_{pool}"
        is_dense &= _conv.are_rows_of_vectors(column_stride, channel_stride)

    values = _conv.parameters(call) | {
        "tokens": _drafts.tokens_of(call),
        "is_dense": is_dense,
        **call.named_strides("states", "states", "slot channel column"),
        **_drafts.token_strides(call, "x", "channel"),
        **_drafts.token_strides(call, "out", "channel"),
    }
    blocks = ceil_div(sizes["channels"], kernels[kernel]["block_channels"])
    return Launch(kernel, step_grid(call, blocks), 0, _POINTERS, values)

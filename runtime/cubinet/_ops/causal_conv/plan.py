"""From a valid `causal_conv` call to its variant and its launch."""

from collections.abc import Mapping

from ..._calls.call import Call, Facts, Launch
from ..._calls.tracing import ceil_div
from .. import _conv
from .._states import tokens_of

_ARRAYS = "x", "weight", "bias", "out", "cu_seq_lens", "state_slots", "has_initial_state"


def variant(call: Call) -> Mapping[str, object] | None:
    writes_states = call.arrays.keys() & {"states", "final_states"}
    if call.sizes["channels"] and (tokens_of(call) or (writes_states and call.sizes["sequences"])):
        return _conv.axes(call)
    return None


def plan(call: Call, kernels: Mapping[str, Facts], sm_count: int) -> Launch:
    sizes, pointers = call.sizes, {name: name for name in _ARRAYS}
    values = _conv.parameters(call)
    for name in "x", "out":
        strides = _conv.token_strides(call, name)
        values |= {
            f"{name}_{axis}_stride": stride
            for axis, stride in zip(("row", "token", "channel"), strides, strict=True)
        }
    # The kernel knows a pool as both the initial and the final states.
    for name in "initial_states", "final_states":
        pointers[name] = array = "states" if "states" in call.arrays else name
        values |= call.named_strides(array, name, "slot channel column")
        values[f"{name}_is_fp32"] = call.dtype(array) == "fp32"

    tokens_are_contiguous = (values["x_token_stride"] == 1) & (values["out_token_stride"] == 1)
    kernel = "along_tokens" if tokens_are_contiguous else "along_channels"
    facts = kernels[kernel]
    rows = 1 if "cu_seq_lens" in call.arrays else sizes["sequences"]
    row_tiles = ceil_div(sizes["length"], facts["tile_tokens"])
    channel_blocks = ceil_div(sizes["channels"], facts["tile_channels"])
    start_blocks = ceil_div(sizes["channels"], facts["start_channels"])
    values |= {
        "length": sizes["length"],
        "tokens": tokens_of(call),
        "row_tiles": row_tiles,
        "channel_blocks": channel_blocks,
        "start_blocks": start_blocks,
        "is_dense": _conv.is_dense(call),
    }
    grid = sizes["sequences"] * start_blocks + rows * row_tiles * channel_blocks
    return Launch(kernel, grid, 0, pointers, values)

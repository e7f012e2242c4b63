"""From a valid `gated_delta_step` call to its variant and its launch."""

from collections.abc import Mapping

from ..._calls.call import Call, Facts, Launch
from ..._calls.tracing import ceil_div
from .. import _delta, _drafts
from .._states import step_grid

_TOKEN_ARRAYS = "q", "k", "v", "g", "beta", "out"
_OTHER_ARRAYS = "states", "state_slots", "accepted", "A_log", "dt_bias"
_POINTERS = {name: name for name in (*_TOKEN_ARRAYS, *_OTHER_ARRAYS)}


def variant(call: Call) -> Mapping[str, object] | None:
    return None if 0 in call.arrays["beta"].shape else _delta.axes(call)


def plan(call: Call, kernels: Mapping[str, Facts], sm_count: int) -> Launch:
    sizes = call.sizes
    kind = "drafts" if "columns" in sizes or _drafts.tokens_of(call) > 1 else "step"
    kernel = f"{kind}_{call.dtype('states')}"
    values = _delta.parameters(call) | _drafts.parameters(call) | {"sm_count": sm_count}
    values |= call.named_strides("states", "states", "slot head row")
    for name in _TOKEN_ARRAYS:
        values |= _drafts.token_strides(call, name, "head")
    blocks = ceil_div(sizes["value_heads"] * sizes["value_dim"], kernels[kernel]["block_rows"])
    return Launch(kernel, step_grid(call, blocks), 0, _POINTERS, values)

"""What makes a `causal_conv` call valid."""

from dataclasses import replace

from ..._calls.call import Call
from ..._calls.declaration import STRIDED, Argument, Input, Result
from .. import _conv
from .._states import check_prompts, prompt_states

_STATES, _FINAL_STATES = prompt_states(_conv.X_OR_FP32, "channels history", STRIDED)

ARGUMENTS: dict[str, Argument] = {
    "x": Input(
        _conv.DTYPES,
        "(sequences length) channels",
        STRIDED,
        shapes_with={"cu_seq_lens": "(length) channels | (1 length) channels"},
    ),
    "cu_seq_lens": Input(("int32",), "sequences+1"),
    **_conv.FILTER,
    **_STATES,
    "out": Result(("x",), "... channels", STRIDED),
    # Those that the call makes are as long as the initial ones, or else as short as can be.
    "final_states": replace(
        _FINAL_STATES,
        shapes=f"sequences channels width-1 | {_FINAL_STATES.shapes}",
        shapes_with={"initial_states": _FINAL_STATES.shapes},
    ),
}
REQUIRED = "x", "weight"
VARYING = "sequences", "length", "slots"


def check(call: Call) -> None:
    check_prompts(call, "x")
    _conv.check(call)

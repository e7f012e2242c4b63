"""What makes a `chunk_scan` call valid."""

from ..._calls.call import Call
from ..._calls.declaration import HALF, TILES, Argument, Input, Result, flag
from .. import _mamba
from .._mamba import RECURRENCE
from .._states import STATE_DTYPES, check_prompts, prompt_states

_STATES, _FINAL_STATES = prompt_states(STATE_DTYPES, "heads dim state", TILES)

ARGUMENTS: dict[str, Argument] = {
    "x": Input(
        HALF,
        "(sequences length) heads dim",
        TILES,
        shapes_with={"cu_seq_lens": "(length) heads dim | (1 length) heads dim"},
    ),
    "cu_seq_lens": Input(("int32",), "sequences+1"),
    **RECURRENCE,
    **_STATES,
    "batch_invariant": flag(),
    "out": Result(("x",), "... heads dim", TILES),
    "final_states": _FINAL_STATES,
}
REQUIRED = "x", "dt", "A", "B", "C"
VARYING = "sequences", "length", "slots"


def check(call: Call) -> None:
    check_prompts(call, "x")
    _mamba.check(call)

"""What makes a `gated_delta_scan` call valid."""

from ..._calls.call import Call
from ..._calls.declaration import HALF, TILES, Argument, Input, Result, flag
from .. import _delta
from .._delta import RECURRENCE, STATE
from .._states import STATE_DTYPES, check_prompts, prompt_states

_STATES, _FINAL_STATES = prompt_states(STATE_DTYPES, STATE, TILES)

ARGUMENTS: dict[str, Argument] = {
    "q": Input(
        HALF,
        "(sequences length) key_heads key_dim",
        TILES,
        shapes_with={"cu_seq_lens": "(length) key_heads key_dim | (1 length) key_heads key_dim"},
    ),
    "cu_seq_lens": Input(("int32",), "sequences+1"),
    **RECURRENCE,
    **_STATES,
    "batch_invariant": flag(),
    "out": Result(("q",), "... value_heads value_dim", TILES),
    "final_states": _FINAL_STATES,
}
REQUIRED = "q", "k", "v", "g", "beta"
VARYING = "sequences", "length", "slots"


def check(call: Call) -> None:
    check_prompts(call, "q")
    _delta.check(call)

"""What makes a `gated_delta_scan` call valid."""

from ..._calls.call import Call
from ..._calls.declaration import HALF, TILES, Argument, Input, Result, Updated, flag
from ..._errors import ArgumentError
from .. import _delta
from .._delta import RECURRENCE, STATE
from .._mamba import STATE_DTYPES

MAX_TOKENS = 2**30  # of a call: the kernel adds and subtracts positions in 32 bits

ARGUMENTS: dict[str, Argument] = {
    "q": Input(
        HALF,
        "(sequences length) key_heads key_dim",
        TILES,
        shapes_with={"cu_seq_lens": "(length) key_heads key_dim | (1 length) key_heads key_dim"},
    ),
    "cu_seq_lens": Input(("int32",), "sequences+1"),
    **RECURRENCE,
    "initial_states": Input(STATE_DTYPES, f"sequences {STATE}", TILES),
    "return_final_states": flag(),
    # A pool holds the initial states, and gets the final ones.
    "states": Updated(
        STATE_DTYPES,
        f"slots {STATE}",
        TILES,
        excludes=("initial_states", "return_final_states", "final_states"),
    ),
    "state_slots": Input(("int32",), "sequences", needs=("states",)),
    "has_initial_state": Input(("bool",), "sequences"),
    "batch_invariant": flag(),
    "out": Result(("q",), "... value_heads value_dim", TILES),
    "final_states": Result(
        STATE_DTYPES, f"sequences {STATE}", TILES, made_with="return_final_states"
    ),
}
REQUIRED = "q", "k", "v", "g", "beta"
VARYING = "sequences", "length", "slots"


def tokens_of(call: Call) -> int:
    """Of all the sequences."""
    return call.sizes["length"] * (1 if "cu_seq_lens" in call.arrays else call.sizes["sequences"])


def check(call: Call) -> None:
    if "has_initial_state" in call.arrays and not call.arrays.keys() & {"states", "initial_states"}:
        raise ArgumentError("has_initial_state needs states or initial_states as well")
    for tokens in call.sizes["length"], tokens_of(call):
        if tokens > MAX_TOKENS:
            raise ArgumentError(f"q has {tokens} tokens; the limit is {MAX_TOKENS}")
    _delta.check(call)

"""What makes a `gated_delta_step` call valid."""

from ..._calls.call import Call
from ..._calls.declaration import HALF, TILES, Argument, Input, Result, Updated
from .. import _delta, _drafts
from .._delta import RECURRENCE, STATE
from .._states import STATE_DTYPES

ARGUMENTS: dict[str, Argument] = {
    "q": Input(HALF, "(sequences) key_heads key_dim | (sequences tokens) key_heads key_dim", TILES),
    **RECURRENCE,
    "states": Updated(STATE_DTYPES, f"slots {STATE}", TILES),
    **_drafts.ARGUMENTS,
    "out": Result(("q",), "... value_heads value_dim", TILES, may_be="v"),
}
REQUIRED = "states", "q", "k", "v", "g", "beta"
VARYING = "sequences", "slots"


def check(call: Call) -> None:
    _delta.check(call)
    _drafts.check(call)

"""What makes a `scan_step` call valid."""

from ..._calls.declaration import HALF, TILES, Argument, Input, Result, Updated
from .._mamba import RECURRENCE, check
from .._states import STATE_DTYPES

__all__ = ["ARGUMENTS", "REQUIRED", "VARYING", "check"]

ARGUMENTS: dict[str, Argument] = {
    "x": Input(HALF, "(sequences) heads dim", TILES),
    **RECURRENCE,
    "states": Updated(STATE_DTYPES, "slots heads dim state", TILES),
    "state_slots": Input(("int32",), "sequences"),
    "out": Result(("x",), "... heads dim", TILES, may_be="x"),
}
REQUIRED = "states", "x", "dt", "A", "B", "C"
VARYING = "sequences", "slots"

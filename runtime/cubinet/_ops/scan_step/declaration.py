"""What makes a `scan_step` call valid."""

from ..._calls.call import Call
from ..._calls.declaration import HALF, STRIDED, TILES, Argument, Input, Result, Updated
from .. import _drafts, _mamba
from .._mamba import RECURRENCE, X_OR_FP32
from .._states import STATE_DTYPES

ARGUMENTS: dict[str, Argument] = {
    "x": Input((*HALF, "fp32"), "(sequences) heads dim | (sequences tokens) heads dim", TILES),
    **RECURRENCE,
    # What only the step takes: B and C in fp32, and a step size and decay that vary within a head.
    "B": Input(X_OR_FP32, "... groups state", TILES),
    "C": Input(X_OR_FP32, "... groups state", TILES),
    "dt": Input(X_OR_FP32, "... heads | ... heads dim", STRIDED),
    "A": Input(X_OR_FP32, "heads | heads dim state", STRIDED),
    "dt_bias": Input(X_OR_FP32, "heads | heads dim", STRIDED),
    "states": Updated(STATE_DTYPES, "slots heads dim state", TILES),
    **_drafts.ARGUMENTS,
    "out": Result(("x",), "... heads dim", TILES, may_be="x"),
}
REQUIRED = "states", "x", "dt", "A", "B", "C"
VARYING = "sequences", "slots"


def check(call: Call) -> None:
    _mamba.check(call)
    _drafts.check(call)

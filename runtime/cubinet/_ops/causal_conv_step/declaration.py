"""What makes a `causal_conv_step` call valid."""

from ..._calls.call import Call
from ..._calls.declaration import STRIDED, Argument, Input, Result, Updated
from ..._errors import ArgumentError
from .. import _conv, _drafts

ARGUMENTS: dict[str, Argument] = {
    "x": Input(_conv.DTYPES, "(sequences) channels | (sequences tokens) channels", STRIDED),
    **_conv.FILTER,
    "states": Updated(_conv.X_OR_FP32, "slots channels history", STRIDED),
    "state_slots": Input(("int32",), "sequences"),
    "accepted": _drafts.ACCEPTED,
    "out": Result(("x",), "... channels", STRIDED, may_be="x"),
}
REQUIRED = "states", "x", "weight"
VARYING = "sequences", "slots"


def check(call: Call) -> None:
    _conv.check(call)
    history, width, tokens = call.sizes["history"], call.sizes["width"], _drafts.tokens_of(call)
    if "accepted" in call.arrays and history < width - 2 + tokens:
        raise ArgumentError(
            f"states has a history of {history}, but with accepted, {tokens} tokens at a width of "
            f"{width} need {width - 2 + tokens}"
        )

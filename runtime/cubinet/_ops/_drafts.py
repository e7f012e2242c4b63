"""Draft tokens through a step that keeps whole states: the host's side of `recurrent/drafts.cuh`.

The step's first array has the leading axes "(sequences) | (sequences tokens)".
"""

from .._calls.call import Call
from .._calls.declaration import Argument, Input
from .._errors import ArgumentError

ACCEPTED = Input(("int32",), "sequences")

ARGUMENTS: dict[str, Argument] = {
    "state_slots": Input(("int32",), "sequences | sequences columns"),
    "accepted": ACCEPTED,
}


def tokens_of(call: Call) -> int:
    """Of each sequence."""
    return call.sizes.get("tokens", 1)


def check(call: Call) -> None:
    columns, tokens = call.sizes.get("columns"), tokens_of(call)
    if columns is None and "accepted" in call.arrays:
        raise ArgumentError("accepted needs state_slots of [batch, tokens], a slot for each token")
    if columns is not None and columns < tokens:
        raise ArgumentError(
            f"state_slots has {columns} columns, but needs one for each of the {tokens} tokens"
        )


def parameters(call: Call) -> dict[str, int]:
    """Those of a `DraftSlots`, but for the two pointers and the pool's size."""
    return {
        "tokens": tokens_of(call),
        "slot_columns": call.sizes.get("columns", 0),
        **call.named_strides("state_slots", "state_slots", "sequence"),
    }


def token_strides(call: Call, name: str, axes: str = "") -> dict[str, int]:
    """As `Call.named_strides` gives "sequence token" and `axes`, with or without a token axis."""
    if "tokens" in call.sizes:
        return call.named_strides(name, name, f"sequence token {axes}")
    return {f"{name}_token_stride": 0, **call.named_strides(name, name, f"sequence {axes}")}

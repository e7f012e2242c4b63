"""What the launches of the chunked scans share: how they find tokens and states in memory."""

from collections.abc import Iterable

from .._calls.call import Call, Tiling
from ._states import MAX_TOKENS, STATE_DTYPES, tokens_of

_STATES = "initial_states", "final_states"
_PANEL_VALUES = 64  # that one TMA box spans: 128 bytes, the width of the swizzle


def has_work(call: Call) -> bool:
    """Whether there is a token to scan, or a state to write."""
    writes_states = call.arrays.keys() & {"states", "final_states"}
    return bool(tokens_of(call) or (writes_states and call.sizes["sequences"]))


def state_pointers(call: Call) -> dict[str, str]:
    """A kernel knows a pool as both the initial and the final states."""
    return {name: "states" if "states" in call.arrays else name for name in _STATES}


def state_parameters(call: Call) -> dict[str, int]:
    values: dict[str, int] = {}
    for name, array in state_pointers(call).items():
        values |= call.named_strides(array, name, "slot head row", in_bytes=True)
        values[f"{name}_type"] = STATE_DTYPES.index(call.dtype(array) or "fp32")
    return values


def token_parameters(call: Call, names: Iterable[str], *, in_bytes: bool) -> dict[str, int]:
    """The strides of these arrays on the one axis that has the tokens of all sequences."""
    values: dict[str, int] = {}
    for name in names:
        outer, token, head = _token_strides(call, name, in_bytes)
        skip = 0 if "cu_seq_lens" in call.arrays else outer - call.sizes["length"] * token
        values |= {f"{name}_token_stride": token, f"{name}_skip": skip, f"{name}_head_stride": head}
    return values


def chunk_tiling(call: Call, name: str, chunk_tokens: int) -> Tiling:
    """TMA moves only whole chunks of a sequence, so the map need not end with the tokens. It then
    stays the same from one prompt to the next."""
    *outer, _, heads, width = call.arrays[name].shape
    shape = *(outer or [1]), MAX_TOKENS, heads, width
    box = 1, chunk_tokens, 1, _PANEL_VALUES
    return Tiling(name, shape, _token_strides(call, name, True), box, 128)


def _token_strides(call: Call, name: str, in_bytes: bool) -> tuple[int, ...]:
    return call.strides_from(name, len(call.arrays["out"].shape) == 4, in_bytes=in_bytes)

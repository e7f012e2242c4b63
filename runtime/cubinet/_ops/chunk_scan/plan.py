"""From a valid `chunk_scan` call to its variant and its launch."""

from bisect import bisect
from collections.abc import Mapping
from functools import lru_cache

from ..._calls.call import Call, Facts, Launch, Tiling
from ..._calls.tracing import ceil_div, minimum, untraced, where
from ..._loader.scratch import SCRATCH_SIZES
from .. import _mamba
from .._states import MAX_TOKENS, STATE_DTYPES, tokens_of
from .ranges import Batch, Boundaries, choose_ranges

_TOKEN_ARRAYS = "x", "dt", "B", "C", "z", "out"
_MAPPED_ARRAYS = "x", "B", "C", "out"
_OTHER_ARRAYS = "A", "D", "dt_bias", "cu_seq_lens", "state_slots", "has_initial_state"
_STATES = "initial_states", "final_states"
_PANEL_VALUES = 64  # that one TMA box spans: 128 bytes, the width of the swizzle


def variant(call: Call) -> Mapping[str, object] | None:
    writes_states = call.arrays.keys() & {"states", "final_states"}
    if call.sizes["heads"] and (tokens_of(call) or (writes_states and call.sizes["sequences"])):
        return _mamba.axes(call)
    return None


def plan(call: Call, kernels: Mapping[str, Facts], sm_count: int) -> Launch:
    facts, sizes, tokens = kernels["scan"], call.sizes, tokens_of(call)
    in_place, is_packed = "states" in call.arrays, "cu_seq_lens" in call.arrays
    group_heads = sizes["heads"] // sizes["groups"]
    head_groups = sizes["groups"] * ceil_div(group_heads, facts["head_group_size"])

    # A pool's initial state is copied aside, because another block may overwrite it. Only one that
    # starts in the first range, as a lone unpacked sequence does, is read in time.
    copies = where(sizes["sequences"] > 1, sizes["sequences"], int(is_packed)) if in_place else 0
    state_bytes = 4 * sizes["heads"] * sizes["dim"] * sizes["state"]
    scratch = (
        facts["scratch_header_bytes"],
        state_bytes + sizes["heads"] * facts["boundary_bytes"],
        state_bytes,
        minimum(copies, SCRATCH_SIZES[-1] // state_bytes),
    )
    batch = Batch(
        tokens=tokens,
        sequences=sizes["sequences"],
        is_packed=is_packed,
        in_place=in_place,
        is_invariant=call.options["batch_invariant"],
        head_groups=head_groups,
        chunk_tokens=facts["chunk_tokens"],
        sm_count=sm_count,
        most_boundaries=untraced(_most_boundaries)(scratch),
    )
    ranges = untraced(choose_ranges)(batch)

    # Passing states takes a persistent grid. Without it, only a pool has blocks wait for others.
    passes = ranges.boundaries == Boundaries.PASSED
    waits = ranges.boundaries == Boundaries.RECOMPUTED if in_place else False
    earlier_items = (ranges.total - 1) * head_groups
    values = _mamba.parameters(call) | {
        "length": sizes["length"],
        "tokens": tokens,
        "head_groups": head_groups,
        "ranges": ranges.total,
        "first_range_tokens": ranges.first_tokens,
        "range_tokens": ranges.tokens,
        "passing_items": where(passes, sm_count, 0),
        "early_items": where(passes, earlier_items + sm_count, where(waits, earlier_items, 0)),
        "whole_sequences": is_packed and call.options["batch_invariant"],
        "in_place": in_place,
        **call.named_strides("D", "D", "head dim"),
    }
    # The kernel knows a pool as both the initial and the final states.
    pointers = {name: name for name in (*_TOKEN_ARRAYS, *_OTHER_ARRAYS)}
    for name in _STATES:
        pointers[name] = array = "states" if in_place else name
        values |= call.named_strides(array, name, "slot head row", in_bytes=True)
        values[f"{name}_type"] = STATE_DTYPES.index(call.dtype(array) or "fp32")
    for name in _TOKEN_ARRAYS:
        outer, token, head = _token_strides(call, name)
        skip = 0 if is_packed else outer - sizes["length"] * token
        values |= {f"{name}_token_stride": token, f"{name}_skip": skip, f"{name}_head_stride": head}

    uses_tma = facts["uses_tma"] and tokens > 0
    scratch_bytes = where(passes, _scratch_bytes(scratch, ranges.total - 1), 0)
    return Launch(
        kernel="scan",
        grid=where(passes, sm_count, ranges.total * head_groups),
        scratch_bytes=where(waits, facts["scratch_header_bytes"], scratch_bytes),
        pointers=pointers,
        values=values,
        tensor_maps={
            f"{name}_map": _tiling(call, name, facts["chunk_tokens"]) if uses_tma else None
            for name in _MAPPED_ARRAYS
        },
    )


def _scratch_bytes(scratch: tuple[int, int, int, int], boundaries: int) -> int:
    header_bytes, boundary_bytes, copy_bytes, most_copies = scratch
    return (
        header_bytes + boundaries * boundary_bytes + minimum(boundaries, most_copies) * copy_bytes
    )


@lru_cache(maxsize=256)
def _most_boundaries(scratch: tuple[int, int, int, int]) -> int:
    return bisect(range(1, 1 << 16), SCRATCH_SIZES[-1], key=lambda n: _scratch_bytes(scratch, n))


def _token_strides(call: Call, name: str) -> tuple[int, ...]:
    return call.strides_from(name, len(call.arrays["x"].shape) == 4, in_bytes=name != "dt")


def _tiling(call: Call, name: str, chunk_tokens: int) -> Tiling:
    """TMA moves only whole chunks of a sequence, so the map need not end with the tokens. It then
    stays the same from one prompt to the next."""
    *outer, _, heads, width = call.arrays[name].shape
    shape = *(outer or [1]), MAX_TOKENS, heads, width
    return Tiling(name, shape, _token_strides(call, name), (1, chunk_tokens, 1, _PANEL_VALUES), 128)

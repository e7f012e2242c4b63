"""From a valid `chunk_scan` call to its variant and its launch."""

from bisect import bisect
from collections.abc import Mapping
from functools import lru_cache

from ..._calls.call import Call, Facts, Launch
from ..._calls.tracing import Traced, ceil_div, minimum, untraced, where
from ..._loader.scratch import SCRATCH_SIZES
from .. import _mamba, _scans
from .._states import tokens_of
from .ranges import Batch, Boundaries, choose_ranges
from .remembered import remembering_chooser

_VECTOR_ARRAYS = "x", "B", "C", "z", "out"
_MAPPED_ARRAYS = "x", "B", "C", "out"
_OTHER_ARRAYS = "dt", "A", "D", "dt_bias", "cu_seq_lens", "state_slots", "has_initial_state"


def variant(call: Call) -> Mapping[str, object] | None:
    return _mamba.axes(call) if call.sizes["heads"] and _scans.has_work(call) else None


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
    choose = remembering_chooser() if isinstance(tokens, Traced) else choose_ranges
    ranges = untraced(choose)(batch)

    # Passing states takes a persistent grid, and a relay has no block for range 0 alone. Where
    # states are recomputed, only a pool has blocks wait for others.
    passes = ranges.boundaries == Boundaries.PASSED
    relays = ranges.boundaries == Boundaries.RELAYED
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
        "relays": relays,
        "whole_sequences": is_packed and call.options["batch_invariant"],
        "in_place": in_place,
        **call.named_strides("D", "D", "head dim"),
        **_scans.state_parameters(call),
        **_scans.token_parameters(call, _VECTOR_ARRAYS, in_bytes=True),
        **_scans.token_parameters(call, ["dt"], in_bytes=False),
    }
    pointers = {name: name for name in (*_VECTOR_ARRAYS, *_OTHER_ARRAYS)}

    uses_tma = facts["uses_tma"] and tokens > 0
    scratch_bytes = where(passes | relays, _scratch_bytes(scratch, ranges.total - 1), 0)
    return Launch(
        kernel="scan",
        grid=where(passes, sm_count, where(relays, earlier_items, ranges.total * head_groups)),
        scratch_bytes=where(waits, facts["scratch_header_bytes"], scratch_bytes),
        pointers=pointers | _scans.state_pointers(call),
        values=values,
        tensor_maps={
            f"{name}_map": _scans.chunk_tiling(call, name, batch.chunk_tokens) if uses_tma else None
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

"""How the tokens of all sequences, end to end, are cut into ranges for the blocks to scan.

It depends on shapes, never on offsets. docs/scan-design.md explains the ways to cut.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import IntEnum
from itertools import pairwise
from math import floor
from typing import Any, NamedTuple

from ..._calls.tracing import ceil_div, tabulated

# Costs, in units of one chunk's time. Too low, and short sequences are cut to no gain; too high,
# and SMs stand idle.
_ITEM_COST = 2.0  # the start and end of a block's pipeline
_STATE_ONLY_COSTS = {64: 0.47, 32: 0.4}  # of a chunk of so many tokens, in a state-only pass
_LEAD_IN_COSTS = {64: 0.57, 32: 0.45}  # more, as no other block brings its tokens into L2
_REREADING_COST = 0.6  # of ranges that read the same tokens, and with a pool claim their items
_FINAL_STATE_COST = 0.7  # of storing one, which the ranges before the last are spared
_PASSING_COST = 7.0
_PASSING_BOUNDARY_COST = 0.1
_RELAY_COST = 1.0  # of claiming items, and of receiving a state
_SENDING_COST = 1.0  # of the first state, by which the first range is shorter
_RELAY_HOP_COST = 1.0  # by which each block gets its state later than the block before

_RELAY_LENGTHS = 2, 3, 4, 6, 8, 12  # in blocks; for more, state passing is faster
_MOST_WAVES = 8  # with more items than this an SM, finer ranges hardly balance better
# Batches that agree in this many leading bits of their sizes are cut in the same way. More would
# choose a little better, and have more new sizes pay for the choice.
_LEADING_BITS = 4


class Batch(NamedTuple):
    """What decides the cut. Each range is scanned once for each head group."""

    tokens: int
    sequences: int
    is_packed: bool
    in_place: bool
    is_invariant: bool
    head_groups: int
    chunk_tokens: int
    sm_count: int
    most_boundaries: int  # whose states fit the scratch memory

    @property
    def length(self) -> int:
        return ceil_div(self.tokens, self.sequences)

    @property
    def sequence_chunks(self) -> int:
        return ceil_div(self.tokens, self.sequences * self.chunk_tokens)

    @property
    def chunks(self) -> int:
        return ceil_div(self.tokens, self.chunk_tokens)

    def scan_cost(self, chunks: float) -> float:
        """More than that many, because each sequence starts a chunk of its own."""
        return chunks * self.sequences * self.sequence_chunks / self.chunks

    def state_only_cost(self, chunks: float) -> float:
        """Such a pass covers only one sequence."""
        return _STATE_ONLY_COSTS[self.chunk_tokens] * min(chunks, self.sequence_chunks)

    def lead_in_cost(self, chunks: float) -> float:
        """Of a state-only pass over a range that no other block reads meanwhile."""
        return _LEAD_IN_COSTS[self.chunk_tokens] * min(chunks, self.sequence_chunks)

    def phase_cost(self, ranges: int, each: float) -> float:
        return ceil_div(ranges * self.head_groups, self.sm_count) * (each + _ITEM_COST)


class Boundaries(IntEnum):
    """How a range learns the state of a sequence that its start cuts."""

    CUT_NOTHING = 0
    RECOMPUTED = 1  # by a state-only pass of its own, from the sequence's start
    PASSED = 2  # from the range before, through scratch memory, in a round of its own
    RELAYED = 3  # by a state-only pass over the range before, and a state from that range's block


class Ranges(NamedTuple):
    total: int
    first_tokens: int
    tokens: int  # of each of the others; the last takes what is left
    boundaries: Boundaries = Boundaries.CUT_NOTHING


# A way to cut, and the number that it takes besides the batch.
Way = tuple[Callable[[Batch, int], Ranges], int]


def choose_ranges(batch: Batch) -> Ranges:
    if batch.tokens == 0 or batch.sequences == 0:
        return Ranges(1, batch.tokens, batch.tokens)
    if batch.is_packed and batch.is_invariant:
        # The kernel moves each end to a sequence's start. Few sequences then share a range.
        most = max(_MOST_WAVES * batch.sm_count // batch.head_groups, 1)
        each = ceil_div(batch.tokens, min(2 * batch.sequences - 1, most))
        return Ranges(ceil_div(batch.tokens, each), each, each)
    cut, number = _best_way(*_rounded(batch), batch[2:])
    return cut(batch, number)


def _rounded(batch: Batch) -> tuple[int, int]:
    """Its tokens and its sequences."""
    tokens, sequences, size = batch.tokens, batch.sequences, batch.chunk_tokens
    if batch.is_packed:
        return _round_up(-(-tokens // size)) * size, _round_up(sequences)
    length = tokens // sequences
    is_off_grid = batch.is_invariant and length % size != 0  # see _ways
    return sequences * (_round_up(-(-length // size)) * size - is_off_grid), sequences


@tabulated
def _round_up(size: int) -> int:
    step = 1 << max(size.bit_length() - _LEADING_BITS, 0)
    return ceil_div(size, step) * step


@tabulated
def _best_way(tokens: int, sequences: int, rest: tuple[Any, ...]) -> Way:
    batch = Batch(tokens, sequences, *rest)

    def rank(way: Way) -> tuple[float, Ranges]:
        ranges = way[0](batch, way[1])
        return _cost(batch, ranges), ranges

    return min(_ways(batch), key=rank)


def _ways(batch: Batch) -> Iterator[Way]:
    # The numbers of ranges that fill whole waves of blocks.
    waves = range(1, _MOST_WAVES + 1)
    counts = sorted({max(n * batch.sm_count // batch.head_groups, 1) for n in waves})
    yield from ((_whole, count) for count in ([1] if batch.is_packed else [1, *counts]))
    # A state-only pass gives the bits of a full scan, if it has the same chunks. And a pool's slot
    # is overwritten only once the earlier ranges are done. For a lone sequence that is a short
    # wait; with more, a range would stall at its first sequence's end.
    is_off_grid = batch.is_invariant and batch.length % batch.chunk_tokens != 0
    if batch.sequences == 1 or not (batch.in_place or is_off_grid):
        yield from ((_recomputed, guess) for guess in range(4))
    if not batch.is_invariant and batch.most_boundaries:
        yield from ((_passed, n) for count in counts for n in (count, ceil_div(count, 2)))
        lengths = {min(n, batch.sm_count // batch.head_groups) for n in _RELAY_LENGTHS}
        yield from ((_relayed, n) for n in lengths if n > 1)


def _whole(batch: Batch, wanted: int) -> Ranges:
    each = ceil_div(batch.sequences, wanted)
    tokens = min(each * batch.length, batch.tokens)
    return Ranges(ceil_div(batch.sequences, each), tokens, tokens)


def _recomputed(batch: Batch, guess: int) -> Ranges:
    """Each range is shorter than the last by its state-only pass, so a fourth would gain little."""
    total, chunks = min(batch.sm_count // batch.head_groups, 3), batch.chunks
    if total < 2:
        return _whole(batch, 1)
    if guess < 2:  # that each pass covers all the ranges before it
        shrink = 1 - _STATE_ONLY_COSTS[batch.chunk_tokens]
        ideal = (chunks + _FINAL_STATE_COST) * (1 - shrink) / (1 - shrink**total)
        first = floor(ideal) + guess
        each = round((chunks + _FINAL_STATE_COST - first) / (1 + shrink))
    else:  # or a whole sequence
        ideal = (chunks + (total - 1) * batch.state_only_cost(chunks)) / total
        first = floor(ideal) + guess % 2
        each = round(first - batch.state_only_cost(first))
    each = max(each, ceil_div(chunks - first, total - 1))
    return _in_chunks(batch, first, each, Boundaries.RECOMPUTED)


def _passed(batch: Batch, wanted: int) -> Ranges:
    """The first range is scanned while the others have their state-only pass, and takes as long."""
    wanted, chunks = min(wanted, batch.most_boundaries), batch.chunks
    ideal = chunks / (wanted + _STATE_ONLY_COSTS[batch.chunk_tokens])
    first = max(round(batch.state_only_cost(ideal)), 1)
    return _in_chunks(batch, first, ceil_div(chunks - first, wanted), Boundaries.PASSED)


def _relayed(batch: Batch, wanted: int) -> Ranges:
    """Like `_passed`, but the last range is shorter: its state comes last, and it stores one."""
    wanted, lead_in = min(wanted, batch.most_boundaries), _LEAD_IN_COSTS[batch.chunk_tokens]
    chunks = batch.chunks + _SENDING_COST + _RELAY_HOP_COST + _FINAL_STATE_COST
    each = floor(chunks / (wanted + lead_in) + 0.75)
    first = max(floor(lead_in * each - _SENDING_COST), batch.chunks - wanted * each, 1)
    return _in_chunks(batch, first, max(each, 1), Boundaries.RELAYED)


def _in_chunks(batch: Batch, first: int, each: int, boundaries: Boundaries) -> Ranges:
    rest, size = batch.chunks - first, batch.chunk_tokens
    if first <= 0 or rest <= 0:
        return _whole(batch, 1)
    return Ranges(1 + ceil_div(rest, each), first * size, each * size, boundaries)


def _cost(batch: Batch, ranges: Ranges) -> float:
    first, each = (ceil_div(n, batch.chunk_tokens) for n in (ranges.first_tokens, ranges.tokens))
    if ranges.boundaries is Boundaries.CUT_NOTHING:
        return batch.phase_cost(ranges.total, batch.scan_cost(each))
    if ranges.boundaries is Boundaries.RECOMPUTED:
        spans = pairwise([0, *range(first, batch.chunks, each), batch.chunks])
        *earlier, last = (batch.state_only_cost(a) + batch.scan_cost(b - a) for a, b in spans)
        longest = max([last, *(cost - _FINAL_STATE_COST for cost in earlier)])
        return batch.phase_cost(ranges.total, longest) + _REREADING_COST
    later = ranges.total - 1
    lead_in = max(batch.scan_cost(first), batch.lead_in_cost(each))
    if ranges.boundaries is Boundaries.RELAYED:
        last = batch.chunks - first - (later - 1) * each
        last_state = lead_in + _RELAY_HOP_COST * (later - 1)
        before_last = batch.scan_cost(each) - _RELAY_HOP_COST - _FINAL_STATE_COST
        longest = last_state + max(batch.scan_cost(last), before_last)
        return batch.phase_cost(later, longest) + _RELAY_COST
    return (
        batch.phase_cost(later, lead_in)
        + _PASSING_COST
        + _PASSING_BOUNDARY_COST * later
        + batch.phase_cost(later, batch.scan_cost(each))
    )

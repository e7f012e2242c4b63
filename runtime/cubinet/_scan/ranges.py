"""How the scan's line of tokens is cut into ranges. It depends on shapes, never on offsets."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

# Costs, in units of one chunk's time. Too low, and short sequences are cut to no gain; too high,
# and SMs stand idle.
_ITEM_COST = 2.0  # the start and end of a block's pipeline
_SKIM_CHUNK_COSTS = {64: 0.5, 32: 0.4}  # for a chunk of so many tokens, scanned only for its state
_REREADING_COST = 0.6  # of ranges that skim the same tokens, and with a pool claim their items
_RELAY_COST = 5.0
_RELAY_BORDER_COST = 0.1

_MOST_WAVES = 8  # with more items than this an SM, finer ranges hardly balance better


class Line(NamedTuple):
    """What decides the cut. Each range is scanned once for each team of heads."""

    tokens: int
    sequences: int
    is_packed: bool
    in_place: bool
    teams: int
    chunk_tokens: int
    sm_count: int
    most_borders: int  # whose states fit the scratch memory

    @property
    def length(self) -> int:
        return ceil_div(self.tokens, self.sequences)

    @property
    def sequence_chunks(self) -> int:
        return ceil_div(self.length, self.chunk_tokens)

    @property
    def chunks(self) -> int:
        return ceil_div(self.tokens, self.chunk_tokens)

    def scan_cost(self, chunks: float) -> float:
        """More than that many, because each sequence starts a chunk of its own."""
        return chunks * self.sequences * self.sequence_chunks / self.chunks

    def skim_cost(self, chunks: float) -> float:
        """Only one sequence is skimmed."""
        return _SKIM_CHUNK_COSTS[self.chunk_tokens] * min(chunks, self.sequence_chunks)

    def phase_cost(self, ranges: int, each: float) -> float:
        return ceil_div(ranges * self.teams, self.sm_count) * (each + _ITEM_COST)


class Borders(IntEnum):
    """How a range learns the state of a sequence that its start cuts."""

    CUT_NOTHING = 0
    SKIMMED = 1  # it skims the sequence from its start, as the other ranges do
    RELAYED = 2


class Ranges(NamedTuple):
    cost: float
    total: int
    first_tokens: int
    tokens: int  # of each of the others; the last takes what is left
    borders: Borders = Borders.CUT_NOTHING


def choose_ranges(line: Line) -> Ranges:
    if line.tokens == 0 or line.sequences == 0:
        return Ranges(0, 1, line.tokens, line.tokens)
    return min([*_whole(line), *_skimmed(line), *_relayed(line)])


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _counts(line: Line) -> set[int]:
    """The numbers of ranges that fill whole waves of blocks."""
    return {max(waves * line.sm_count // line.teams, 1) for waves in range(1, _MOST_WAVES + 1)}


def _whole(line: Line) -> Iterator[Ranges]:
    yield Ranges(line.phase_cost(1, line.scan_cost(line.chunks)), 1, line.tokens, line.tokens)
    for wanted in () if line.is_packed else _counts(line):
        each = ceil_div(line.sequences, wanted)
        total = ceil_div(line.sequences, each)
        cost = line.phase_cost(total, each * line.sequence_chunks)
        yield Ranges(cost, total, each * line.length, each * line.length)


def _skimmed(line: Line) -> Iterator[Ranges]:
    """Each range is shorter than the last by what it skims, so a fourth would gain little."""
    total = min(line.sm_count // line.teams, 3)
    # A pool's slot is overwritten only once the earlier ranges are done. For a lone sequence that
    # is a short wait; with more, a range would stall at its first sequence's end.
    if total < 2 or (line.in_place and line.sequences > 1):
        return
    shrink = 1 - _SKIM_CHUNK_COSTS[line.chunk_tokens]
    ideals = (
        line.chunks / sum(shrink**nth for nth in range(total)),  # if each skims all before it
        (line.chunks + (total - 1) * line.skim_cost(line.chunks)) / total,  # or a whole sequence
    )
    for first in {int(ideal) + up for ideal in ideals for up in (0, 1)}:
        if not 0 < first < line.chunks:
            continue
        rest = line.chunks - first
        each = max(round(first - line.skim_cost(first)), ceil_div(rest, total - 1))
        spans = list(pairwise([0, *range(first, line.chunks, each), line.chunks]))
        longest = max(line.skim_cost(begin) + line.scan_cost(end - begin) for begin, end in spans)
        cost = line.phase_cost(len(spans), longest) + _REREADING_COST
        tokens = first * line.chunk_tokens, each * line.chunk_tokens
        yield Ranges(cost, len(spans), *tokens, Borders.SKIMMED)


def _relayed(line: Line) -> Iterator[Ranges]:
    """The first range is scanned while the others are skimmed, and takes as long."""
    counts = {
        min(n, line.most_borders) for most in _counts(line) for n in (most, ceil_div(most, 2))
    }
    for wanted in counts - {0}:
        ideal = line.chunks / (wanted + _SKIM_CHUNK_COSTS[line.chunk_tokens])
        if (first := max(round(line.skim_cost(ideal)), 1)) < line.chunks:
            each = ceil_div(line.chunks - first, wanted)
            later = ceil_div(line.chunks - first, each)
            cost = (
                line.phase_cost(later, max(line.scan_cost(first), line.skim_cost(each)))
                + _RELAY_COST
                + _RELAY_BORDER_COST * later
                + line.phase_cost(later, line.scan_cost(each))
            )
            tokens = first * line.chunk_tokens, each * line.chunk_tokens
            yield Ranges(cost, 1 + later, *tokens, Borders.RELAYED)

"""How the scan's line of tokens is cut into ranges. It depends on shapes, never on offsets."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

# Costs, in units of one chunk's time. Too low, and short sequences are cut to no gain; too high,
# and SMs stand idle.
_ITEM_COST = 2.0  # the start and end of a block's pipeline
_BORDER_CHUNK_COSTS = {64: 0.5, 32: 0.4}  # of one that is scanned only for its state, by its tokens
_RELAY_COST = 3.0
_RELAY_BORDER_COST = 0.1

_MOST_WAVES = 8  # with more items than this an SM, finer ranges hardly balance better


class Line(NamedTuple):
    """What decides the cut. Each range is scanned once for each team of heads."""

    tokens: int
    sequences: int
    is_packed: bool
    teams: int
    chunk_tokens: int
    sm_count: int
    most_borders: int  # whose states fit the scratch memory


class Ranges(NamedTuple):
    cost: float
    total: int
    first_tokens: int
    tokens: int  # of each of the others
    cut_sequences: bool


def choose_ranges(line: Line) -> Ranges:
    if line.tokens == 0 or line.sequences == 0:
        return Ranges(0, 1, line.tokens, line.tokens, cut_sequences=False)
    return min(_candidates(line))


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _candidates(line: Line) -> Iterator[Ranges]:
    length = ceil_div(line.tokens, line.sequences)
    sequence_chunks = ceil_div(length, line.chunk_tokens)
    chunks = line.sequences * sequence_chunks
    line_chunks = ceil_div(line.tokens, line.chunk_tokens)
    density = chunks / line_chunks  # above 1, because each sequence starts a chunk of its own
    border_cost = _BORDER_CHUNK_COSTS[line.chunk_tokens]

    def time(ranges: int, item_chunks: float) -> float:
        return ceil_div(ranges * line.teams, line.sm_count) * (item_chunks + _ITEM_COST)

    yield Ranges(time(1, chunks), 1, line.tokens, line.tokens, cut_sequences=False)
    for waves in range(1, _MOST_WAVES + 1):
        most = max(waves * line.sm_count // line.teams, 1)
        if not line.is_packed:
            whole = ceil_div(line.sequences, most)
            total = ceil_div(line.sequences, whole)
            cost = time(total, whole * sequence_chunks)
            yield Ranges(cost, total, whole * length, whole * length, cut_sequences=False)

        for wanted in {min(n, line.most_borders) for n in (most, ceil_div(most, 2))} - {0}:
            # The first range is scanned while the others find their borders, and takes as long.
            skimmed = min(line_chunks / (wanted + border_cost), sequence_chunks)
            first = max(round(border_cost * skimmed), 1)
            if first < line_chunks:
                each = ceil_div(line_chunks - first, wanted)
                later = ceil_div(line_chunks - first, each)
                early = max(first * density, border_cost * min(each * density, sequence_chunks))
                relay = _RELAY_COST + _RELAY_BORDER_COST * later
                cost = time(later, early) + relay + time(later, each * density)
                tokens = first * line.chunk_tokens, each * line.chunk_tokens
                yield Ranges(cost, 1 + later, *tokens, cut_sequences=True)

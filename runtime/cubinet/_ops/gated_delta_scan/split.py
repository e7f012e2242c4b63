"""How the tokens of all sequences, end to end, are shared among the blocks.

It depends on shapes, never on offsets. docs/delta-design.md explains ranges and cuts.
"""

from math import isqrt, trunc
from typing import NamedTuple

from ..._calls.tracing import ceil_div, maximum, minimum, tabulated
from .._states import MAX_TOKENS

# Costs, in units of the time of one chunk in a full block. Too low, and short sequences are cut to
# no gain; too high, and SMs stand idle.
_ITEM_COST = 7  # the start and end of a block's pipeline
_HALF_ROWS_COST = 0.7  # of a chunk, in a block that takes only 64 of its 128 rows
_STATE_ONLY_COST = 0.7
_PASSING_COST = 1  # for each cut

_LEAST_ROWS = 64
# Batches that agree in this many leading bits of their sizes get the same number of cuts. More would
# choose a little better, and have more new sizes pay for the choice.
_LEADING_BITS = 4

_isqrt = tabulated(isqrt)


class Blocks(NamedTuple):
    """What decides the split, besides the batch."""

    heads: int
    key_dim: int
    value_dim: int
    rows: int  # of a state, that a block can take
    chunk_tokens: int
    sm_count: int
    most_cuts: int

    @property
    def for_states(self) -> int:
        """That scan all heads at one place on the axis."""
        return self.heads * ceil_div(self.value_dim, self.rows)

    @property
    def for_transitions(self) -> int:
        return self.heads * ceil_div(self.key_dim, self.rows)


class Split(NamedTuple):
    """The kernel's parameters of these names."""

    ranges: int
    range_tokens: int
    range_rows: int
    longest_whole: int = MAX_TOKENS
    cuts: int = 0
    first_cut: int = 0
    cut_spacing: int = 0


class _Pieces(NamedTuple):
    """Of a sequence that fills the axis, in chunks."""

    cost: float
    first: int
    each: int  # of the others; the last takes what is left


def choose_split(tokens: int, sequences: int, is_packed: bool, blocks: Blocks) -> Split:
    if tokens == 0 or sequences == 0:
        return Split(1, tokens, blocks.rows)
    size = blocks.chunk_tokens
    chunks = ceil_div(tokens, size)
    halves = blocks.rows > _LEAST_ROWS and 2 * sequences * blocks.for_states <= blocks.sm_count
    rows = _LEAST_ROWS if halves else blocks.rows
    each = _range_tokens(tokens, sequences, is_packed, blocks)

    if cuts := _best_cuts(_rounded_up(chunks), blocks):
        # A sequence is cut if it would take longer alone than all the axis does when cut.
        cost, first, spacing = _pieces(chunks, cuts, blocks)
        longest = size * trunc((cost - _ITEM_COST) / (_HALF_ROWS_COST if halves else 1))
        if longest < (tokens if is_packed else tokens // sequences):
            each, cuts = minimum(each, longest), ceil_div(chunks - first, spacing)
            ranges = ceil_div(tokens, each)
            return Split(ranges, each, rows, longest, cuts, first * size, spacing * size)
    return Split(ceil_div(tokens, each), each, rows)


def _range_tokens(tokens: int, sequences: int, is_packed: bool, blocks: Blocks) -> int:
    """Each wave of blocks costs a start of the pipeline, and the last leaves SMs idle for up to a
    range's time. The sum of the two is least at a square root."""
    chunks = ceil_div(tokens, blocks.chunk_tokens) + sequences // 2
    waves = maximum(_isqrt(chunks * blocks.for_states // (blocks.sm_count * _ITEM_COST)), 1)
    wanted = maximum(waves * blocks.sm_count // blocks.for_states, 1)
    if is_packed:  # with twice as many ranges as sequences, few of those share one
        return ceil_div(tokens, minimum(wanted, 2 * sequences - 1))
    return ceil_div(sequences, wanted) * (tokens // sequences)


def _rounded_up(size: int) -> int:
    step = 1 << maximum(size.bit_length() - _LEADING_BITS, 0)
    return ceil_div(size, step) * step


@tabulated
def _best_cuts(chunks: int, blocks: Blocks) -> int:
    """At most as many as let all the pieces after them run at once. One cut gains nothing."""
    most = min(blocks.sm_count // blocks.for_states, blocks.most_cuts, chunks // 2)
    return min(range(2, most + 1), key=lambda cuts: _pieces(chunks, cuts, blocks).cost, default=0)


def _pieces(chunks: int, cuts: int, blocks: Blocks) -> _Pieces:
    """The first piece is scanned while the other SMs make the state-only passes, and takes as long.
    The piece after the last cut needs no such pass."""
    passes = (cuts - 1) * (blocks.for_states + blocks.for_transitions)
    waves = ceil_div(passes, blocks.sm_count - blocks.for_states)
    ideal = (chunks - (waves - 1) * _ITEM_COST) / (cuts + waves * _STATE_ONLY_COST)
    each = maximum(trunc(ideal) + 1, 1)
    first = maximum(chunks - cuts * each, 1)
    first_round = max(first + _ITEM_COST, waves * (_STATE_ONLY_COST * each + _ITEM_COST))
    return _Pieces(first_round + _PASSING_COST * cuts + each + 2 * _ITEM_COST, first, each)

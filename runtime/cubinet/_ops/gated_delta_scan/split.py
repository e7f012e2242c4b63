"""How the tokens of all sequences, end to end, are shared among the blocks.

It depends on shapes, never on offsets. docs/delta-design.md explains ranges, shares and cuts.
"""

from math import gcd, isqrt, trunc
from typing import NamedTuple

from ..._calls.tracing import ceil_div, maximum, minimum, tabulated, where
from .._states import MAX_TOKENS

_LEAST_ROWS = 64
# Batches that agree in this many leading bits of their sizes get as many cuts. More would
# choose a little better, and have more new sizes pay for the choice.
_LEADING_BITS = 4

# Neighbouring heads that go through a share side by side. More share their q and k more often, and
# leave more SMs over.
_TEAM_HEADS = 4
_MOST_SHARED_WAVES = 16  # with more, the last one matters little
_MOST_SHARES = 360  # whose relays fit the scratch memory

_isqrt = tabulated(isqrt)


class Costs(NamedTuple):
    """In units of the time of one chunk in a full block. Too low, and short sequences are cut to no
    gain; too high, and SMs stand idle."""

    item: int  # the start and end of a block's pipeline
    half_rows: float  # a chunk, in a block that takes only 64 of its 128 rows
    state_only: float  # a chunk without outputs
    passing: float  # each cut
    relays: int  # that a share gives and takes


# With a decay by channel, most of a chunk's time goes into preparing it.
COSTS = {"head": Costs(7, 0.7, 0.7, 1.0, 13), "channel": Costs(4, 0.87, 0.95, 0.5, 10)}


class Blocks(NamedTuple):
    """What decides the split, besides the batch."""

    heads: int
    key_dim: int
    value_dim: int
    rows: int  # of a state, that a block can take
    chunk_tokens: int
    sm_count: int
    most_cuts: int
    costs: Costs

    @property
    def row_slices(self) -> int:
        return ceil_div(self.value_dim, self.rows)

    @property
    def for_states(self) -> int:
        """That scan all heads at one place on the axis."""
        return self.heads * self.row_slices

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
    teams: int = 0
    team_heads: int = 0


class _Pieces(NamedTuple):
    """Of a sequence that fills the axis, in chunks."""

    cost: float
    first: int
    each: int  # of the others; the last takes what is left


def choose_split(tokens: int, sequences: int, is_packed: bool, blocks: Blocks) -> Split:
    if tokens == 0 or sequences == 0:
        return Split(1, tokens, blocks.rows)
    teams, team_heads = _teams(tokens, sequences, blocks)
    return _ranges_and_cuts(tokens, sequences, is_packed, blocks)._replace(
        teams=teams, team_heads=team_heads
    )


def _teams(tokens: int, sequences: int, blocks: Blocks) -> tuple[int, int]:
    """How many take equal shares, and their heads. There are none unless that is faster than waves
    of whole sequences would be, if all were as long."""
    team_heads = gcd(blocks.heads, _TEAM_HEADS)
    team_blocks = team_heads * blocks.row_slices
    teams = min(blocks.sm_count, _MOST_SHARES) // team_blocks
    states = sequences * blocks.for_states
    if not (teams and blocks.sm_count < states <= _MOST_SHARED_WAVES * blocks.sm_count):
        return 0, team_heads
    each = ceil_div(tokens // sequences, blocks.chunk_tokens) + blocks.costs.item
    in_waves = ceil_div(states, blocks.sm_count) * each
    in_shares = states * each // (teams * team_blocks) + blocks.costs.relays
    return where(in_shares < in_waves, teams, 0), team_heads


def _ranges_and_cuts(tokens: int, sequences: int, is_packed: bool, blocks: Blocks) -> Split:
    size, costs = blocks.chunk_tokens, blocks.costs
    chunks = ceil_div(tokens, size)
    halves = blocks.rows > _LEAST_ROWS and 2 * sequences * blocks.for_states <= blocks.sm_count
    rows = _LEAST_ROWS if halves else blocks.rows
    each = _range_tokens(tokens, sequences, is_packed, blocks)

    if cuts := _best_cuts(_rounded_up(chunks), blocks):
        # A sequence is cut if it would take longer alone than all the axis does when cut.
        cost, first, spacing = _pieces(chunks, cuts, blocks)
        longest = size * trunc((cost - costs.item) / (costs.half_rows if halves else 1))
        if longest < (tokens if is_packed else tokens // sequences):
            each, cuts = minimum(each, longest), ceil_div(chunks - first, spacing)
            ranges = ceil_div(tokens, each)
            return Split(ranges, each, rows, longest, cuts, first * size, spacing * size)
    return Split(ceil_div(tokens, each), each, rows)


def _range_tokens(tokens: int, sequences: int, is_packed: bool, blocks: Blocks) -> int:
    """Each wave of blocks costs a start of the pipeline, and the last leaves SMs idle for up to a
    range's time. The sum of the two is least at a square root."""
    chunks = ceil_div(tokens, blocks.chunk_tokens) + sequences // 2
    waves = maximum(_isqrt(chunks * blocks.for_states // (blocks.sm_count * blocks.costs.item)), 1)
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
    costs = blocks.costs
    passes = (cuts - 1) * (blocks.for_states + blocks.for_transitions)
    waves = ceil_div(passes, blocks.sm_count - blocks.for_states)
    ideal = (chunks - (waves - 1) * costs.item) / (cuts + waves * costs.state_only)
    each = maximum(trunc(ideal) + 1, 1)
    first = maximum(chunks - cuts * each, 1)
    first_round = max(first + costs.item, waves * (costs.state_only * each + costs.item))
    return _Pieces(first_round + costs.passing * cuts + each + 2 * costs.item, first, each)

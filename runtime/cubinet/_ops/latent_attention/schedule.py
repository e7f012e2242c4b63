"""How a call's work is divided among blocks. It depends on shapes, never on lengths.

docs/latent-design.md explains tiles of rows, teams and KV splits.
"""

from collections.abc import Mapping
from typing import NamedTuple

from ..._calls.call import Facts
from ..._calls.tracing import ceil_div, maximum, minimum, untraced, where
from ..._loader.scratch import SCRATCH_SIZES

# A work item's queries and epilogue take about one step for each this many rows of its tile.
_OVERHEAD_ROWS = 24
# From this many rows on, KV splits cost more than leaving a twentieth of the SMs idle.
_COSTLY_SPLIT_ROWS = 64
# An item of at most half this many steps is never split.
_MIN_SPLIT_STEPS = 4
# Each team gets the same number of SMs. With more teams than this, too many may be left over.
_MOST_TEAMS = 12


class Problem(NamedTuple):
    rows: int  # that usually read the same tokens
    least_rows: int  # every sequence has a multiple of these
    is_exact: bool  # no token is read by more than `rows`
    is_invariant: bool
    requests: int  # the batch has at most this many times `least_rows`


class Schedule(NamedTuple):
    kernel: str
    grid: tuple[int, int]  # Stream-K ranges, and teams
    scratch_bytes: int
    parameters: dict[str, int]


def schedule(problem: Problem, kernels: Mapping[str, Facts], sm_count: int) -> Schedule:
    singles = (name for name, facts in kernels.items() if facts["cluster_blocks"] == 1)
    by_height = sorted(singles, key=lambda name: kernels[name]["rows"])
    kernel = next((k for k in by_height if kernels[k]["rows"] >= problem.rows), by_height[-1])
    facts = kernels[kernel]
    tile_rows, header_bytes = facts["rows"], facts["scratch_header_bytes"]

    # Each block has two slots for partial results, or two runs of them with batch_invariant.
    slot_rows = tile_rows
    if problem.is_exact and not problem.is_invariant:
        slot_rows = minimum(ceil_div(problem.rows, 4) * 4, tile_rows)
    block_bytes = 2 * slot_rows * facts["slot_row_bytes"]
    room = (SCRATCH_SIZES[-1] - header_bytes) // block_bytes
    blocks = minimum(min(max(sm_count, 2), facts["max_blocks"]), room)
    splits = minimum(room // blocks, facts["max_invariant_splits"]) if problem.is_invariant else 0

    most_teams = minimum(min(_MOST_TEAMS, facts["max_teams"]), blocks // 2)
    tiles = ceil_div(problem.least_rows, tile_rows)
    teams = _largest_divisor(tiles, most_teams)
    ranges = blocks // teams
    if tile_rows >= _COSTLY_SPLIT_ROWS:
        ranges = _ranges_of_whole_items(maximum(problem.requests, 1) * (tiles // teams), ranges)
    if f"{kernel}_pairs" in kernels and teams % 2 == 0:
        kernel += "_pairs"
    parameters = {
        "ranges_reciprocal": 2**32 // ranges + 1,
        "item_overhead": ceil_div(tile_rows, _OVERHEAD_ROWS),
        "min_split_steps": _MIN_SPLIT_STEPS,
        "invariant_splits": splits,
        "slot_rows": slot_rows,
        "is_read_once": problem.is_exact and bool(problem.rows <= tile_rows),
    }
    scratch_bytes = header_bytes + blocks * block_bytes * (splits or 1)
    return Schedule(kernel, (ranges, teams), scratch_bytes, parameters)


def _ranges_of_whole_items(items: int, most: int) -> int:
    """Slightly fewer than `most`, if that divides the items: equal ones are then never split."""
    each = ceil_div(items, most)
    fewer = items // each
    return where(fewer * each == items, where(20 * fewer >= 19 * most, fewer, most), most)


@untraced
def _largest_divisor(number: int, most: int) -> int:
    return next(divisor for divisor in range(most, 0, -1) if number % divisor == 0)

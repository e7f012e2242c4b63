"""How a call's work is divided among blocks. It depends on shapes, never on lengths.

docs/attention-design.md explains work items, head tiles and KV splits.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from ..._calls.call import Facts
from ..._calls.tracing import ceil_div, maximum, minimum, untraced, where
from ..._loader.scratch import SCRATCH_SIZES

_SLACK = 2048  # partial results are stored in groups of 32, and the last may be partly used
_MAX_SPLITS = 255  # the kernel numbers a work item's KV splits in a byte
_WIDEST_ITEM = 8  # head tiles; each warp then has one to itself

# A wide work item reads longer runs of memory. But there are fewer of them, so each has more KV
# splits to combine.
_SPLITS_PER_ITEM = 5
# With more tokens a block than this, longer runs of memory are worth the splits of a wider item.
_FEW_TOKENS = 512

# With batch_invariant the kernel must not depend on max_q_len, which the other sequences set.
_INVARIANT_DRAFTS = 4
# With a taller tile, the scratch memory would hold too few invariant KV splits to fill the GPU.
_INVARIANT_DECODE_ROWS = 16


class OptionLevel(IntEnum):
    """The values of a kernel's `options` fact."""

    NONE = 0
    APPEND = 1
    ALL = 2
    INVARIANT = 3


class Problem(NamedTuple):
    """A request is a sequence, or all the beams of one."""

    mode: str
    requests: int
    max_queries: int  # of a request: its drafts or its beams
    kv_heads: int
    group: int  # query heads a KV head
    capacity: int
    is_ragged: bool
    appends: bool
    is_invariant: bool


class Work(NamedTuple):
    kernel: str
    blocks: int
    scratch_bytes: int
    parameters: dict[str, int]


def divide_work(
    problem: Problem, kernels: Mapping[str, Facts], sm_count: int, options: OptionLevel
) -> Work:
    any_drafts = problem.is_invariant and problem.mode == "draft"
    rows = problem.group * (_INVARIANT_DRAFTS if any_drafts else problem.max_queries)
    is_capped = problem.is_invariant and problem.mode == "decode"
    wanted_rows = minimum(rows, _INVARIANT_DECODE_ROWS) if is_capped else rows
    kernel = _leanest_kernel(kernels, wanted_rows, options)
    facts = kernels[kernel]
    tile_rows, header_bytes = facts["rows"], facts["scratch_header_bytes"] + _SLACK

    # Each block has two slots for partial results, or two runs of them with batch_invariant.
    tile_columns = facts["row_columns"] * (tile_rows if any_drafts else minimum(rows, tile_rows))
    tile_bytes = 2 * tile_columns * facts["column_bytes"]
    room = (SCRATCH_SIZES[problem.is_invariant] - header_bytes) // tile_bytes
    blocks = minimum(min(max(sm_count, 2), facts["max_blocks"]), room)
    if problem.is_invariant:
        tiles_log2, invariant_splits = 0, minimum(room // blocks, _MAX_SPLITS)
    else:
        tiles = problem.kv_heads * (1 if problem.is_ragged else ceil_div(rows, tile_rows))
        most = minimum(facts["max_head_tiles"], room // blocks)
        tiles_log2, invariant_splits = _item_tiles_log2(tiles, problem, blocks, most), 0

    # In steps. Too little leaves the blocks with many short items behind, too much the others.
    warps_wait_for_append = where(1 << tiles_log2 < _WIDEST_ITEM, int(problem.appends), 0)
    item_overhead = 1 + (tile_rows > 8) + problem.is_invariant + warps_wait_for_append
    is_beam = problem.mode == "beam"
    parameters = {
        "head_tiles_log2": tiles_log2,
        "blocks_reciprocal": 2**32 // blocks + 1,
        "item_overhead": item_overhead,
        "invariant_splits": invariant_splits,
        "slot_columns": tile_columns << tiles_log2,
        "tile_beams": _tile_beams(problem.group, rows, tile_rows) if is_beam else 0,
    }
    slot_bytes = (tile_bytes << tiles_log2) * maximum(invariant_splits, 1)
    return Work(kernel, blocks, header_bytes + blocks * slot_bytes, parameters)


def _leanest_kernel(kernels: Mapping[str, Facts], rows: int, options: OptionLevel) -> str:
    """The one with the lowest tile that holds the rows, or else with the tallest."""
    offered = {(facts["rows"], facts["options"]): name for name, facts in kernels.items()}
    *lower, tallest = sorted({height for height, _ in offered})
    height = next((each for each in lower if each >= rows), tallest)
    return offered.get((height, options)) or offered[height, OptionLevel.ALL]


def _item_tiles_log2(tiles: int, problem: Problem, blocks: int, most: int) -> int:
    """How many of a request's head tiles a block takes at once: a power of two, and a divisor."""
    total = tiles * problem.requests
    # An append makes each work item dearer, so there should be fewer.
    least = 2 if problem.appends else where(total * problem.capacity <= _FEW_TOKENS * blocks, 1, 2)
    wanted = maximum(total * _SPLITS_PER_ITEM // blocks, least)
    return untraced(int.bit_length)(minimum(wanted, minimum(most, tiles & -tiles))) - 1


def _tile_beams(group: int, rows: int, tile_rows: int) -> int:
    """The most beams that one tile of rows touches."""
    return max(
        (min(first + tile_rows, rows) - 1) // group - first // group + 1
        for first in range(0, rows, tile_rows)
    )

"""From a valid `prefill_attention` call to its variant and its launch."""

import math
from collections.abc import Mapping

from ..._calls.call import Call, Facts, Launch
from ..._calls.tracing import ceil_div, maximum, minimum
from .._attention import MAX_TOKENS, dtype_axes
from .._tiled_attention import Splits, capacity_of, plan_tiled

_TALL_WAVES = 4  # with fewer tall tiles for each SM, the SMs finish too far apart
# A sequence's work items are about equally long if they are this few, and so run in whole waves.
# More may be those of a causal prompt, whose short ones fill the gaps.
_FEW_TILES = 3
_TALL_ROW_PERCENT = 95  # the time of a row in a tall tile, against one in a usual tile
# With more KV splits than this, or shorter ones, their combine takes much of what they save.
_CHEAP_SPLITS = 4
_CHEAP_SPLIT_TOKENS = 1024


def variant(call: Call) -> Mapping[str, object] | None:
    if 0 in call.arrays["q"].shape[:-1]:
        return None
    dim, value_dim = call.sizes["dim"], call.sizes["value_dim"]
    sizes = {"head_dim": dim, "value_dim": "same" if value_dim == dim else value_dim}
    return sizes | dtype_axes(call, "q", "k")


def plan(call: Call, kernels: Mapping[str, Facts], sm_count: int) -> Launch:
    queries = call.sizes.get("q_len", MAX_TOKENS)
    kernel = "prefill_tall" if _wants_tall_tiles(call, kernels, sm_count) else "prefill"
    splits = Splits.NONE if call.options["batch_invariant"] else Splits.BY_BATCH
    return plan_tiled(
        call, kernel, kernels[kernel], sm_count, k="k", v="v", max_queries=queries, splits=splits
    )


def _wants_tall_tiles(call: Call, kernels: Mapping[str, Facts], sm_count: int) -> bool:
    """The two kernels' bits differ, so with batch_invariant the batch must not decide."""
    if "prefill_tall" not in kernels or call.options["batch_invariant"]:
        return False
    usual_rows, tall_rows = (kernels[name]["tile_rows"] for name in ("prefill", "prefill_tall"))
    rows = math.prod(call.arrays["q"].shape[:-1])
    sequences = maximum(call.sizes["batch"], 1)
    heads = sequences * call.sizes["kv_heads"]
    if rows // tall_rows >= maximum(_TALL_WAVES * sm_count, 2 * heads):
        return True
    mean_rows = ceil_div(rows, heads)
    if mean_rows > _FEW_TILES * tall_rows:
        return False

    is_packed = len(call.arrays["k"].shape) == 3  # then the sequences share the capacity
    tokens = capacity_of(call, "k") // (sequences if is_packed else 1)
    most_splits = minimum(tokens // _CHEAP_SPLIT_TOKENS, _CHEAP_SPLITS)

    def rows_of_an_sm(tile_rows: int) -> int:
        """With those that only fill up a sequence's last tile, or the last wave. Items that leave
        half the SMs idle are split along their keys."""
        items = heads * ceil_div(mean_rows, tile_rows)
        splits = maximum(minimum(sm_count // items, most_splits), 1)
        return ceil_div(items, sm_count) * tile_rows // splits

    return bool(_TALL_ROW_PERCENT * rows_of_an_sm(tall_rows) < 100 * rows_of_an_sm(usual_rows))

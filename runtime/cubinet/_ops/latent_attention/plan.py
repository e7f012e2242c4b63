"""From a valid `latent_attention` call to its variant and its launch."""

from collections.abc import Mapping

from ..._calls.call import Call, Facts, Launch, Tiling
from ..._calls.tracing import ceil_div, maximum, minimum
from .._attention import (
    MAX_TOKENS,
    MOST_PAGES,
    PANEL_VALUES,
    dtype_axes,
    reciprocal,
    tma_box_tokens,
)
from .schedule import Problem, schedule

_CACHES = {"latent": "latent_cache", "rope": "rope_cache"}


def variant(call: Call) -> Mapping[str, object] | None:
    if 0 in call.arrays["q_latent"].shape[:-1]:
        return None
    sizes = {name: call.sizes[name] for name in ("latent_dim", "rope_dim")}
    return sizes | dtype_axes(call, "q_latent", "latent_cache")


def plan(call: Call, kernels: Mapping[str, Facts], sm_count: int) -> Launch:
    work = schedule(_problem(call), kernels, sm_count)
    table = "token_indices" if "token_indices" in call.arrays else "page_table"
    heads, packed_queries = call.sizes["heads"], call.arrays["q_latent"].shape[0]
    most_queries = call.option("max_q_len", MAX_TOKENS)
    places = _token_places(call)
    box_tokens = tma_box_tokens(call, kernels[work.kernel], places["page_size"], *_CACHES.values())
    if places["is_sparse"]:
        box_tokens = 0
    values = {
        **work.parameters,
        "sequences": call.sizes["batch"],
        "max_queries": minimum(most_queries, MAX_TOKENS) if _is_packed(call) else _q_len(call),
        "packed_queries": packed_queries,
        "heads": heads,
        "heads_reciprocal": reciprocal(heads),
        "scale": call.options["scale"],
        "kv_scale": call.option("kv_scale", 1.0),
        "table_stride": call.strides(table, 1)[0],
        "box_tokens": box_tokens,
        **places,
        **_row_strides(call),
    }
    pointers = {
        **{name: name for name in ("q_latent", "q_rope", "out", "seq_lens", "cu_q_lens")},
        "table": table,
        **_CACHES,
        "kv_scales": "kv_scale",
        "lse": "lse_out",
    }
    maps = {f"{part}_map": _tiling(call, name, box_tokens) for part, name in _CACHES.items()}
    return Launch(work.kernel, work.grid, work.scratch_bytes, pointers, values, maps)


def _is_packed(call: Call) -> bool:
    return "cu_q_lens" in call.arrays


def _q_len(call: Call) -> int:
    shape = call.arrays["q_latent"].shape
    return shape[1] if len(shape) == 4 else 1


def _problem(call: Call) -> Problem:
    heads, is_invariant = call.sizes["heads"], call.options["batch_invariant"]
    batch = call.sizes["batch"]
    all_queries = call.sizes["tokens"] if _is_packed(call) else batch * _q_len(call)
    # With sparse indices a tile holds one query. With batch_invariant, the kernel must not depend
    # on how many queries the other sequences have.
    if "token_indices" in call.arrays or is_invariant:
        is_one_query = not _is_packed(call) and bool(_q_len(call) == 1)
        return Problem(heads, heads, is_one_query, is_invariant, all_queries)
    if not _is_packed(call):
        rows = heads * _q_len(call)
        return Problem(rows, rows, True, False, batch)
    mean = ceil_div(all_queries, maximum(batch, 1))
    queries = maximum(call.option("max_q_len", mean), 1)
    return Problem(
        heads * queries, heads, call.options["max_q_len"] is not None, False, all_queries
    )


def _token_places(call: Call) -> dict[str, int]:
    """Without a table, a sequence's tokens are all in the first entry's page."""
    pages, page_size, _ = call.arrays["latent_cache"].shape
    is_sparse, is_paged = "token_indices" in call.arrays, "page_size" in call.sizes
    if is_sparse:
        capacity, ids = call.sizes["top_k"], pages * page_size
    else:
        capacity, ids = page_size * (call.sizes["max_pages"] if is_paged else 1), pages
    return {
        "is_sparse": is_sparse,
        "capacity": minimum(capacity, MAX_TOKENS),
        "id_limit": minimum(ids, MOST_PAGES),
        "page_size": page_size if is_paged else 0,
        "page_reciprocal": reciprocal(page_size) if is_paged else 0,
        **call.named_strides("latent_cache", "latent", "page token", in_bytes=True),
        **call.named_strides("rope_cache", "rope", "page token", in_bytes=True),
    }


def _tiling(call: Call, name: str, box_tokens: int) -> Tiling | None:
    """TMA moves only tokens that exist, so a map without pages need not end with them."""
    if not box_tokens:
        return None
    pages, _, dim = call.arrays[name].shape
    shape = minimum(pages, MOST_PAGES), call.sizes.get("page_size", MAX_TOKENS), dim
    strides = call.strides(name, 2, in_bytes=True)
    return Tiling(name, shape, strides, (1, box_tokens, PANEL_VALUES), 128)


def _row_strides(call: Call) -> dict[str, int]:
    """The kernel sees each array that has the queries' rows as [sequence, query, head]."""
    strides = {}
    for name in "q_latent", "q_rope", "out", "lse_out":
        first, second, third = call.strides(name, 3, in_bytes=name != "lse_out")
        if len(call.arrays["q_latent"].shape) == 4:
            steps = first, second, third
        else:
            steps = (0, first, second) if _is_packed(call) else (first, 0, second)
        for axis, step in zip(("sequence", "query", "head"), steps, strict=True):
            strides[f"{name.removesuffix('_out')}_{axis}_stride"] = step
    return strides

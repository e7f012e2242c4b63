"""The launch of the kernel in cubinet/attention/tiled/, which serves prompts and many drafts."""

from .._calls.call import Call, Facts, Launch, Tiling
from .._calls.tracing import minimum
from .._loader.scratch import SCRATCH_SIZES
from ._attention import (
    MAX_TOKENS,
    MOST_PAGES,
    PANEL_VALUES,
    reciprocal,
    scale_parameters,
    tma_box_tokens,
)


def plan_tiled(
    call: Call, kernel: str, facts: Facts, sm_count: int, *, k: str, v: str, max_queries: int
) -> Launch:
    """`k` and `v` name the call's keys and values. A sequence with more queries than `max_queries`
    is NaN; without `cu_q_lens`, all have that many."""
    arrays, sizes = call.arrays, call.sizes
    is_paged, is_packed = "page_table" in arrays, len(arrays[k].shape) == 3
    page_size = sizes["page_size"] if is_paged else 0
    capacity = sizes["max_pages"] * page_size if is_paged else arrays[k].shape[-3]
    group = sizes["q_heads"] // sizes["kv_heads"]
    is_causal = call.option("causal", True)
    window = minimum(call.option("window", MAX_TOKENS), MAX_TOKENS)
    # Without KV splits, a row's bits depend on nothing but its own query and keys.
    scratch_bytes = (
        facts["scratch_header_bytes"] if call.options["batch_invariant"] else SCRATCH_SIZES[-1]
    )
    box_tokens = tma_box_tokens(call, facts, page_size, k, v)
    v_table = "v_page_table" if "v_page_table" in arrays else "page_table"

    values: dict[str, int | float] = {
        "sequences": sizes["batch"],
        "max_queries": minimum(max_queries, MAX_TOKENS),
        "packed_queries": arrays["q"].shape[0],
        "kv_heads": sizes["kv_heads"],
        "group": group,
        "group_reciprocal": reciprocal(group),
        "capacity": minimum(capacity, MAX_TOKENS),
        "page_size": page_size,
        "page_reciprocal": reciprocal(page_size) if is_paged else 0,
        "box_tokens": box_tokens,
        "window": window,
        "lookahead": 0 if is_causal else minimum(call.option("lookahead", window - 1), MAX_TOKENS),
        "slots": (scratch_bytes - facts["scratch_header_bytes"]) // facts["slot_bytes"],
        "scale": call.option("scale", sizes["dim"] ** -0.5),
        "softcap": call.option("softcap", 0.0),
        "table_stride": call.strides("page_table", 1)[0],
        "v_table_stride": call.strides(v_table, 1)[0],
        **scale_parameters(call, "k_scale", "v_scale"),
    }
    tensor_maps: dict[str, Tiling | None] = {}
    for side, name in ("k", k), ("v", v):
        page, token, head = call.strides_from(name, not is_packed, in_bytes=True)
        pages = 1 if is_packed else minimum(arrays[name].shape[0], MOST_PAGES)
        values |= {
            f"{side}_pages": pages,
            f"{side}_page_stride": page,
            f"{side}_token_stride": token,
            f"{side}_head_stride": head,
        }
        # TMA moves only tokens that exist, so an unpaged map need not end with them. It then stays
        # the same from one prompt to the next.
        shape = pages, page_size or MAX_TOKENS, *arrays[name].shape[-2:]
        box = 1, box_tokens, 1, PANEL_VALUES
        tiling = Tiling(name, shape, (page, token, head), box, 128)
        tensor_maps[f"{side}_map"] = tiling if box_tokens else None
    for prefix, name in ("q", "q"), ("out", "out"), ("lse", "lse_out"), ("mask", "draft_mask"):
        strides = call.strides_from(name, "cu_q_lens" not in arrays, in_bytes=prefix == name)
        axes = ("sequence", "query", "head")[: 2 if prefix == "mask" else 3]
        values |= {f"{prefix}_{axis}_stride": n for axis, n in zip(axes, strides, strict=False)}

    same = "q", "out", "cu_q_lens", "seq_lens", "seq_starts", "page_table", "sinks", "draft_mask"
    pointers = {name: name for name in same} | {
        "k": k,
        "v": v,
        "v_page_table": "v_page_table",
        "cu_kv_lens": "cu_q_lens" if is_packed and "cu_kv_lens" not in arrays else "cu_kv_lens",
        "k_scales": "k_scale",
        "v_scales": "v_scale",
        "lse": "lse_out",
    }
    return Launch(kernel, sm_count, scratch_bytes, pointers, values, tensor_maps)

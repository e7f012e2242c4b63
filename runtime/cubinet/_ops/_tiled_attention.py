"""The launch of the kernel in cubinet/attention/tiled/, which serves prompts and many drafts."""

from enum import Enum, auto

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

_SAME_NAMES = (
    *("q", "out", "cu_q_lens", "seq_lens", "seq_starts", "page_table", "v_page_table", "sinks"),
    *("draft_mask", "new_k", "new_v", "rope_cos", "rope_sin", "positions"),
)


class Splits(Enum):
    """What decides how a sequence's keys are split, and so what a row's bits depend on."""

    NONE = auto()  # only its own query and keys
    BY_SEQUENCE = auto()
    BY_BATCH = auto()


def plan_tiled(
    call: Call,
    kernel: str,
    facts: Facts,
    sm_count: int,
    *,
    k: str,
    v: str,
    max_queries: int,
    splits: Splits,
) -> Launch:
    """`k` and `v` name the call's keys and values. A sequence with more queries than `max_queries`
    is NaN; without `cu_q_lens`, all have that many."""
    arrays, sizes = call.arrays, call.sizes
    is_paged, is_packed = "page_table" in arrays, len(arrays[k].shape) == 3
    page_size = sizes["page_size"] if is_paged else 0
    group = sizes["q_heads"] // sizes["kv_heads"]
    is_causal = call.option("causal", True)
    window = minimum(call.option("window", MAX_TOKENS), MAX_TOKENS)
    scratch_bytes = facts["scratch_header_bytes"] if splits is Splits.NONE else SCRATCH_SIZES[-1]
    box_tokens = tma_box_tokens(call, facts, page_size, k, v)
    v_table = "v_page_table" if "v_page_table" in arrays else "page_table"

    values: dict[str, int | float] = {
        "sequences": sizes["batch"],
        "max_queries": minimum(max_queries, MAX_TOKENS),
        "packed_queries": arrays["q"].shape[0],
        "kv_heads": sizes["kv_heads"],
        "group": group,
        "group_reciprocal": reciprocal(group),
        "capacity": minimum(capacity_of(call, k), MAX_TOKENS),
        "page_size": page_size,
        "page_reciprocal": reciprocal(page_size) if is_paged else 0,
        "box_tokens": box_tokens,
        "window": window,
        "lookahead": 0 if is_causal else minimum(call.option("lookahead", window - 1), MAX_TOKENS),
        "slots": (scratch_bytes - facts["scratch_header_bytes"]) // facts["slot_bytes"],
        "fixed_splits": splits is Splits.BY_SEQUENCE,
        "scale": call.option("scale", sizes["dim"] ** -0.5),
        "softcap": call.option("softcap", 0.0),
        "table_stride": call.strides("page_table", 1)[0],
        "v_table_stride": call.strides(v_table, 1)[0],
        **scale_parameters(call, "k_scale", "v_scale"),
        **rotary_parameters(call),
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
    values |= _query_strides(call)

    pointers = {name: name for name in _SAME_NAMES} | {
        "k": k,
        "v": v,
        "cu_kv_lens": "cu_q_lens" if is_packed and "cu_kv_lens" not in arrays else "cu_kv_lens",
        "k_scales": "k_scale",
        "v_scales": "v_scale",
        "lse": "lse_out",
    }
    return Launch(kernel, sm_count, scratch_bytes, pointers, values, tensor_maps)


def capacity_of(call: Call, k: str) -> int:
    """The most tokens that a sequence can have."""
    if "page_table" in call.arrays:
        return call.sizes["max_pages"] * call.sizes["page_size"]
    return call.arrays[k].shape[-3]


def rotary_parameters(call: Call) -> dict[str, int]:
    """Those of cubinet/attention/rotary.cuh."""
    return {
        "cos_stride": call.strides("rope_cos", 1, in_bytes=True)[0],
        "sin_stride": call.strides("rope_sin", 1, in_bytes=True)[0],
        "rope_positions": minimum(call.sizes.get("max_position", 0), 2**31 - 1),
        "rope_pairs": call.sizes.get("pairs", 0),
        "rope_is_fp32": call.dtype("rope_cos") == "fp32",
        "rope_interleaved": call.option("rope_interleaved", False),
    }


def _query_strides(call: Call) -> dict[str, int]:
    """The kernel sees each array with a row for each query as [sequence, query, head]."""
    strides: dict[str, int] = {}
    for name, prefix, has_heads in (
        *((name, name, True) for name in ("q", "out", "new_k", "new_v")),
        ("lse_out", "lse", True),
        ("draft_mask", "mask", False),
        ("positions", "positions", False),
    ):
        sequence, query, head = call.strides(name, 3, in_bytes=prefix == name and has_heads)
        if "cu_q_lens" in call.arrays:
            sequence, query, head = 0, sequence, query
        elif len(call.arrays["q"].shape) == 3:
            query, head = 0, query
        strides |= {f"{prefix}_sequence_stride": sequence, f"{prefix}_query_stride": query}
        if has_heads:
            strides[f"{prefix}_head_stride"] = head
    return strides

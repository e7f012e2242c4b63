"""From a valid `append_kv` call to its variant and its launch."""

from collections.abc import Mapping

from ..._calls.call import Call, Facts, Launch
from ..._calls.tracing import ceil_div
from .._attention import dtype_axes, scale_parameters
from .declaration import VECTOR_VALUES

_POINTERS = {
    **{name: name for name in ("k_cache", "v_cache", "new_k", "new_v", "slots")},
    **{f"{name}s": name for name in ("k_scale", "v_scale")},
}


def variant(call: Call) -> Mapping[str, object] | None:
    if 0 in call.arrays["new_k"].shape or 0 in call.arrays["k_cache"].shape:
        return None
    return dtype_axes(call, "new_k", "k_cache")


def plan(call: Call, kernels: Mapping[str, Facts], sm_count: int) -> Launch:
    sizes = call.sizes
    k_vectors, v_vectors = sizes["dim"] // VECTOR_VALUES, sizes["value_dim"] // VECTOR_VALUES
    kv_heads = sizes.get("kv_heads", 1)  # latents are one head, whose stride is never used
    token_vectors = kv_heads * max(k_vectors, v_vectors)
    block_vectors = kernels["append"]["block_vectors"]
    block_tokens = max(block_vectors // token_vectors, 1)
    values: dict[str, int | float] = {
        "tokens": sizes["tokens"],
        "block_tokens": block_tokens,
        "token_threads": min(token_vectors, block_vectors),
        "kv_heads": kv_heads,
        "k_vectors": k_vectors,
        "v_vectors": v_vectors,
        "page_size": sizes["page_size"],
        "cache_slots": sizes["pages"] * sizes["page_size"],
        "slots_are_64_bit": call.dtype("slots") == "int64",
        **scale_parameters(call, "k_scale", "v_scale"),
    }
    for side in "kv":
        values |= call.named_strides(f"{side}_cache", side, "page token head", in_bytes=True)
        values |= call.named_strides(f"new_{side}", f"new_{side}", "token head", in_bytes=True)
    grid = ceil_div(sizes["tokens"], block_tokens), ceil_div(token_vectors, block_vectors)
    return Launch("append", grid, 0, _POINTERS, values)

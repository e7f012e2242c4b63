"""What makes a `latent_attention` call valid."""

import math

from ..._calls.call import Call
from ..._calls.declaration import (
    FINITE,
    HALF,
    STRIDED,
    VECTORS,
    Argument,
    Input,
    Result,
    Scale,
    flag,
    integer,
)
from ..._errors import ArgumentError
from .._attention import INT32, MAX_TOKENS


def _cache(dtypes: tuple[str, ...], dim: str) -> Input:
    paged = dict.fromkeys(("page_table", "token_indices"), f"pages page_size {dim}")
    return Input(dtypes, f"batch capacity {dim}", VECTORS, shapes_with=paged)


ARGUMENTS: dict[str, Argument] = {
    "q_latent": Input(
        HALF,
        "(batch) heads latent_dim | (batch q_len) heads latent_dim",
        VECTORS,
        shapes_with={"cu_q_lens": "(tokens) heads latent_dim"},
    ),
    "q_rope": Input(("q_latent",), "... heads rope_dim", VECTORS),
    "seq_lens": Input(INT32, "batch"),
    "cu_q_lens": Input(INT32, "batch+1"),
    "latent_cache": _cache(("q_latent", "fp8_e4m3"), "latent_dim"),
    "rope_cache": _cache(("latent_cache",), "rope_dim"),
    "page_table": Input(INT32, "batch max_pages"),
    "token_indices": Input(INT32, "tokens top_k"),
    "scale": FINITE,
    "max_q_len": integer(0, needs=("cu_q_lens",)),
    "kv_scale": Scale(("fp32",), " | 1"),  # real value = stored value × scale, in both caches
    "return_lse": flag(),
    "batch_invariant": flag(),
    "out": Result(("q_latent",), "... heads latent_dim", VECTORS),
    "lse_out": Result(("fp32",), "... heads", STRIDED, made_with="return_lse"),
}
REQUIRED = "q_latent", "q_rope", "latent_cache", "rope_cache"
VARYING = "batch", "q_len", "tokens", "capacity", "pages", "max_pages", "top_k"


def check(call: Call) -> None:
    arrays, sizes = call.arrays, call.sizes
    if call.options["scale"] is None:
        raise ArgumentError("scale must be a finite number: it cannot be told from the shapes")
    if "page_size" in sizes and not 0 < sizes["page_size"] <= MAX_TOKENS:
        raise ArgumentError(f"latent_cache has pages of {sizes['page_size']} tokens")
    queries = math.prod(arrays["q_latent"].shape[:-2])
    if (rows := queries * sizes["heads"]) > MAX_TOKENS:
        raise ArgumentError(f"q_latent has {rows} queries × heads; the limit is {MAX_TOKENS}")
    if "cu_q_lens" in arrays and (batch := sizes["batch"]) > MAX_TOKENS:
        raise ArgumentError(f"cu_q_lens has {batch} sequences; the limit is {MAX_TOKENS}")
    if "token_indices" in arrays:
        _check_indices(sizes["tokens"], sizes["top_k"], queries)
    elif "seq_lens" not in arrays:
        raise ArgumentError("seq_lens can be None only with token_indices")


def _check_indices(rows: int, top_k: int, queries: int) -> None:
    if rows != queries:
        raise ArgumentError(f"token_indices has {rows} rows, but q_latent has {queries} queries")
    if top_k > MAX_TOKENS:
        raise ArgumentError(f"token_indices has {top_k} columns; the limit is {MAX_TOKENS}")

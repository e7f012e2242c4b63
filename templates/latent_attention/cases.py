"""Seeded inputs for any mix of features.

Pages are shuffled, and all that a call must not use is poisoned: slots that no query sees with NaN,
and the table's entries for them with garbage.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from . import decode
from .reference import Array, Call


@dataclass(frozen=True)
class Case:
    """decode_attention's cases make the arrays, so the fields that both have mean the same."""

    lengths: tuple[int, ...]
    heads: int = 16
    latent_dim: int = 512
    rope_dim: int = 64
    dtype: str = "bf16"
    cache_dtype: str = "same"
    page_size: int | None = 64  # None: a contiguous cache
    q_len: int | None = None  # None: the queries have no such axis
    draft_counts: tuple[int, ...] | None = None  # packs the queries, with q_len as max_q_len
    top_k: int | None = None  # each query sees at most this many of the tokens up to its own
    masked_pages: bool = False  # with top_k: indices are masked, anywhere in a row
    scale: float = 0.06  # not one that a kernel could derive from the sizes
    scales: Literal["host", "device"] | None = None
    lse: bool = True
    batch_invariant: bool = False
    capacity: int = 0  # the least tokens a sequence has room for
    pages: int = 0  # the least pages in the pool
    seed: int = 0


def make_call(case: Case) -> Call:
    rng, wide = np.random.default_rng(case.seed), as_decode_case(case)
    page_size = case.page_size or 1
    capacity = -(-max(*case.lengths, case.capacity, 1) // page_size) * page_size
    seen, nothing = decode.cases.used_tokens(wide, capacity)
    if case.top_k is not None:
        sequences, tokens = chosen_tokens(case, rng)
        seen = np.zeros_like(seen)
        seen[sequences[tokens >= 0], tokens[tokens >= 0]] = True
    table = decode.cases.page_table(wide, rng, seen)

    typical_scale = decode.cases.TYPICAL_SCALES[case.cache_dtype]
    spread = 1 / typical_scale if case.scales else 1
    pool = decode.cases.cache(wide, rng, table, seen, nothing, spread)[:, :, 0]
    q = decode.cases.new_vectors(wide, rng, case.heads)
    call = Call(
        q_latent=q[..., : case.latent_dim].copy(),
        q_rope=q[..., case.latent_dim :].copy(),
        latent_cache=pool[..., : case.latent_dim].copy(),
        rope_cache=pool[..., case.latent_dim :].copy(),
        scale=case.scale,
        out=np.full((*q.shape[:-1], case.latent_dim), decode.cases.UNWRITTEN, q.dtype),
        lse_out=np.full(q.shape[:-1], decode.cases.UNWRITTEN, np.float32) if case.lse else None,
        cu_q_lens=np.cumsum([0, *wide.counts], dtype=np.int32) if case.draft_counts else None,
        max_q_len=case.q_len if case.draft_counts else None,
        kv_scale=decode.cases.random_scale(wide, rng, typical_scale),
        batch_invariant=case.batch_invariant,
    )
    if case.top_k is not None:
        return replace(call, token_indices=slots_of(sequences, tokens, table, pool.shape[1]))
    if case.masked_pages and table is not None:
        decode.cases.mask_pages(rng, table, table)
    return replace(call, seq_lens=np.array(case.lengths, np.int32), page_table=table)


def as_decode_case(case: Case) -> Any:
    """One KV head, as wide as a latent and its rope part together."""
    shared = vars(case).keys() & decode.cases.Case.__dataclass_fields__.keys()
    return decode.cases.Case(
        **{name: getattr(case, name) for name in shared},
        head_dim=case.latent_dim + case.rope_dim,
        kv_heads=1,
    )


def chosen_tokens(case: Case, rng: Generator) -> tuple[Array, Array]:
    """[query, top_k]: the sequence, and the token in it, which is negative for padding."""
    assert case.top_k is not None
    wide = as_decode_case(case)
    sequences = np.zeros((np.prod(wide.token_shape), case.top_k), np.int64)
    tokens = np.full_like(sequences, -1)
    ends = np.cumsum(wide.counts)
    for row, sequence in enumerate(np.repeat(np.arange(len(ends)), wide.counts)):
        later_queries = ends[sequence] - 1 - row
        chosen = rng.permutation(max(case.lengths[sequence] - later_queries, 0))[: case.top_k]
        sequences[row], tokens[row, : len(chosen)] = sequence, chosen
    if case.masked_pages:
        decode.cases.mask_pages(rng, tokens, tokens)
    return sequences, tokens


def slots_of(sequences: Array, tokens: Array, table: Array | None, page_size: int) -> Array:
    """Padding stays as it is. Without a table, each sequence has one page."""
    columns, offsets = np.divmod(tokens.clip(0), page_size)
    pages = sequences if table is None else table[sequences, columns].astype(np.int64)
    return np.where(tokens < 0, tokens, pages * page_size + offsets).astype(np.int32)

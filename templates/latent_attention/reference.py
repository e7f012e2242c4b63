"""What `cubinet.latent_attention` means, in float64 and one sequence at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import decode

Array = NDArray[Any]


@dataclass(frozen=True)
class Call:
    """The arguments of one call, on the host."""

    q_latent: Array
    q_rope: Array
    latent_cache: Array
    rope_cache: Array
    scale: float
    out: Array
    lse_out: Array | None
    seq_lens: Array | None = None
    page_table: Array | None = None
    cu_q_lens: Array | None = None
    max_q_len: int | None = None
    token_indices: Array | None = None
    kv_scale: float | Array | None = None
    batch_invariant: bool = False

    @property
    def written(self) -> list[str]:
        """The names of the arrays that the call may change."""
        return ["out"] if self.lse_out is None else ["out", "lse_out"]


class Invalid(Exception):
    """The queries are too many, or point outside their table or the pool, so they are NaN."""


def attend(call: Call) -> tuple[Array, Array]:
    """The output and the LSE."""
    q = decode.reference.by_token(np.concatenate([call.q_latent, call.q_rope], -1))
    out = np.zeros((*q.shape[:-1], call.q_latent.shape[-1]))
    lse = np.full(q.shape[:-1], -np.inf)
    counts = np.diff(query_offsets(call))
    for sequence, rows in query_groups(call):
        try:
            if call.max_q_len is not None and counts[sequence] > call.max_q_len:
                raise Invalid
            if call.token_indices is None:
                slots, visible = causal_slots(call, sequence, len(rows))
            else:
                slots, visible = indexed_slots(call, call.token_indices[rows[0]])
            out[rows], lse[rows] = attend_slots(call, q[rows], slots, visible)
        except Invalid:
            out[rows] = lse[rows] = np.nan
    return out.reshape(call.q_latent.shape), lse.reshape(call.q_latent.shape[:-1])


def query_offsets(call: Call) -> Array:
    """Where each sequence's queries begin, and where the last one's end."""
    shape = call.q_latent.shape
    if call.cu_q_lens is None:
        return np.asarray((shape[1] if len(shape) == 4 else 1) * np.arange(shape[0] + 1))
    return call.cu_q_lens.clip(0, shape[0])


def query_groups(call: Call) -> Iterator[tuple[int, Array]]:
    """A sequence and those of its queries that share their tokens. Sparse queries share none."""
    offsets = query_offsets(call)
    for sequence in np.flatnonzero(np.diff(offsets) > 0).tolist():
        rows = np.arange(offsets[sequence], offsets[sequence + 1])
        for group in [rows] if call.token_indices is None else rows[:, None]:
            yield sequence, group


def causal_slots(call: Call, sequence: int, queries: int) -> tuple[Array, Array]:
    """The slots of a sequence's unmasked tokens, and [query, token]: which query sees which."""
    assert call.seq_lens is not None
    length, (pages, page_size, _) = max(int(call.seq_lens[sequence]), 0), call.latent_cache.shape
    table = np.array([sequence]) if call.page_table is None else call.page_table[sequence]
    if length > len(table) * page_size:
        raise Invalid
    tokens = np.arange(length)
    page_ids = table[tokens // page_size].astype(np.int64)
    if (page_ids >= pages).any():
        raise Invalid
    tokens, page_ids = tokens[page_ids >= 0], page_ids[page_ids >= 0]
    positions = np.arange(length - queries, length)
    return page_ids * page_size + tokens % page_size, tokens <= positions[:, None]


def indexed_slots(call: Call, indices: Array) -> tuple[Array, Array]:
    """The same for one sparse query."""
    pages, page_size, _ = call.latent_cache.shape
    if (indices >= pages * page_size).any():
        raise Invalid
    slots = indices[indices >= 0]
    return slots, np.ones((1, len(slots)), bool)


def attend_slots(call: Call, q: Array, slots: Array, visible: Array) -> tuple[Array, Array]:
    """Attention with one KV head, whose keys are the latents beside their rope parts."""
    at = np.divmod(slots, call.latent_cache.shape[1])
    v = call.latent_cache[at][:, None]
    k = np.concatenate([v, call.rope_cache[at][:, None]], -1)
    options = SimpleNamespace(
        scale=call.scale, k_scale=call.kv_scale, v_scale=call.kv_scale, softcap=None, sinks=None
    )
    # With each head as a query of its own, NumPy needs only one matrix product for all.
    queries, heads, width = q.shape
    out, lse = decode.reference.masked_attention(
        options, q.reshape(-1, 1, width), k, v, visible.repeat(heads, 0)
    )
    return out.reshape(queries, heads, -1), lse.reshape(queries, heads)

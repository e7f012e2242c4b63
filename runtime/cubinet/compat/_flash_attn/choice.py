"""Whether a call of `flash_attn_with_kvcache` runs on `decode_attention`."""

from __future__ import annotations

import operator
from functools import lru_cache

import torch

from ..._arrays.kinds import DtypeNames
from ..._loader.catalog import catalog_by_key, default_catalog, key_of
from ..._torch_layouts import HEAD_STEP, LARGEST_HEAD
from .cached_call import CachedCall

# Of queries × the heads of a group. With more, any target but sm_90a reads the cache again.
_MOST_DRAFT_ROWS = 32
_DTYPE_NAMES = DtypeNames()


def is_fused(call: CachedCall) -> bool:
    q, cache = call.q, call.k_cache
    if not _decode_means_the_same(call):
        return False
    if (call.q_offsets is None and call.q_len == 1) or q.shape[-1] > LARGEST_HEAD:
        return True
    # Where bits must not depend on the batch, the kernel must not depend on its longest sequence.
    if call.options.batch_invariant or call.q_len * q.shape[-2] > _MOST_DRAFT_ROWS * cache.shape[2]:
        return False
    # A short prompt looks like drafts, and must run on a catalog that was built without them.
    catalog = call.options.catalog
    found: bool = _has_drafts(
        key_of(catalog),
        operator.index(q.shape[-1]),
        "contiguous" if call.table is None else operator.index(cache.shape[1]),
        q.dtype,
        cache.dtype,
    )
    return found


def _decode_means_the_same(call: CachedCall) -> bool:
    q, options, rotary = call.q, call.options, call.rotary
    if q.shape[-1] % HEAD_STEP or call.v_cache.shape[-1] != q.shape[-1]:
        return False
    # It appends one token for each query. Comparing the offsets' values would wait for the device.
    if call.k is not None and (
        call.k_offsets is not call.q_offsets or call.k.shape[:-2] != q.shape[:-2]
    ):
        return False
    if rotary is not None and rotary.firsts is not None and call.q_offsets is not None:
        return False
    return bool(call.q_len <= 1 or options.right == 0 or (options.sees_all and rotary is None))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_drafts(catalog_key: str | None, *variant: object) -> bool:
    return _look_for_drafts(catalog_key or default_catalog()._key, *variant)


@lru_cache(maxsize=256)
def _look_for_drafts(
    catalog_key: str, dim: int, page_size: int | str, dtype: torch.dtype, cache_dtype: torch.dtype
) -> bool:
    axes = {
        "mode": "draft",
        "head_dim": dim,
        "page_size": page_size,
        "dtype": _DTYPE_NAMES[dtype],
        "cache_dtype": "same" if cache_dtype == dtype else _DTYPE_NAMES[cache_dtype],
    }
    return catalog_by_key(catalog_key).supports("decode_attention", axes)

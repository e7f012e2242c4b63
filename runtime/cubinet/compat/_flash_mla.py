"""`flash_mla_with_kvcache` and `get_mla_metadata`, as FlashMLA and vLLM's copy define them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._errors import ArgumentError
from .._loader.catalog import Catalog
from .._torch_layouts import latent_takes_sizes, with_aligned_rows
from ..torch import latent_attention
from ._arguments import check_indices, check_shape, empty_rows_as_infinity, refuse_options

_SCHEDULE_WORDS = 8  # of a row of the old interface's metadata


@dataclass
class FlashMLASchedMeta:
    """Has the attributes that callers read and set. cubinet has no use for them."""

    have_initialized: bool = False
    config: object = None
    tile_scheduler_metadata: Tensor | None = None
    num_splits: Tensor | None = None


def get_mla_metadata(
    cache_seqlens: Tensor | None = None, *args: object, **keywords: object
) -> tuple[Tensor, Tensor] | tuple[FlashMLASchedMeta, None]:
    """Placeholders, since the kernel divides its work on the device.

    Callers of the old interface give the lengths, and may copy the results, so they get tensors.
    """
    if cache_seqlens is None:
        return FlashMLASchedMeta(), None
    check_indices("cache_seqlens", cache_seqlens, "batch")
    batch = cache_seqlens.shape[0]
    return cache_seqlens.new_zeros((1, _SCHEDULE_WORDS)), cache_seqlens.new_zeros(batch + 1)


def flash_mla_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor | None,
    cache_seqlens: Tensor | None,
    head_dim_v: int,
    tile_scheduler_metadata: object,
    num_splits: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    is_fp8_kvcache: bool = False,
    indices: Tensor | None = None,
    attn_sink: Tensor | None = None,
    extra_k_cache: Tensor | None = None,
    extra_indices_in_kvcache: Tensor | None = None,
    topk_length: Tensor | None = None,
    extra_topk_length: Tensor | None = None,
    out: Tensor | None = None,
    enable_batch_invariant: bool = False,
    *,
    descale_q: Tensor | None = None,
    descale_k: Tensor | None = None,
    catalog: Catalog | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns `out` [batch, q_len, heads, head_dim_v] and the LSE [batch, heads, q_len].

    `q` is [batch, q_len, heads, dim] and `k_cache` [pages, page_size, kv_heads, dim]. The first
    `head_dim_v` values of a token are its latent, and the others its rope part.
    """
    refuse_options(
        extra_k_cache=extra_k_cache is not None,
        extra_indices_in_kvcache=extra_indices_in_kvcache is not None,
        extra_topk_length=extra_topk_length is not None,
        descale_q=descale_q is not None,
    )
    _check_arrays(q, k_cache, head_dim_v, is_fp8_kvcache, out)
    batch, q_len, heads, dim = q.shape
    if attn_sink is not None:
        check_shape("attn_sink", attn_sink, heads)
    if indices is None:
        options = _dense_tokens(batch, block_table, cache_seqlens, topk_length)
    elif causal:
        raise ArgumentError("causal must be False with indices")
    else:
        options = _sparse_tokens(batch, q_len, indices, topk_length)
    options |= {
        "scale": dim**-0.5 if softmax_scale is None else softmax_scale,
        "kv_scale": descale_k,
        "batch_invariant": enable_batch_invariant,
        "catalog": catalog,
    }

    sees_all = indices is None and not causal
    if k_cache.shape[2] == 1:
        out, lse = _attend(q, k_cache[:, :, 0], head_dim_v, sees_all, out, options)
    else:
        groups = zip(q.chunk(k_cache.shape[2], dim=2), k_cache.unbind(2), strict=True)
        parts = [_attend(*group, head_dim_v, sees_all, None, options) for group in groups]
        out = torch.cat([part[0] for part in parts], dim=2, out=out)
        lse = torch.cat([part[1] for part in parts], dim=2)
    if attn_sink is not None:  # NaN is from −inf less −inf, in a row that is zeros anyway
        out.mul_(torch.sigmoid(lse - attn_sink).nan_to_num(0.0)[..., None])
    return out, empty_rows_as_infinity(lse).transpose(1, 2).contiguous()


def _check_arrays(
    q: Tensor, k_cache: Tensor, latent_dim: int, is_fp8: bool, out: Tensor | None
) -> None:
    check_shape("q", q, "batch", "q_len", "heads", "dim")
    check_shape("k_cache", k_cache, "pages", "page_size", "kv_heads", "dim")
    *rows, heads, dim = q.shape
    if is_fp8 and (k_cache.dtype != torch.float8_e4m3fn or k_cache.shape[3] != dim):
        raise ArgumentError(
            "cubinet does not support is_fp8_kvcache with scales inside each token, such as the "
            f"layout of 656 bytes: k_cache must have {dim} values a token, of q's dtype or e4m3"
        )
    check_shape("k_cache", k_cache, "pages", "page_size", "kv_heads", dim)
    if not latent_takes_sizes(latent_dim, dim - latent_dim):
        raise ArgumentError(
            f"head_dim_v is {latent_dim} and q has heads of {dim}, but head_dim_v must be 256 or "
            "512, and a head 32 or 64 more"
        )
    if not k_cache.shape[2] or heads % k_cache.shape[2]:
        raise ArgumentError(f"q's {heads} heads cannot share k_cache's {k_cache.shape[2]} evenly")
    if out is not None:
        check_shape("out", out, *rows, heads, latent_dim)
        if out.dtype != q.dtype or not out.is_contiguous():
            raise ArgumentError("out must be contiguous, and have q's dtype")


def _dense_tokens(
    batch: int, table: Tensor | None, lengths: Tensor | None, topk_length: Tensor | None
) -> dict[str, Any]:
    if topk_length is not None:
        raise ArgumentError("topk_length needs indices")
    check_indices("block_table", table, batch, "max_pages")
    check_indices("cache_seqlens", lengths, batch)
    return {"seq_lens": lengths, "page_table": table}


def _sparse_tokens(
    batch: int, q_len: int, indices: Tensor, counts: Tensor | None
) -> dict[str, Any]:
    check_indices("indices", indices, batch, q_len, "topk")
    if counts is not None:
        check_indices("topk_length", counts, batch)
        ranks = torch.arange(indices.shape[2], device=indices.device)
        indices = torch.where(ranks < counts[:, None, None], indices, -1)
    return {"seq_lens": None, "token_indices": indices.flatten(0, 1).contiguous()}


def _attend(
    q: Tensor,
    cache: Tensor,
    latent_dim: int,
    sees_all: bool,
    out: Tensor | None,
    options: dict[str, Any],
) -> tuple[Tensor, Tensor]:
    """For one KV head. The LSE is [batch, q_len, heads]."""
    rows = q.shape[:3]
    out = q.new_empty((*rows, latent_dim)) if out is None else out
    # The kernel is causal, so queries that see every token go as more heads of one query.
    q = with_aligned_rows(q.flatten(1, 2) if sees_all else q)
    _, lse = latent_attention(
        *(q[..., :latent_dim], q[..., latent_dim:]),
        *(cache[..., :latent_dim], cache[..., latent_dim:]),
        out=out.flatten(1, 2) if sees_all else out,
        return_lse=True,
        **options,
    )
    return out, lse.view(rows)

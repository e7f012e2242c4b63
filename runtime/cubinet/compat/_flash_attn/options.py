"""The arguments and the results that FlashAttention's calls have in common."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ..._errors import ArgumentError
from ..._loader.catalog import Catalog, check_catalog
from .._arguments import check_indices, check_shape, empty_rows_as_infinity, refuse_options


class Options(NamedTuple):
    """It has no properties, because PyTorch 2.9 cannot compile those of a NamedTuple."""

    scale: float | None
    window: int | None
    right: int  # how many tokens after itself a query sees; all of them if negative
    sees_all: bool
    softcap: float | None
    batch_invariant: bool
    catalog: Catalog | None


def read_options(
    softmax_scale: float | None,
    causal: bool,
    window_size: tuple[int, int],
    softcap: float,
    *,
    attention_chunk: int,
    num_splits: int,
    pack_gqa: bool | None,
    sm_margin: int,
    catalog: Catalog | None,
    **lacking: Tensor | None,
) -> Options:
    """`lacking` holds the arrays that must be None."""
    refuse_options(
        **{name: array is not None for name, array in lacking.items()},
        attention_chunk=attention_chunk != 0,
        num_splits=num_splits not in (0, 1),
        pack_gqa=pack_gqa is not None and not pack_gqa,
        sm_margin=sm_margin != 0,
    )
    if catalog is not None:
        check_catalog(catalog)
    try:
        left, right = window_size
        left, right = int(left), int(right)  # callers also pass a tensor on the host
    except (TypeError, ValueError):
        raise ArgumentError(f"window_size must be two integers, not {window_size!r}") from None
    right = 0 if causal else right
    return Options(
        scale=softmax_scale,
        window=left + 1 if left >= 0 else None,
        right=right,
        sees_all=left < 0 and right < 0,
        softcap=softcap if softcap > 0 else None,
        batch_invariant=num_splits == 1,  # which is what callers forbid splits for
        catalog=catalog,
    )


def batch_of_queries(q: Tensor, cu_seqlens_q: Tensor | None) -> int:
    if cu_seqlens_q is None:
        check_shape("q", q, "batch", "q_len", "q_heads", "dim")
        batch: int = q.shape[0]
        return batch
    check_shape("q", q, "tokens", "q_heads", "dim")
    check_indices("cu_seqlens_q", cu_seqlens_q, "batch + 1")
    batch = cu_seqlens_q.shape[0] - 1
    return batch


def empty_lse(q: Tensor) -> Tensor:
    """FlashAttention puts the heads before the queries, so the kernels get this transposed."""
    return q.new_empty((*q.shape[:-3], q.shape[-2], q.shape[-3]), dtype=torch.float32)


def lse_of_version(lse: Tensor, *only_in_3: object) -> Tensor:
    """For a row that sees nothing, version 2 gives +inf and version 3 gives −inf. A call is one of
    version 3 if it has any of the arguments `only_in_3`."""
    if any(argument is not None for argument in only_in_3):
        return lse
    return empty_rows_as_infinity(lse)

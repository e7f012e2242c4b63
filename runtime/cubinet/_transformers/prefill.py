"""A pass of several tokens a sequence on our kernel."""

from typing import Any

import torch
from torch import Tensor

from .._ops import prefill_attention
from .._torch_layouts import prefill_takes_heads, with_aligned_rows
from . import settings
from .bands import Band, band_of
from .pages import as_pages, find_visible


def obstacle(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool
) -> str | None:
    """Why the kernel cannot serve this pass, judged without reading the device."""
    batch, _, queries, dim = query.shape
    if reason := tensor_obstacle(query, key, value):
        return reason
    if not prefill_takes_heads(dim, value.shape[-1]):
        return f"no kernel has keys of size {dim} with values of {value.shape[-1]}"
    if key.shape[:3] != value.shape[:3] or key.shape[0] != batch or 0 in key.shape:
        return "its keys or values do not go with its queries"
    if mask is None:
        return "it has more queries than keys" if is_causal and queries > key.shape[2] else None
    if band_of(mask) is None or mask.shape != (batch, 1, queries, key.shape[2]):
        return "its mask is not one of transformers' causal, sliding or bidirectional ones"
    return None


def tensor_obstacle(query: Tensor, key: Tensor, value: Tensor) -> str | None:
    if not is_on_gpu(query):
        return "it is not on an NVIDIA GPU"
    if {query.dtype, key.dtype, value.dtype} not in ({torch.bfloat16}, {torch.float16}):
        return "it is not all in bf16 or fp16"
    return None


def is_on_gpu(query: Tensor) -> bool:
    return bool(query.is_cuda)


def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float | None,
    softcap: float | None,
    sinks: Tensor | None,
    is_causal: bool,
) -> Tensor:
    """Returns [batch, queries, heads, dim]."""
    batch, heads, queries, _ = query.shape
    band = None if mask is None else band_of(mask)
    if band is None:
        band = Band(is_causal)
        if is_causal:  # the rest is the empty part of a static cache
            key, value = key[:, :, :queries], value[:, :, :queries]

    q, k, v = (each.transpose(1, 2) for each in (query, key, value))
    places: dict[str, Any] = {"seq_lens": band.seq_lens, "cu_q_lens": band.cu_q_lens}
    if band.cu_q_lens is not None:
        q, k, v = (each.flatten(0, 1) for each in (q, k, v))
    elif band.sees is not None:
        if key.shape not in band.visible:
            band.visible[key.shape] = find_visible(band.sees, key.shape)
        table, _, starts = band.visible[key.shape]
        places |= {"page_table": table, "seq_starts": starts}
        k, v = as_pages(key), as_pages(value)
    out = prefill_attention(
        *map(with_aligned_rows, (q, k, v)),
        **places,
        causal=band.causal,
        window=band.window,
        scale=scale,
        softcap=softcap,
        sinks=None if sinks is None else sinks.float(),
        catalog=settings.catalog_of(module),
    )
    return out.view(batch, queries, heads, value.shape[-1])

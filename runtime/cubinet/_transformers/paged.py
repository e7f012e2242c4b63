"""Attention under continuous batching, whose requests are packed into one row.

transformers 5.17 leaves the cache to this function, where 5.27's layers have already dealt with it.
Lengths and tables are read only on the device, so a pass can be replayed as a CUDA graph.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import ArgumentError
from .._ops import decode_attention, prefill_attention
from .._torch_layouts import with_aligned_rows
from . import settings
from .dispatch import common_obstacle

NAME = "cubinet_paged"  # it has no mask function, so transformers makes no mask


class _Tables(NamedTuple):
    """A step's block table in pages of one token, as `generate` has them: one variant does both."""

    first_layer: int
    seq_lens: Tensor
    keys: Tensor
    values: Tensor | None  # where they lie in the keys' pool


def window_of(config: Any, layer: int) -> int | None:
    """By the rule with which transformers groups the layers of its cache."""
    kinds = getattr(config, "layer_types", None)
    slides = kinds is None or kinds[layer] == "sliding_attention"
    return getattr(config, "sliding_window", None) if slides else None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **batch: Any,
) -> tuple[Tensor, None]:
    """Returns [1, tokens, heads, dim]."""
    obstacle = common_obstacle(module, dropout, batch)
    if "write_index" not in batch:
        obstacle = "its model is in use for continuous batching, so stop that first"
    if obstacle:
        raise ArgumentError(f"cubinet cannot run {type(module).__name__}'s pass: {obstacle}")

    sinks = None if s_aux is None else s_aux.float()
    options = {"scale": scaling, "softcap": softcap, "sinks": sinks}
    run = _attend_to_gathered if batch["block_table"] is None else _attend_by_table
    return run(module, query, key, value, batch, options)[None], None


def _attend_to_gathered(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    batch: dict[str, Any],
    options: dict[str, Any],
) -> Tensor:
    """Prompts, chunks and steps in any mixture. transformers copies each one's keys together."""
    layer = module.layer_idx
    if (cache := batch.get("cache")) is not None:
        k, v = cache.update(key, value, layer, batch["read_index"], batch["write_index"])
    else:
        k, v = _by_token(key), _by_token(value)
    window, offsets = window_of(module.config, layer), batch["cu_seq_lens_k"]
    if isinstance(offsets, dict):
        offsets = offsets["sliding_attention" if window else "full_attention"]
    return prefill_attention(
        *map(with_aligned_rows, (_by_token(query), k, v)),
        cu_q_lens=batch["cu_seq_lens_q"],
        cu_kv_lens=offsets,
        window=window,
        **options,
        catalog=settings.catalog_of(module),
    )


def _attend_by_table(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    batch: dict[str, Any],
    options: dict[str, Any],
) -> Tensor:
    """One token a request. The one launch appends it, and reads the cache where it lies."""
    layer = module.layer_idx
    if (cache := batch.get("cache")) is not None:
        group, place = cache.layer_index_to_group_indices[layer]
        blocks, block_size, shift = batch["block_table"][group], cache.block_size, 0
        k_cache, v_cache = cache.key_cache[place][:, None], cache.value_cache[place][:, None]
    else:
        # K and V are two views of one pool, which a call that writes must be given as one array.
        k, v, blocks = batch["k_cache"], batch["v_cache"], batch["block_table"]
        pages, block_size, heads, dim = k.shape
        shift = (v.storage_offset() - k.storage_offset()) // (heads * dim)
        shape = pages * block_size + shift, 1, heads, dim
        k_cache = v_cache = k.as_strided(shape, (heads * dim, heads * dim, dim, 1))

    # As in `decode.visible_tokens`. The block table exists only where all layers share it.
    holder = batch["cu_seq_lens_q"]
    tables = getattr(holder, "_cubinet_tables", None)
    if tables is None or layer <= tables.first_layer:
        keys = _token_table(blocks, block_size)
        values = torch.where(keys < 0, keys, keys + shift) if shift else None
        tables = _Tables(layer, batch["cu_seq_lens_k"].diff(), keys, values)
        holder._cubinet_tables = tables
    q, new_k, new_v = (with_aligned_rows(_by_token(each)) for each in (query, key, value))
    return decode_attention(
        *(q, k_cache, v_cache, tables.seq_lens),
        page_table=tables.keys,
        v_page_table=tables.values,
        new_k=new_k,
        new_v=new_v,
        **options,
        catalog=settings.catalog_of(module),
    )


def _token_table(blocks: Tensor, block_size: int) -> Tensor:
    """A block of −1 gives negative pages, which are padding too."""
    within = torch.arange(block_size, dtype=torch.int32, device=blocks.device)
    return torch.add(within, blocks[..., None], alpha=block_size).flatten(1)


def _by_token(heads_first: Tensor) -> Tensor:
    return heads_first[0].transpose(0, 1)

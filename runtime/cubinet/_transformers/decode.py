"""A decode step on our kernel. Its one query's mask is a page table, so any boolean one serves."""

from typing import Any

import torch
from torch import Tensor

from .._loader.catalog import Catalog
from .._ops import decode_attention
from . import settings
from .pages import Visible, as_pages, find_visible


def obstacle(key: Tensor, value: Tensor, mask: Tensor | None) -> str | None:
    """Why the kernel cannot serve this step, judged without reading the device."""
    if key.shape != value.shape:
        return "its keys and values differ in shape"
    return mask_obstacle(mask)


def mask_obstacle(mask: Tensor | None) -> str | None:
    if mask is None:
        return "it has no mask"
    if mask.dtype != torch.bool:
        return "its mask is not boolean"
    if mask.ndim != 4 or mask.shape[1] != 1:
        return "its mask is not [batch, 1, 1, tokens]"
    return None


def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    scale: float | None,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    """Returns [batch, 1, heads, dim]."""
    if sinks is not None:
        sinks = sinks.float()
    visible, catalog = visible_tokens(module, mask, key.shape), settings.catalog_of(module)
    common = query, key, value, *visible, scale, softcap, sinks
    if torch.compiler.is_compiling():
        return _launch_operator(*common, settings.key_of(catalog))
    return _launch(*common, catalog)


def visible_tokens(module: Any, mask: Tensor, key_shape: torch.Size) -> Visible:
    """Worked out by the first layer that gets this mask, and kept on it for the later ones.

    A layer that is not later belongs to another step, and the mask may have changed in place.
    """
    layer = getattr(module, "layer_idx", None)
    if layer is None or torch.compiler.is_compiling():
        return find_visible(mask[:, 0, 0], key_shape)
    first_layer, shape, visible = getattr(mask, "_cubinet_visible", (layer, None, None))
    if visible is None or layer <= first_layer or shape != key_shape:
        visible = find_visible(mask[:, 0, 0], key_shape)
        mask._cubinet_visible = layer, key_shape, visible
    return visible


def _launch(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    page_table: Tensor,
    seq_lens: Tensor,
    seq_starts: Tensor,
    scale: float | None,
    softcap: float | None,
    sinks: Tensor | None,
    catalog: Catalog | None,
) -> Tensor:
    return decode_attention(
        query.transpose(1, 2),
        as_pages(key),
        as_pages(value),
        seq_lens,
        page_table=page_table,
        seq_starts=seq_starts,
        scale=scale,
        softcap=softcap,
        sinks=sinks,
        catalog=catalog,
    )


# Rather than cubinet.torch's operator, so that the overlapping views are made of real tensors:
# a compiler is free to move the storage that as_strided counts on.
_launch_operator = torch.library.custom_op(
    "cubinet::transformers_decode",
    settings.taking_a_key(_launch),
    mutates_args=(),
    schema="(Tensor query, Tensor key, Tensor value, Tensor page_table, Tensor seq_lens, "
    "Tensor seq_starts, float? scale, float? softcap, Tensor? sinks, str? catalog) -> Tensor",
)
_launch_operator.register_fake(lambda query, *others: query.new_empty(query.transpose(1, 2).shape))

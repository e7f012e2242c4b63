"""A decode step on our kernel. Its one query's mask is a page table, so any boolean one serves."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arrays.torch_internals import guard_tensors
from .._calls.operation import OPERATIONS
from .._calls.repetition import Repeat
from .._loader.catalog import Catalog, key_of
from .._ops import decode_attention
from . import settings
from .pages import Visible, as_pages, find_visible

_OF_A_LAYER = "q", "k_cache", "v_cache", "out"
_UNSEEN = 0, None, None  # a mask's first layer, key shape and visible tokens, before it has any
_RESULTS_AT_ONCE = 16  # more take fewer allocations, and leave more unused in a short model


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


class _Shortcut(NamedTuple):
    """The first launch of a step, for the later layers that have the same mask and layouts."""

    first_layer: int
    options: tuple[object, ...]  # the scale, the softcap, whether there are no sinks, the catalog
    matches: Callable[..., bool]
    repeat: Repeat  # takes the tensors of _OF_A_LAYER, and then any sinks
    spares: list[Tensor]  # for the results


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
    visible, catalog = visible_tokens(module, mask, key.shape), settings.catalog_of(module)
    common = query, key, value, *visible, scale, softcap, None if sinks is None else sinks.float()
    if torch.compiler.is_compiling():
        return _launch_operator(*common, key_of(catalog))
    arguments = _arguments(*common, catalog)

    # The views that the kernel reads begin where these tensors do, unless they had to be copied.
    tensors = (query, key, value) if sinks is None else (query, key, value, sinks)
    layer, guard = getattr(module, "layer_idx", None), guard_tensors(tensors)
    if layer is None or not (guard and key.is_contiguous() and value.is_contiguous()):
        mask._cubinet_shortcut = None
        return decode_attention(**arguments)
    spares: list[Tensor] = []
    out = _new_result(spares, query)
    changing = _OF_A_LAYER if sinks is None else (*_OF_A_LAYER, "sinks")
    repeat = OPERATIONS["decode_attention"].call_repeatably(arguments | {"out": out}, changing)
    options = scale, softcap, sinks is None, catalog
    mask._cubinet_shortcut = _Shortcut(layer, options, guard.matches, repeat, spares)
    return out


def attend_again(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float | None,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor | None:
    """What `attend` would return, if an earlier layer of this step has shown how to get it.

    An eager step is bound by the host, and this is all that most of its layers run.
    """
    if mask is None or (shortcut := getattr(mask, "_cubinet_shortcut", None)) is None:
        return None
    first_layer, options, matches, repeat, spares = shortcut
    layer = getattr(module, "layer_idx", None)
    is_later = layer is not None and layer > first_layer
    if is_later and options == (scale, softcap, sinks is None, settings.catalog_of(module)):
        if sinks is None:
            if matches(query, key, value):
                out = spares.pop() if spares else _new_result(spares, query)
                if repeat(query, key, value, out):
                    return out
        elif matches(query, key, value, sinks):
            out = _new_result(spares, query)
            if repeat(query, key, value, out, sinks.float()):
                return out
    # The page table goes too: it may belong to another stream, or lie outside a capture.
    mask._cubinet_shortcut, mask._cubinet_visible = None, _UNSEEN
    return None


def _new_result(spares: list[Tensor], query: Tensor) -> Tensor:
    """[batch, 1, heads, dim]. A view costs the host much less than an allocation does."""
    if not spares:
        batch, heads, _, dim = query.shape
        spares += query.new_empty((_RESULTS_AT_ONCE, batch, 1, heads, dim)).unbind()
    return spares.pop()


def visible_tokens(module: Any, mask: Tensor, key_shape: torch.Size) -> Visible:
    """Worked out by the first layer that gets this mask, and kept on it for the later ones.

    A layer that is not later belongs to another step, and the mask may have changed in place.
    """
    layer = getattr(module, "layer_idx", None)
    if layer is None or torch.compiler.is_compiling():
        return find_visible(mask[:, 0, 0], key_shape)
    first_layer, shape, visible = getattr(mask, "_cubinet_visible", _UNSEEN)
    if visible is None or layer <= first_layer or shape != key_shape:
        visible = find_visible(mask[:, 0, 0], key_shape)
        mask._cubinet_visible, mask._cubinet_shortcut = (layer, key_shape, visible), None
    return visible


def _arguments(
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
) -> dict[str, Any]:
    return {
        "q": query.transpose(1, 2),
        "k_cache": as_pages(key),
        "v_cache": as_pages(value),
        "seq_lens": seq_lens,
        "page_table": page_table,
        "seq_starts": seq_starts,
        "scale": scale,
        "softcap": softcap,
        "sinks": sinks,
        "catalog": catalog,
    }


# Rather than cubinet.torch's operator, so that the overlapping views are made of real tensors:
# a compiler is free to move the storage that as_strided counts on.
_launch_operator = torch.library.custom_op(
    "cubinet::transformers_decode",
    settings.taking_a_key(lambda *arguments: decode_attention(**_arguments(*arguments))),
    mutates_args=(),
    schema="(Tensor query, Tensor key, Tensor value, Tensor page_table, Tensor seq_lens, "
    "Tensor seq_starts, float? scale, float? softcap, Tensor? sinks, str? catalog) -> Tensor",
)
_launch_operator.register_fake(lambda query, *others: query.new_empty(query.transpose(1, 2).shape))

"""A decode step on our kernel. Its one query's mask is a page table, so any boolean one serves."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arrays.torch_internals import guard_tensors
from .._calls.operation import OPERATIONS
from .._loader.catalog import Catalog, key_of
from .._ops import decode_attention
from . import settings
from .pages import Visible, as_pages, find_visible

_LAUNCHED = "q", "seq_lens", "k_cache", "v_cache", "page_table", "seq_starts", "sinks"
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
    options: tuple[float | None, float | None, bool]  # the scale, the softcap, and whether no sinks
    matches: Callable[..., bool]
    visible: Visible
    launch: Callable[..., Tensor]  # takes the arrays of _LAUNCHED, and then the result's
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
    launch = OPERATIONS["decode_attention"].repeater(arguments | {"out": out})
    options = scale, softcap, sinks is None
    mask._cubinet_shortcut = _Shortcut(layer, options, guard.matches, visible, launch, spares)
    given = (arguments[name] for name in _LAUNCHED if arguments[name] is not None)
    return launch(*given, out)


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
    if (shortcut := getattr(mask, "_cubinet_shortcut", None)) is None:
        return None
    first_layer, options, matches, (table, seq_lens, seq_starts), launch, spares = shortcut
    layer = getattr(module, "layer_idx", None)
    if layer is None or layer <= first_layer or options != (scale, softcap, sinks is None):
        return None
    if sinks is None:
        if matches(query, key, value):
            return launch(
                query, seq_lens, key, value, table, seq_starts, _new_result(spares, query)
            )
    elif matches(query, key, value, sinks):
        return launch(
            query,
            seq_lens,
            key,
            value,
            table,
            seq_starts,
            sinks.float(),
            _new_result(spares, query),
        )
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
    first_layer, shape, visible = getattr(mask, "_cubinet_visible", (layer, None, None))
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

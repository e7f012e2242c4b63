"""Finds a model's token-mixing layers, and puts them on our kernels or takes them off."""

import re
from collections.abc import Iterator
from functools import cache, partial
from types import MethodType
from typing import Any, NamedTuple

from torch import nn

from .._errors import ArgumentError
from .._loader.catalog import Catalog
from . import batching, fusion, marks, recurrent
from .rebinding import Function, globals_used
from .settings import Route, route_of

# How transformers names the layers that mix tokens with code of their own.
_MIXING_CLASS = re.compile(r"(Attention|Attn|Mixer|Indexer|Compressor|Convolution|LSTMLayer)$")


class Layers(NamedTuple):
    """Each by its path in the model."""

    attention: dict[str, Any]
    recurrent: dict[str, Any]


def enable(model: Any, catalog: Catalog | None) -> None:
    layers = _survey(model)
    if refused := dict(_refusals(model, layers)):
        raise _refusal(model, refused)
    if not any(layers):
        raise ArgumentError(f"{type(model).__name__} has no layer that cubinet runs")

    disable(model)
    route = Route(catalog, model.config._attn_implementation)
    if layers.attention:
        model.set_attn_implementation("cubinet")
    if unmoved := [path for path, layer in layers.attention.items() if not _is_switched(layer)]:
        model.set_attn_implementation(route.former_attention)
        raise _refusal(model, dict.fromkeys(unmoved, "transformers cannot switch its attention"))
    for module in model, *layers.attention.values():
        module._cubinet_route = route
    if layers.attention and hasattr(model, "init_continuous_batching"):
        model.init_continuous_batching = MethodType(batching.init_continuous_batching, model)

    kernels = {name: partial(kernel, catalog) for name, kernel in recurrent.KERNELS.items()}
    own_forwards = {type(layer).forward for layer in layers.recurrent.values()}
    copies = {forward: marks.with_kernels(forward, kernels) for forward in own_forwards}
    for layer in layers.recurrent.values():
        layer._cubinet_route = route
        forward = fusion.recurrent_forward(layer, copies[type(layer).forward], catalog)
        setattr(layer, _forward_slot(layer), MethodType(forward, layer))
    fusion.fuse_parts([*layers.attention.values(), *layers.recurrent.values()])


def disable(model: Any) -> None:
    if (route := route_of(model)) is not None:
        if vars(model).pop("init_continuous_batching", None):
            model.destroy_cached_continuous_batching_manager()
        model.set_attn_implementation(route.former_attention)
    for layer in filter(route_of, _survey(model).recurrent.values()):
        if _forward_slot(layer) == "forward":
            del layer.forward
        else:
            layer._old_forward = MethodType(type(layer).forward, layer)
    for module in filter(route_of, model.modules()):
        fusion.restore_parts(module)
        del module._cubinet_route


def _survey(model: Any) -> Layers:
    layers = Layers({}, {})
    for path, module in model.named_modules():
        if _attends(type(module).forward):
            layers.attention[path] = module
        if _kernels_of(type(module).forward):
            layers.recurrent[path] = module
    return layers


@cache
def _attends(forward: Function) -> bool:
    return "ALL_ATTENTION_FUNCTIONS" in globals_used(forward)


_kernels_of = cache(marks.kernels_called)


def _is_switched(layer: Any) -> bool:
    return getattr(getattr(layer, "config", None), "_attn_implementation", None) == "cubinet"


def _forward_slot(layer: Any) -> str:
    """accelerate's hooks take the place of `forward`, and call `_old_forward`."""
    return "_old_forward" if hasattr(layer, "_old_forward") else "forward"


def _refusals(model: Any, layers: Layers) -> Iterator[tuple[str, str]]:
    """The paths of the layers that would mix tokens without us, and why."""
    routed = {*layers.attention.values(), *layers.recurrent.values()}
    for path, module in model.named_modules():
        if path in layers.recurrent:
            forward = getattr(getattr(module, _forward_slot(module)), "__func__", None)
            if lacking := _kernels_of(type(module).forward) - recurrent.KERNELS.keys():
                yield path, f"cubinet has no kernel for {' or '.join(sorted(lacking))}"
            elif forward is not type(module).forward and route_of(module) is None:
                yield path, "its forward was replaced"
        elif isinstance(module, nn.Conv1d):
            if module.kernel_size != (1,) and path.rpartition(".")[0] not in layers.recurrent:
                yield path, "its layer calls it directly"
        elif _may_mix(module) and routed.isdisjoint(module.modules()):
            yield path, "it mixes tokens with code of its own"


def _may_mix(module: Any) -> bool:
    return isinstance(module, nn.RNNBase) or bool(_MIXING_CLASS.search(type(module).__name__))


def _refusal(model: Any, reasons: dict[str, str]) -> ArgumentError:
    """It names the first layer of each class."""
    firsts: dict[tuple[str, str], str] = {}
    for path, reason in reasons.items():
        firsts.setdefault((type(model.get_submodule(path)).__name__, reason), path)
    lines = (f"\n  {path} ({kind}): {reason}" for (kind, reason), path in firsts.items())
    return ArgumentError(
        f"cubinet cannot run all the token mixing of {type(model).__name__}:{''.join(lines)}\n"
        'Enable a part of the model, or use attn_implementation="cubinet" for its attention alone'
    )

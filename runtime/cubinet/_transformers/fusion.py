"""Which parts of a token-mixing layer get a `forward` of ours, which has fewer kernels.

Such a `forward` restates what a class computes, and would miss a change to it. So it is given only
to transformers' own classes, and only up to the newest version that the tests compare it with.
"""

from functools import partial
from types import MethodType
from typing import Any

import transformers

from .._loader.catalog import Catalog
from . import delta_layer, norms, rotation
from .rebinding import Function, globals_used, rebound

_NEWEST_TESTED = 5, 27
_MODELS = "Qwen3Next", "Qwen3_5", "Qwen3_5Moe"
_DELTA_LAYERS = {f"{model}GatedDeltaNet" for model in _MODELS}
_ATTENTION_LAYERS = {f"{model}Attention" for model in _MODELS}
_ROTATION = "apply_rotary_pos_emb"
_NORMS: dict[str, Function] = {
    **{f"{model}RMSNormGated": norms.gated for model in _MODELS},
    **{f"{model}RMSNorm": norms.zero_centred for model in _MODELS},
}


def recurrent_forward(layer: Any, general: Function, catalog: Catalog | None) -> Function:
    """`general` is the layer's own code on our kernels."""
    if type(layer).__name__ in _DELTA_LAYERS and _is_tested(layer):
        return delta_layer.with_fused_prompts(general, catalog)
    return general


def fuse_parts(layer: Any) -> None:
    """Its norms and its rotation, but none whose code a user or accelerate has replaced."""
    for part in layer, *layer.children():
        if "forward" not in vars(part) and (forward := _fused(part)):
            part.forward, part._cubinet_fused = MethodType(forward, part), forward


def restore_parts(layer: Any) -> None:
    for part in layer, *layer.children():
        fused = vars(part).pop("_cubinet_fused", None)
        if fused and getattr(part.forward, "__func__", None) is fused:
            del part.forward


def _fused(part: Any) -> Function | None:
    name, own = type(part).__name__, type(part).forward
    if name not in {*_ATTENTION_LAYERS, *_NORMS} or not _is_tested(part):
        return None
    if name in _NORMS:
        return _NORMS[name]
    general = globals_used(own).get(_ROTATION)
    if general is None or getattr(general, "__module__", None) != own.__module__:
        return None
    return rebound(own, {_ROTATION: partial(rotation.rotate, general)})


def _is_tested(module: Any) -> bool:
    version = tuple(map(int, transformers.__version__.split(".")[:2]))
    is_theirs = type(module).forward.__module__.startswith("transformers.models.")
    return is_theirs and version <= _NEWEST_TESTED

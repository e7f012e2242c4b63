"""Which parts of a token-mixing layer get a `forward` of ours, which has fewer kernels.

Such a `forward` restates what a class computes, and would miss a change to it. So it is given only
to transformers' own classes, and only up to the newest version that the tests compare it with.
"""

from collections.abc import Iterable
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
# These turn element i of a head with the one that lies half the turned part further on.
_ROTATING_MODELS = (
    *("Llama", "Mistral", "Mixtral", "Qwen2", "Qwen2Moe", "Qwen3", "Qwen3Moe", "Gemma", "Gemma2"),
    *("Granite", "GraniteMoeHybrid", "FalconH1", "Lfm2", "SmolLM3", "Bamba", *_MODELS),
)
_ROTATING_LAYERS = {f"{model}Attention" for model in _ROTATING_MODELS}
_ROTATION = "apply_rotary_pos_emb"
_NORMS: dict[str, Function] = {
    **{f"{model}RMSNormGated": norms.gated for model in _MODELS},
    **{f"{model}RMSNorm": norms.zero_centred for model in _MODELS},
}


def recurrent_forward(layer: Any, general: Function, catalog: Catalog | None) -> Function:
    """`general` is the layer's own code on our kernels."""
    if type(layer).__name__ in _DELTA_LAYERS and _is_tested(type(layer)):
        return delta_layer.with_fused_prompts(general, catalog)
    return general


def fuse_parts(layers: Iterable[Any]) -> None:
    """Their norms and rotations, but none whose code a user or accelerate has replaced."""
    parts = [part for layer in layers for part in (layer, *layer.children())]
    forwards = {kind: _fused(kind) for kind in set(map(type, parts))}
    for part in parts:
        if (forward := forwards[type(part)]) and "forward" not in vars(part):
            part.forward, part._cubinet_fused = MethodType(forward, part), forward


def restore_parts(layer: Any) -> None:
    for part in layer, *layer.children():
        fused = vars(part).pop("_cubinet_fused", None)
        if fused and getattr(part.forward, "__func__", None) is fused:
            del part.forward


def _fused(kind: Any) -> Function | None:
    name, own = kind.__name__, kind.forward
    if name not in {*_ROTATING_LAYERS, *_NORMS} or not _is_tested(kind):
        return None
    if name in _NORMS:
        return _NORMS[name]
    general = globals_used(own).get(_ROTATION)
    if general is None or getattr(general, "__module__", None) != own.__module__:
        return None
    return rebound(own, {_ROTATION: partial(rotation.rotate, general)})


def _is_tested(kind: Any) -> bool:
    version = tuple(map(int, transformers.__version__.split(".")[:2]))
    is_theirs = kind.forward.__module__.startswith("transformers.models.")
    return is_theirs and version <= _NEWEST_TESTED

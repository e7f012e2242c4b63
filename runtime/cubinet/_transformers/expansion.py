"""Lets latent attention's cache reach the attention function as it is.

transformers caches latents, but expands all of them to keys and values in every step, with the
layer's `expand_kv`, before it calls the attention function. For a model that uses cubinet, that
method is made to pass the latents on.
"""

import importlib
from contextlib import suppress
from typing import Any

from torch import Tensor

# Those whose layers do nothing with the expansion but attend to it.
MODEL_TYPES = (
    "axk1",
    "deepseek_v2",
    "deepseek_v3",
    "glm4_moe_lite",
    "kimi_linear",
    "longcat_flash",
    "minicpm3",
    "mistral4",
    "youtu",
)


def defer_in_all_models() -> None:
    for name in MODEL_TYPES:
        with suppress(ImportError):  # another version of transformers may lack it
            code = importlib.import_module(f"transformers.models.{name}.modeling_{name}")
            for layer in vars(code).values():
                if isinstance(layer, type) and vars(layer).get("expand_kv", _defer) is not _defer:
                    _replace_method(layer)


def is_deferred(module: Any) -> bool:
    """Whether the layer's key and value are its latents and rope parts, [batch, 1, tokens, dim]."""
    is_latent = hasattr(type(module), "_cubinet_expand")  # a miss on the module itself is slow
    return is_latent and module.config._attn_implementation == "cubinet"


def expand(module: Any, latents: Tensor, rope: Tensor) -> tuple[Tensor, Tensor]:
    key, value = module._cubinet_expand(latents, rope)
    return key, value


def _replace_method(layer: Any) -> None:
    layer._cubinet_expand, layer.expand_kv = layer.expand_kv, _defer


def _defer(module: Any, latents: Tensor, rope: Tensor) -> tuple[Tensor, Tensor]:
    return (latents, rope) if is_deferred(module) else expand(module, latents, rope)

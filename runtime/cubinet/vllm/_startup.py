"""Before the first step: does the catalog have every variant, and which layers are not ours?"""

from collections.abc import Collection, Iterator
from typing import Any

import torch
from vllm.logger import init_logger
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.model_executor.layers.mamba.abstract import MambaBase

from .._errors import CatalogError
from .._loader.catalog import Catalog, Need, default_catalog
from . import RECURRENT_SWITCH

FP8_CACHES = "fp8", "fp8_e4m3"

logger = init_logger("vllm.cubinet")  # only loggers below vLLM's own are shown


def open_catalog() -> Catalog:
    try:
        return default_catalog()
    except CatalogError as error:
        raise CatalogError(
            f"{error}\nTo build one for this server:\n"
            "  cubinet build -o DIR --arch GPU --model MODEL --engine vllm"
        ) from None


def dtype_axes(dtype: torch.dtype, kv_cache_dtype: str) -> dict[str, object]:
    return {"dtype": dtype, "cache_dtype": "fp8_e4m3" if kv_cache_dtype in FP8_CACHES else "same"}


def check_layers(config: Any, names: Collection[str], page_size: int | None = None) -> None:
    """Loads what the layers `names` launch, or raises with a command for the whole model.

    vLLM calls for a builder of each group of layers, and only then tells its page size. So the
    command assumes this one for all, which holds unless their tokens differ in size.
    """
    layers = {
        name: layer
        for name, layer in config.compilation_config.static_forward_context.items()
        if isinstance(layer, AttentionLayerBase)
    }

    def needs(of: Collection[str]) -> Iterator[Need]:
        for name in of:
            if kernels := _kernels_of(layers[name]):
                yield from kernels.cubinet_needs(
                    config, page_size or config.cache_config.block_size
                )

    open_catalog()._require([*needs(names)], [*needs(layers)])
    _warn_of_others({name: layer for name, layer in layers.items() if not _kernels_of(layer)})


def _kernels_of(layer: Any) -> Any:
    """The object that calls cubinet for a layer, or None."""
    caller = getattr(layer, "impl", layer)
    return caller if hasattr(caller, "cubinet_needs") else None


def _warn_of_others(layers: dict[str, Any]) -> None:
    kinds: dict[type, list[str]] = {}
    for name, layer in layers.items():
        kinds.setdefault(type(layer), []).append(name)
    for kind, names in kinds.items():
        remedy = "docs/vllm.md says which layers cubinet can take"
        if issubclass(kind, MambaBase):
            remedy += f", with {RECURRENT_SWITCH}=1"
        logger.warning_once(
            "%s runs on vLLM's kernels and not on cubinet, in %s and %d more layers. %s.",
            *(kind.__name__, names[0], len(names) - 1, remedy),
        )

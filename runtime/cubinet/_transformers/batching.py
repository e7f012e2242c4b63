"""transformers' manager of continuous batching, for a model that `enable` has seen.

Its own switches to FlashAttention if that is installed, and 5.27's refuses an attention that it
does not know. It also grants block tables, CUDA graphs and asynchronous batching only to names with
"flash" in them. Ours needs no mask either, and so gets the same.
"""

from functools import cache
from typing import Any

import torch
from transformers.generation.continuous_batching import continuous_api as api

from .._errors import ArgumentError
from . import paged
from .rebinding import rebound


def init_continuous_batching(model: Any, *arguments: Any, **keywords: Any) -> Any:
    """The model's own method, through which `generate_batch` goes too, but with our manager."""
    method = type(model).init_continuous_batching
    start = rebound(method, {"ContinuousBatchingManager": _manager_class()})
    return start(model, *arguments, **keywords)


@cache
def _manager_class() -> type:
    """Made on first use, so that no other use of the adapter depends on these private parts."""
    base = api.ContinuousBatchingManager
    resolve_config = rebound(
        api.resolve_continuous_batching_config,
        {
            "is_flash_attention_requested": lambda config: True,
            "ensure_decode_fast_path_is_available": _check_block_table,  # as 5.17 names it
            "ensure_block_table_is_available": _check_block_table,
        },
    )
    methods: dict[str, Any] = {
        "__init__": rebound(base.__init__, {"resolve_continuous_batching_config": resolve_config}),
        "switch_to_cb_friendly_attn": _switch_attention,
    }
    if probing := getattr(base, "_get_batch_processor", None):
        methods[probing.__name__] = rebound(probing, {"hook_cached_tensor_meta": _probe})
    else:
        methods["_create_batch_processor"] = _create_processor_and_wait
    return type(base.__name__, (base,), methods)


def _switch_attention(manager: Any, model: Any, *others: Any, **keywords: Any) -> None:
    """The manager's `stop` switches back."""
    current = model.config._attn_implementation
    if current == "cubinet":
        model.set_attn_implementation(paged.NAME)
        manager._original_attn_impl = current
    elif current != paged.NAME:
        raise ArgumentError(
            f'this model was enabled, but its attention is now "{current}": call '
            "cubinet.transformers.enable or disable on it"
        )


def _create_processor_and_wait(manager: Any) -> Any:
    """It clears its inputs on the default stream, and copies the first batches to them on another.
    Before 5.27 nothing orders the two, so on a busy GPU those batches would be lost."""
    processor = api.ContinuousBatchingManager._create_batch_processor(manager)
    if manager.model.device.type == "cuda":
        torch.cuda.synchronize(manager.model.device)
    return processor


def _check_block_table(config: Any, batching: Any, is_requested: bool) -> None:
    """transformers keeps none for windows or latents."""
    layers = range(config.num_hidden_layers)
    if getattr(config, "kv_lora_rank", None) or any(paged.window_of(config, n) for n in layers):
        batching.max_blocks_per_request = 0


def _probe(model: Any, *arguments: Any, **keywords: Any) -> Any:
    """5.27 learns the shapes to cache from a plain pass."""
    model.set_attn_implementation("cubinet")
    try:
        return api.hook_cached_tensor_meta(model, *arguments, **keywords)
    finally:
        model.set_attn_implementation(paged.NAME)

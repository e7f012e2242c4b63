"""What `--model` needs of this family."""

from collections.abc import Iterator
from typing import Any


def model_needs(model: Any) -> Iterator[tuple[Any, ...]]:
    """New tokens must reach the cache. That alone attends nothing, so it names no layer, and proves
    no role."""
    kinds = {layer.kind for layer in model.layers}
    axes = {"dtype": model.dtype, "cache_dtype": model.cache_dtype}
    if model.engine == "transformers":  # which writes its cache itself
        return
    # vLLM writes the cache in a step of its own, before any attention.
    if "latent attention" in kinds or ("attention" in kinds and model.engine == "vllm"):
        yield None, axes, "prefill", "decode", "draft", "beam"
    elif "attention" in kinds:
        yield None, axes, "prefill"  # decode_attention appends its own

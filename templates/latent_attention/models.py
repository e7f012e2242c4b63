"""What `--model` needs of this family."""

from collections.abc import Iterator
from typing import Any


def model_needs(model: Any) -> Iterator[tuple[Any, dict[str, object], str]]:
    """Heads, page sizes, queries and sparse indices are run-time values, so one variant does."""
    for layer in model.layers:
        if layer.kind == "latent attention":
            axes = {
                "latent_dim": layer.latent_dim,
                "rope_dim": layer.rope_dim,
                "dtype": model.dtype,
                "cache_dtype": model.cache_dtype,
            }
            for role in ("decode", "draft", "beam"):
                yield layer, axes, role
            if "indexer" in layer.roles:  # each of a prompt's queries has its own tokens too
                yield layer, axes, "prefill"

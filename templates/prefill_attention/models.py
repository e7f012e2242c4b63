"""What `--model` needs of this family."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_NARROWER_VALUES = {192: 128, 96: 64}  # by the size of K's heads


def model_needs(model: Any) -> Iterator[tuple[Any, dict[str, object], str]]:
    """A layer with heads of a size that no variant has keeps its other roles, such as decode."""
    family = tomllib.loads(Path(__file__).with_name("family.toml").read_text(encoding="utf-8"))
    for layer in model.layers:
        if layer.head_dim not in family["axes"]["head_dim"]["values"]:
            continue
        axes = {"head_dim": layer.head_dim, "dtype": model.dtype}
        if layer.kind == "attention":
            yield layer, {**axes, "cache_dtype": model.cache_dtype}, "prefill"
        # Keys and values that were expanded from latents have the model's type, not the cache's.
        elif layer.kind == "latent attention":
            if layer.value_dim == layer.head_dim:
                yield layer, axes, "prefill"
            elif layer.value_dim == _NARROWER_VALUES.get(layer.head_dim):
                yield layer, {**axes, "value_dim": layer.value_dim}, "prefill"

"""What `--model` needs of this family."""

from collections.abc import Iterator
from typing import Any


def model_needs(model: Any) -> Iterator[tuple[Any, dict[str, object], str]]:
    for layer in model.layers:
        if layer.kind == "gated delta rule":
            sizes = {"key_dim": layer.head_dim, "value_dim": layer.value_dim}
            for role in ("decode", "draft"):
                yield layer, {**sizes, "dtype": model.dtype, "decay": layer.decay}, role

"""What `--model` needs of this family."""

from collections.abc import Iterator
from typing import Any


def model_needs(model: Any) -> Iterator[tuple[Any, dict[str, object], str]]:
    for layer in model.layers:
        if layer.kind == "Mamba-2":
            sizes = {"head_dim": layer.head_dim, "state_size": layer.state_size}
            for role in ("decode", "draft"):
                yield layer, {**sizes, "dtype": model.dtype}, role

"""What `--model` needs of this family."""

from collections.abc import Iterator
from typing import Any


def model_needs(model: Any) -> Iterator[tuple[Any, dict[str, object], str]]:
    for layer in model.layers:
        if layer.conv_width:
            axes = {"width": layer.conv_width, "dtype": model.dtype}
            yield layer, axes, "convolution"
            if layer.kind == "convolution":  # elsewhere, drafts also need the recurrence
                yield layer, axes, "draft"

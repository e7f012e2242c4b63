"""What `--model` needs of this family."""

from collections.abc import Iterator
from typing import Any


def model_needs(model: Any) -> Iterator[tuple[None, dict[str, object], str]]:
    """A prompt attends to a prefix of latents piece by piece, since it must expand them first."""
    # transformers expands the whole prefix at once, and vLLM merges the pieces itself.
    if model.engine in ("transformers", "vllm"):
        return
    if any(layer.kind == "latent attention" for layer in model.layers):
        yield None, {"dtype": model.dtype}, "prefill"

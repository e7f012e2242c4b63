"""For the adapters whose callers may bring layouts that the kernels cannot read."""

from __future__ import annotations

import torch
from torch import Tensor

# The head sizes that `prefill_attention` has variants for.
HEAD_STEP, LARGEST_HEAD = 16, 256


def prefill_takes_heads(dim: int, value_dim: int) -> bool:
    if dim != value_dim:
        return (dim == 192 and value_dim == 128) or (dim == 96 and value_dim == 64)
    return dim % HEAD_STEP == 0 and 0 < dim <= LARGEST_HEAD


def latent_takes_sizes(latent_dim: int, rope_dim: int) -> bool:
    return latent_dim in (256, 512) and rope_dim in (32, 64)


def with_aligned_rows(tensor: Tensor | None) -> Tensor | None:
    """The tensor, or a copy if its rows are not contiguous and at multiples of 16 bytes."""
    if not isinstance(tensor, Tensor) or tensor.ndim == 0:
        return tensor
    *outer, last = tensor.stride()
    if not torch.compiler.is_compiling():  # the compiler cannot trace an offset
        outer.append(tensor.storage_offset())
    item_bytes = tensor.element_size()
    if last == 1 and not any(step * item_bytes % 16 for step in outer):
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)

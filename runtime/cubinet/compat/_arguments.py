"""What the peers' calls share: refusals in the caller's own names."""

from __future__ import annotations

import torch
from torch import Tensor

from .._errors import ArgumentError


def refuse_options(**is_used: bool) -> None:
    for name, used in is_used.items():
        if used:
            raise ArgumentError(f"cubinet does not support {name}: leave it at its default")


def check_shape(name: str, tensor: Tensor, *shape: int | str) -> None:
    """A word in `shape` stands for any size."""
    if not isinstance(tensor, Tensor):
        raise ArgumentError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}")
    if tensor.ndim != len(shape) or any(
        not isinstance(wanted, str) and wanted != size
        for wanted, size in zip(shape, tensor.shape, strict=True)
    ):
        axes = ", ".join(map(str, shape))
        raise ArgumentError(f"{name} has shape {list(tensor.shape)}, not [{axes}]")


def check_indices(name: str, tensor: Tensor, *shape: int | str) -> None:
    """For lengths, offsets and tables."""
    check_shape(name, tensor, *shape)
    if tensor.dtype != torch.int32:
        raise ArgumentError(f"{name} has dtype {tensor.dtype}, not torch.int32")


def empty_rows_as_infinity(lse: Tensor) -> Tensor:
    """Where a row sees nothing, cubinet's LSE is −inf, and that of some peers +inf."""
    return torch.nan_to_num(lse, nan=torch.nan, posinf=torch.inf, neginf=torch.inf)

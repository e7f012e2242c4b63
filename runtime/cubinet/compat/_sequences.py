"""From the peers' ways to tell sequences and their states apart to offsets and slots."""

from __future__ import annotations

import torch
from torch import Tensor

from ._arguments import check_shape


def run_offsets(seq_idx: Tensor) -> Tensor:
    """Where each run of one number starts and ends, with the rows of the batch laid end to end."""
    batch, length = seq_idx.shape
    starts = torch.ones(batch * length + 1, dtype=torch.bool, device=seq_idx.device)
    starts[:-1].view(batch, length)[:, 1:] = seq_idx[:, 1:] != seq_idx[:, :-1]
    return starts.nonzero()[:, 0].to(torch.int32)  # waits for the device, to learn their number


def as_slots(name: str, indices: Tensor, batch: int) -> Tensor:
    """An index beyond int32 stays negative, or beyond any pool."""
    check_shape(name, indices, batch)
    if indices.dtype == torch.int64:
        indices = indices.clamp(-1, 2**31 - 1).to(torch.int32)
    return indices.contiguous()

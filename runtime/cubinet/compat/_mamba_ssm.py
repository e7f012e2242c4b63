"""Mamba-2's scan and step, as mamba_ssm 2.3.2 defines them, for inference."""

from __future__ import annotations

from math import inf

import torch
from torch import Tensor

from .._errors import ArgumentError
from .._loader.catalog import Catalog
from .._torch_layouts import with_aligned_rows
from ..torch import chunk_scan, scan_step
from ._arguments import check_shape
from ._sequences import as_slots, run_offsets


def mamba_chunk_scan_combined(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, inf),
    return_final_states: bool = False,
    return_varlen_states: bool = False,
    *,
    catalog: Catalog | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """Returns the output, then those of the final and the varlen states that are asked for.

    The recurrence does not depend on `chunk_size`, and the kernel chooses its own.
    """
    if not isinstance(chunk_size, int) or chunk_size < 1:
        raise ArgumentError(f"chunk_size must be a positive integer, not {chunk_size!r}")
    if return_varlen_states and cu_seqlens is None:
        raise ArgumentError("return_varlen_states needs cu_seqlens as well")
    if cu_seqlens is not None and seq_idx is None:
        raise ArgumentError("cu_seqlens needs seq_idx as well, which separates the sequences")
    check_shape("x", x, "batch", "length", "heads", "dim")
    batch, length, heads, _ = x.shape
    check_shape("A", A, heads)

    offsets = has_initial_state = None
    if seq_idx is not None:
        offsets = _offsets(seq_idx, cu_seqlens, batch, length)
        x, dt = x.flatten(0, 1), _packed("dt", dt, seq_idx, "heads")
        B = _packed("B", B, seq_idx, "groups", "state")
        C = _packed("C", C, seq_idx, "groups", "state")
        z = _packed("z", z, seq_idx, "heads", "dim")
        if initial_states is not None:
            check_shape("initial_states", initial_states, batch, "heads", "dim", "state")
            initial_states, has_initial_state = _by_sequence(initial_states, seq_idx, offsets)

    wants_states = return_final_states or return_varlen_states
    result = chunk_scan(
        with_aligned_rows(x),
        dt,
        A.contiguous(),
        with_aligned_rows(B),
        with_aligned_rows(C),
        D=D,
        z=with_aligned_rows(z),
        dt_bias=None if dt_bias is None else dt_bias.contiguous(),
        dt_softplus=dt_softplus,
        dt_limit=dt_limit,
        initial_states=with_aligned_rows(initial_states),
        cu_seq_lens=offsets,
        return_final_states=wants_states,
        has_initial_state=has_initial_state,
        catalog=catalog,
    )
    if offsets is None:
        return result
    if not wants_states:
        return _unpacked(result, batch, length)
    out, states = result
    results = [_unpacked(out, batch, length)]
    if return_final_states:  # those of the sequence that ends each row
        row_ends = length * torch.arange(1, batch + 1, dtype=torch.int32, device=offsets.device)
        results.append(states[torch.searchsorted(offsets[:-1], row_ends) - 1])
    if return_varlen_states:
        results.append(states.to(C.dtype))
    return tuple(results)


def _offsets(seq_idx: Tensor, cu_seqlens: Tensor | None, batch: int, length: int) -> Tensor:
    """Where the sequences start and end, with the rows of the batch laid end to end."""
    check_shape("seq_idx", seq_idx, batch, length)
    if cu_seqlens is not None:
        if batch != 1:
            raise ArgumentError(f"cu_seqlens needs a batch of 1, not {batch}")
        check_shape("cu_seqlens", cu_seqlens, "sequences + 1")
        return cu_seqlens.to(torch.int32).contiguous()
    return run_offsets(seq_idx)


def _packed(name: str, tensor: Tensor | None, seq_idx: Tensor, *axes: str) -> Tensor | None:
    if tensor is None:
        return None
    check_shape(name, tensor, *seq_idx.shape, *axes)
    return tensor.flatten(0, 1)


def _unpacked(out: Tensor, batch: int, length: int) -> Tensor:
    return out.unflatten(0, (batch, length))


def _by_sequence(states: Tensor, seq_idx: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """A row's initial state belongs to its first sequence, and only if that is numbered 0."""
    batch, length = seq_idx.shape
    starts = offsets[:-1]
    rows = (starts // length).clamp(max=batch - 1)
    return states[rows], (starts == rows * length) & (seq_idx[rows, 0] == 0)


def selective_state_update(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    state_batch_indices: Tensor | None = None,
    *,
    catalog: Catalog | None = None,
) -> Tensor:
    """Advances `state` by one token, in place.

    It is fastest where `dt`, `A` and `dt_bias` are expanded views of one value for each head.
    """
    check_shape("state", state, "slots", "heads", "dim", "state")
    _, heads, dim, state_size = state.shape
    check_shape("x", x, "batch", heads, dim)
    check_shape("dt", dt, *x.shape)
    check_shape("A", A, heads, dim, state_size)
    if dt_bias is not None:
        check_shape("dt_bias", dt_bias, heads, dim)
    if D is not None:
        check_shape("D", D, heads, dim)
    if state_batch_indices is not None:
        state_batch_indices = as_slots("state_batch_indices", state_batch_indices, x.shape[0])
    return scan_step(
        state,
        with_aligned_rows(x),
        dt,
        A,
        _grouped("B", B),
        _grouped("C", C),
        D=D,
        z=with_aligned_rows(z),
        dt_bias=dt_bias,
        dt_softplus=dt_softplus,
        state_slots=state_batch_indices,
        catalog=catalog,
    )


def _grouped(name: str, tensor: Tensor) -> Tensor:
    if isinstance(tensor, Tensor) and tensor.ndim == 2:
        tensor = tensor[:, None]
    check_shape(name, tensor, "batch", "groups", "state")
    return with_aligned_rows(tensor)

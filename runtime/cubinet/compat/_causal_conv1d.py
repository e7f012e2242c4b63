"""The two calls of Dao-AILab's causal-conv1d, for inference. Their tensors have channels first."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._errors import ArgumentError
from .._loader.catalog import Catalog
from ..torch import causal_conv, causal_conv_step
from ._arguments import check_shape, refuse_options
from ._sequences import as_slots, run_offsets


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
    *,
    catalog: Catalog | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """`x` is [batch, dim, seqlen], and the states are [batch, dim, width - 1].

    Returns the output, whose axes lie in memory as those of `x` do, or that and the final states.
    """
    check_shape("x", x, "batch", "dim", "seqlen")
    batch, dim, length = x.shape
    options: dict[str, Any] = _filter(x, weight, bias, activation) | {"catalog": catalog}
    tokens = x.transpose(1, 2)
    if seq_idx is not None:
        if initial_states is not None or return_final_states:
            other = "return_final_states" if return_final_states else "initial_states"
            raise ArgumentError(f"seq_idx cannot be combined with {other}")
        check_shape("seq_idx", seq_idx, batch, length)
        return _each_run(tokens, seq_idx, options).transpose(1, 2)

    history = weight.shape[1] - 1
    if initial_states is not None:
        check_shape("initial_states", initial_states, batch, dim, history)
    states: dict[str, Any] = {"initial_states": initial_states}
    if return_final_states:
        if final_states_out is None:
            final_states_out = x.new_empty(batch, history, dim).transpose(1, 2)
        check_shape("final_states_out", final_states_out, batch, dim, history)
        states["final_states"] = final_states_out
        if final_states_out is initial_states:
            states = {"states": initial_states}
    out = torch.empty_like(tokens)
    causal_conv(tokens, **options, **states, out=out)
    return (out.transpose(1, 2), final_states_out) if return_final_states else out.transpose(1, 2)


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
    *,
    catalog: Catalog | None = None,
) -> Tensor:
    """Advances `conv_state` [slots, dim, state_len] in place, by `x` [batch, dim] or
    [batch, dim, seqlen]. The circular state of `cache_seqlens` is refused."""
    refuse_options(cache_seqlens=cache_seqlens is not None)
    if not (isinstance(x, Tensor) and x.ndim == 2):
        check_shape("x", x, "batch", "dim", "seqlen")
    batch, dim = x.shape[:2]
    check_shape(
        "conv_state", conv_state, batch if conv_state_indices is None else "slots", dim, "len"
    )
    if conv_state_indices is not None:
        conv_state_indices = as_slots("conv_state_indices", conv_state_indices, batch)
    options: dict[str, Any] = _filter(x, weight, bias, activation) | {"catalog": catalog}
    tokens = x.movedim(1, -1)
    out = torch.empty_like(tokens)
    causal_conv_step(conv_state, tokens, **options, state_slots=conv_state_indices, out=out)
    return out.movedim(-1, 1)


def _filter(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None
) -> dict[str, Any]:
    """As the operations take it. They read x's type or fp32, which holds the other 16-bit type."""
    if activation not in (None, "silu", "swish"):
        raise ArgumentError(f'activation must be None, "silu" or "swish", not {activation!r}')

    def readable(tensor: Tensor) -> Tensor:
        is_other_half = tensor.dtype != x.dtype and tensor.dtype in (torch.bfloat16, torch.float16)
        return tensor.float() if is_other_half else tensor

    check_shape("weight", weight, x.shape[1], "width")
    if bias is not None:
        check_shape("bias", bias, x.shape[1])
        bias = readable(bias).contiguous()
    return {"weight": readable(weight), "bias": bias, "activation": activation and "silu"}


def _each_run(tokens: Tensor, seq_idx: Tensor, options: dict[str, Any]) -> Tensor:
    """Tokens with a negative number are padding, and give zeros."""
    packed, has_padding = tokens.flatten(0, 1), bool((seq_idx < 0).any())
    out = torch.empty_like(packed)
    causal_conv(packed, **options, cu_seq_lens=run_offsets(seq_idx), out=out)
    out = out.unflatten(0, seq_idx.shape)
    return out.masked_fill_(seq_idx[..., None] < 0, 0) if has_padding else out

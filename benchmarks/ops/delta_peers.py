"""The scans of fla 0.6.2 and the steps of vLLM 0.36. Each function returns the bare call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .arena import Tensors, Unsupported, peer_module
from .delta_exact import gates

_VLLM = "vllm.third_party.flash_linear_attention.ops.fused_recurrent"


def fla_scan(tensors: Tensors, offsets: torch.Tensor) -> Callable[[], Any]:
    """The call allocates its result and the final states, and returns both. fla keeps the list of
    chunks for as long as it is given the very same `offsets`, so making that is not timed."""
    if tensors["g"].ndim == 3:
        function = peer_module("fla.ops.kda").chunk_kda
    else:
        function = peer_module("fla.ops.gated_delta_rule").chunk_gated_delta_rule
    return partial(
        function,
        *(tensors[name][None] for name in ("q", "k", "v", "g", "beta")),
        initial_state=tensors["initial_states"],
        output_final_state=True,
        state_v_first=True,
        cu_seqlens=offsets,
    )


def vllm_step(tensors: Tensors) -> Callable[[], Any]:
    """The call returns its result."""
    if tensors["g"].ndim == tensors["v"].ndim:
        raise Unsupported("these entry points take no decay by key channel")
    step = _vllm_drafts(tensors) if "accepted" in tensors else _vllm_one_token(tensors)
    return lambda: step()[0].view_as(tensors["out"])


def _vllm_one_token(tensors: Tensors) -> Callable[[], Any]:
    """It takes q, k and v as one array, which is made beforehand."""
    return partial(
        peer_module(_VLLM).fused_recurrent_gated_delta_rule_packed_decode,
        torch.cat([tensors[name].flatten(1) for name in "qkv"], 1),
        *(tensors[name] for name in ("g", "beta", "A_log", "dt_bias")),
        scale=tensors["q"].shape[-1] ** -0.5,
        initial_state=tensors["states"],
        out=tensors["out"][:, None],
        ssm_state_indices=tensors["state_slots"],
        use_qk_l2norm_in_kernel=True,
    )


def _vllm_drafts(tensors: Tensors) -> Callable[[], Any]:
    """It has no gates, so those are applied beforehand. The call allocates its result."""
    log_decay, beta = gates(tensors)
    return partial(
        peer_module(_VLLM).fused_recurrent_gated_delta_rule,
        *(tensors[name] for name in "qkv"),
        log_decay[..., 0].float(),
        beta[..., 0].float(),
        initial_state=tensors["states"],
        ssm_state_indices=tensors["state_slots"],
        num_accepted_tokens=tensors["accepted"],
        use_qk_l2norm_in_kernel=True,
    )

"""The gated delta rule, as flash-linear-attention 0.6.2 defines it, for inference."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from .._errors import ArgumentError
from .._loader.catalog import Catalog
from .._torch_layouts import with_aligned_rows
from ..torch import gated_delta_scan, gated_delta_step
from ._arguments import check_shape, refuse_options

_HEAD_SIZES = 64, 128, 256  # that have variants


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    cp_context: Any = None,
    return_intermediate_states: bool = False,
    disable_recompute: bool = False,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    transpose_state_layout: bool = False,
    catalog: Catalog | None = None,
    **ignored: Any,
) -> tuple[Tensor, Tensor | None]:
    """Returns the output, and the fp32 final states or None.

    The kernel chooses its own chunks on the device, so what fla takes to plan them has no effect.
    As there, nor has an unknown keyword.
    """
    refuse_options(
        cp_context=cp_context is not None,
        return_intermediate_states=return_intermediate_states,
        head_first="head_first" in ignored,
    )
    _check_vectors(q, k, v)
    check_shape("g", g, *v.shape[:3])
    arguments = _decay(g, use_gate_in_kernel, A_log, dt_bias)
    arguments |= _beta(beta, v, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    arguments |= {"scale": scale, "normalize_qk": use_qk_l2norm_in_kernel, "catalog": catalog}
    states = initial_state, output_final_state, state_v_first or transpose_state_layout
    return _run(q, k, v, arguments, *states, cu_seqlens, by_token=False)


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    *,
    transpose_state_layout: bool = False,
    catalog: Catalog | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Returns the output, and the fp32 final states or None. `initial_state` is not changed."""
    refuse_options(gv=gv is not None)
    _check_vectors(q, k, v)
    if g is None and use_gate_in_kernel:
        raise ArgumentError("use_gate_in_kernel needs g as well")
    g = v.new_zeros(v.shape[:3]) if g is None else g
    check_shape("g", g, *v.shape[:3])
    arguments = _decay(g, use_gate_in_kernel, A_log, dt_bias)
    if gk is not None:
        check_shape("gk", gk, *v.shape[:3], k.shape[3])
        arguments = {"g": gk.float() + _log_decay(**arguments)[..., None]}
    beta = v.new_ones(v.shape[:3]) if beta is None else beta
    arguments |= _beta(beta, v, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    arguments |= {"scale": scale, "normalize_qk": use_qk_l2norm_in_kernel, "catalog": catalog}
    states = initial_state, output_final_state, state_v_first or transpose_state_layout
    return _run(q, k, v, arguments, *states, cu_seqlens, by_token=cu_seqlens is None)


def _check_vectors(q: Tensor, k: Tensor, v: Tensor) -> None:
    check_shape("q", q, "batch", "length", "heads", "key_dim")
    check_shape("k", k, *q.shape)
    check_shape("v", v, *q.shape[:2], "value_heads", "value_dim")


def _decay(g: Tensor, is_raw: bool, A_log: Tensor | None, dt_bias: Tensor | None) -> dict[str, Any]:
    if not is_raw:
        return {"g": g}
    if A_log is None:
        raise ArgumentError("use_gate_in_kernel needs A_log as well")
    arguments = {"g": g}
    for name, parameter in ("A_log", A_log), ("dt_bias", dt_bias):
        if parameter is not None:
            check_shape(name, parameter, g.shape[2])
            arguments[name] = parameter.contiguous()
    return arguments


def _log_decay(g: Tensor, A_log: Tensor | None = None, dt_bias: Tensor | None = None) -> Tensor:
    if A_log is None:
        return g.float()
    return -A_log.float().exp() * softplus(g.float() + (0 if dt_bias is None else dt_bias))


def _beta(beta: Tensor, v: Tensor, sigmoid: bool, doubled: bool) -> dict[str, Any]:
    check_shape("beta", beta, *v.shape[:3])
    if doubled and not sigmoid:
        raise ArgumentError("allow_neg_eigval needs use_beta_sigmoid_in_kernel as well")
    if doubled:
        return {"beta": 2 * beta.float().sigmoid()}
    return {"beta": beta, "beta_sigmoid": sigmoid}


def _run(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    arguments: dict[str, Any],
    state: Tensor | None,
    wants_state: bool,
    v_first: bool,
    cu_seqlens: Tensor | None,
    *,
    by_token: bool,
) -> tuple[Tensor, Tensor | None]:
    """Heads are padded with zeros to a size that has variants, which changes no result."""
    batch, _, heads, value_dim = v.shape
    key_dim, sequences = k.shape[3], batch
    key_size, value_size = _head_size("k", key_dim), _head_size("v", value_dim)
    if arguments["scale"] is None:
        arguments["scale"] = key_dim**-0.5
    if arguments["g"].ndim == 4:
        arguments["g"] = _padded(arguments["g"], key_size)
    for name in "g", "beta", "A_log", "dt_bias":
        if name in arguments and arguments[name].dtype != q.dtype:
            arguments[name] = arguments[name].float()
    if cu_seqlens is not None:
        check_shape("cu_seqlens", cu_seqlens, "sequences + 1")
        if batch != 1:
            raise ArgumentError(f"cu_seqlens needs a batch of 1, not {batch}")
        arguments["cu_seq_lens"] = cu_seqlens.to(torch.int32).contiguous()
        sequences = cu_seqlens.shape[0] - 1
    if state is not None:
        sizes = (value_dim, key_dim) if v_first else (key_dim, value_dim)
        check_shape("initial_state", state, sequences, heads, *sizes)
        state = state if v_first else state.mT

    vectors = _padded(q, key_size), _padded(k, key_size), _padded(v, value_size)
    if by_token:  # the step works in place, and so on a copy
        final = _state_copy(state, v, value_size, key_size)
        out = gated_delta_step(final, *vectors, **arguments)
    else:
        initial = None if state is None else _padded(state, value_size, key_size)
        result = gated_delta_scan(
            *vectors, **arguments, initial_states=initial, return_final_states=wants_state
        )
        out, final = result if wants_state else (result, None)
    out = out[..., :value_dim].contiguous()
    if not wants_state:
        return out, None
    final = final[..., :value_dim, :key_dim]
    return out, (final if v_first else final.mT).contiguous()


def _head_size(name: str, size: int) -> int:
    for candidate in _HEAD_SIZES:
        if size <= candidate:
            return candidate
    raise ArgumentError(f"{name} has heads of {size}; the limit is {_HEAD_SIZES[-1]}")


def _padded(tensor: Tensor, *last_sizes: int) -> Any:
    """As the kernels can read it, with zeros up to these sizes in the last axes."""
    widths = []
    for axis in range(-1, -1 - len(last_sizes), -1):
        widths += [0, last_sizes[axis] - tensor.shape[axis]]
    return with_aligned_rows(pad(tensor, widths) if any(widths) else tensor)


def _state_copy(state: Tensor | None, v: Tensor, value_size: int, key_size: int) -> Tensor:
    """In fp32, and padded."""
    shape = v.shape[0], v.shape[2], value_size, key_size
    if state is not None and state.shape == shape:
        return v.new_empty(shape, dtype=torch.float32).copy_(state)
    copy = v.new_zeros(shape, dtype=torch.float32)
    if state is not None:
        copy[..., : state.shape[2], : state.shape[3]] = state
    return copy

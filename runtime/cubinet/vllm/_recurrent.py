"""vLLM's Mamba-2, delta-rule and convolution layers. Importing this puts ours in their place.

Each keeps vLLM's weights, projections and norms, and overrides the method that mixes tokens.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from vllm.compilation.breakable_cudagraph import eager_break_during_capture
from vllm.config import get_current_vllm_config
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.model_executor.layers.mamba.gdn.kimi_gdn_linear_attn import KimiGatedDeltaNetAttention
from vllm.model_executor.layers.mamba.gdn.qwen_gdn_linear_attn import QwenGatedDeltaNetAttention
from vllm.model_executor.layers.mamba.mamba_mixer2 import MambaMixer2
from vllm.model_executor.layers.mamba.mamba_utils import is_conv_state_dim_first
from vllm.model_executor.layers.mamba.short_conv import ShortConv

from .. import _ops
from .._errors import ArgumentError
from .._loader.catalog import Need
from . import RECURRENT_SWITCH
from ._startup import open_catalog
from ._states import Prompts, StateBackend, Steps

_ACTIVATIONS = {"silu": "silu", "swish": "silu", None: None}
_STATE_DTYPES = torch.float32, torch.bfloat16, torch.float16


def _refuse(what: str) -> ArgumentError:
    return ArgumentError(f"cubinet's recurrent layers cannot run {what}: unset {RECURRENT_SWITCH}")


class _OnCubinet(MambaBase):
    """What the layers share. It comes before vLLM's class among their bases."""

    def _set_up(self, convolution: Any, activation: str | None) -> None:
        config = get_current_vllm_config()
        dtype, cache = config.model_config.dtype, config.cache_config
        if cache.use_replayssm or cache.use_kda_recoverssm:
            raise _refuse("ReplaySSM or RecoverSSM")
        if config.mamba_config.enable_stochastic_rounding:
            raise _refuse("stochastic rounding of states")
        if activation not in _ACTIVATIONS:
            raise _refuse(f"a convolution with {activation}")
        conv_dtype, *others = self.get_state_dtype()
        if conv_dtype not in (dtype, torch.float32):
            raise _refuse(f"a {dtype} model with convolution states in {conv_dtype}")
        if odd := [each for each in others if each not in _STATE_DTYPES]:
            raise _refuse(f"states in {odd[0]}")
        self._dtype, self._width = dtype, convolution.weight.shape[-1]
        self._activation, self._catalog = _ACTIVATIONS[activation], open_catalog()

    def cubinet_needs(self, config: Any, page_size: int) -> Iterator[Need]:
        for family in "causal_conv", "causal_conv_step":
            yield family, {"width": self._width, "dtype": self._dtype}
        for family, axes in self._recurrence_needs():
            yield family, {**axes, "dtype": self._dtype}

    def _recurrence_needs(self) -> list[Need]:
        return []

    def get_attn_backend(self) -> type[StateBackend]:
        return StateBackend

    def get_cache_checkpoint_alignment(self) -> None:
        """A scan gives only its last state, so vLLM must end a chunk where it caches one."""

    def _parts(self, out: Tensor) -> Iterator[tuple[Prompts | Steps, Tensor]]:
        """Gives each part of the batch, and the array to fill with its share of `out`."""
        batches = get_forward_context().attn_metadata
        if not batches or (batch := batches.get(self.prefix)) is None:  # vLLM is measuring memory
            out.zero_()
            return
        for part in batch.parts:
            result = part.take(out)
            yield part, result
            part.put(out, result)

    def _convolve(
        self, part: Prompts | Steps, convolution: Any, x: Tensor, out: Tensor | None = None
    ) -> Tensor:
        pool = self.kv_cache[0][1:]  # [slots, channels, history], or its transpose
        return part.convolve(
            pool if is_conv_state_dim_first() else pool.transpose(1, 2),
            part.take(x),
            convolution.weight.view(-1, self._width),
            bias=convolution.bias,
            activation=self._activation,
            out=out,
            catalog=self._catalog,
        )

    def _run_delta_rule(
        self, qkv: Tensor, g: Tensor, beta: Tensor, out: Tensor, dt_bias: Tensor
    ) -> None:
        """`qkv` is [tokens, channels], and `out` [tokens, value_heads, value_dim]."""
        for part, result in self._parts(out):
            mixed, pool = self._convolve(part, self.conv1d, qkv), self.kv_cache[1][1:]
            _, heads, value_dim, key_dim = pool.shape
            keys = (mixed.shape[-1] - heads * value_dim) // 2
            q, k, v = mixed.split([keys, keys, heads * value_dim], -1)
            part.recur(
                (_ops.gated_delta_scan, _ops.gated_delta_step),
                pool,
                q=q.unflatten(-1, (-1, key_dim)),
                k=k.unflatten(-1, (-1, key_dim)),
                v=v.unflatten(-1, (-1, value_dim)),
                g=part.take(g),
                beta=part.take(beta),
                A_log=self.A_log,
                dt_bias=dt_bias,
                normalize_qk=True,
                beta_sigmoid=True,
                out=result,
                catalog=self._catalog,
            )


def _delta_needs(key_dim: int, value_dim: int, decay: str) -> list[Need]:
    axes = {"key_dim": key_dim, "value_dim": value_dim, "decay": decay}
    return [("gated_delta_scan", axes), ("gated_delta_step", axes)]


@MambaMixer2.register_oot
class CubinetMamba2(_OnCubinet, MambaMixer2):
    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self._set_up(self.conv1d, self.activation)

    def _recurrence_needs(self) -> list[Need]:
        axes = {"head_dim": self.head_dim, "state_size": self.ssm_state_size}
        return [("chunk_scan", axes), ("scan_step", axes)]

    def conv_ssm_forward(self, projected_states: Tensor, output: Tensor) -> None:
        """The projection ends in x, B, C and dt. The gate may come before them."""
        sizes = [self.tped_conv_size, self.tped_dt_size]
        inputs, dt = projected_states[:, -sum(sizes) :].split(sizes, -1)
        for part, result in self._parts(output):
            x, B, C = self.split_hidden_states_B_C_fn(self._convolve(part, self.conv1d, inputs))
            part.recur(
                (_ops.chunk_scan, _ops.scan_step),
                self.kv_cache[1][1:],
                x=x.unflatten(-1, (-1, self.head_dim)),
                dt=part.take(dt),
                A=self.A,
                B=B.unflatten(-1, (-1, self.ssm_state_size)),
                C=C.unflatten(-1, (-1, self.ssm_state_size)),
                D=self.D,
                dt_bias=self.dt_bias,
                dt_softplus=True,
                out=result.unflatten(-1, (-1, self.head_dim)),
                catalog=self._catalog,
            )


@QwenGatedDeltaNetAttention.register_oot
class CubinetQwenDelta(_OnCubinet, QwenGatedDeltaNetAttention):
    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        if self.beta_scale != 1:
            raise _refuse("linear_allow_neg_eigval")
        self._set_up(self.conv1d, self.activation)

    def _recurrence_needs(self) -> list[Need]:
        return _delta_needs(self.head_k_dim, self.head_v_dim, "head")

    def _forward_core(self, mixed_qkv: Tensor, b: Tensor, a: Tensor, core_attn_out: Tensor) -> None:
        self._run_delta_rule(mixed_qkv, a, b, core_attn_out, self.dt_bias)

    def _forward_core_fused_norm_packed(
        self, mixed_qkvz: Tensor, ba: Tensor, core_attn_out: Tensor
    ) -> None:
        """vLLM's way in under speculation, where its operator includes the norm."""
        gates = core_attn_out.shape[1:].numel()
        qkv, z = mixed_qkvz.split([mixed_qkvz.shape[1] - gates, gates], -1)
        b, a = self.split_ba(ba)
        self._forward_core(qkv, b, a, core_attn_out)
        self._rms_norm_gated_cuda(core_attn_out, z.view(core_attn_out.shape), core_attn_out)


@KimiGatedDeltaNetAttention.register_oot
class CubinetKimiDelta(_OnCubinet, KimiGatedDeltaNetAttention):
    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        if self.gate_lower_bound is not None:
            raise _refuse("gate_lower_bound")
        self._set_up(self.conv1d, "silu")

    def _recurrence_needs(self) -> list[Need]:
        return _delta_needs(self.head_dim, self.head_dim, "channel")

    @eager_break_during_capture
    def _forward(
        self, mixed_qkv: Tensor, g1: Tensor, g2: Tensor, beta: Tensor, core_attn_out: Tensor
    ) -> None:
        """`g2` gates the output. The decay `g1`, `beta` and the output are batches of one."""
        dt_bias = self.dt_bias.view(-1, self.head_dim)
        self._run_delta_rule(mixed_qkv, g1[0], beta[0], core_attn_out[0], dt_bias)
        core_attn_out.copy_(self.o_norm(core_attn_out, g2))


@ShortConv.register_oot
class CubinetShortConv(_OnCubinet, ShortConv):
    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self._set_up(self.conv, None)

    def forward_cuda(self, hidden_states: Tensor, output: Tensor) -> None:
        B, C, x = self.in_proj(hidden_states)[0].chunk(3, -1)
        x = B * x
        y = torch.empty_like(x)
        for part, result in self._parts(y):
            self._convolve(part, self.conv, x, result)
        output.copy_(self.out_proj(C * y)[0])

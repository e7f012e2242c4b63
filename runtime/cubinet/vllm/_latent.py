"""vLLM's layers of latent attention: steps in the absorbed form, and prompts on expanded heads.

vLLM's shared code projects, gathers a cached prefix piece by piece, and merges the pieces.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention.mla_attention import (
    MLACommonBackend,
    MLACommonDecodeMetadata,
    MLACommonImpl,
    MLACommonMetadataBuilder,
    QueryLenSupport,
)
from vllm.v1.attention.backend import AttentionCGSupport, max_decode_query_len
from vllm.v1.attention.backends.mla.prefill.base import MLAPrefillBackend
from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum

from .. import _ops
from .._errors import ArgumentError
from .._loader.catalog import Need
from . import NAME
from ._paged import PagedBackend
from ._startup import FP8_CACHES, check_layers, dtype_axes, open_catalog


@dataclass
class Steps(MLACommonDecodeMetadata):
    packing: dict[str, Any]  # the arguments for drafts; none where each sequence has one row


class LatentBuilder(MLACommonMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH  # vLLM plans prompts on the host
    query_len_support = QueryLenSupport.VARLEN

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        check_layers(vllm_config, layer_names, kv_cache_spec.block_size)

    @classmethod
    def get_varlen_cudagraph_max_query_len(cls, vllm_config: Any, kv_cache_spec: Any) -> int:
        return int(max_decode_query_len(vllm_config))

    def _build_decode(
        self,
        *,
        block_table_tensor: Tensor,
        seq_lens_device: Tensor,
        query_start_loc_device: Tensor,
        num_decode_tokens: int,
        max_query_len: int,
        **others: Any,
    ) -> Steps:
        packing = {}
        if max_query_len > 1 or num_decode_tokens != seq_lens_device.shape[0]:
            packing = {"cu_q_lens": query_start_loc_device, "max_q_len": max_query_len}
        return Steps(block_table_tensor, seq_lens_device, None, packing)


class LatentAttention(MLACommonImpl):
    supports_pcp = False

    def __init__(self, *, sinks: Tensor | None = None, **layer: Any) -> None:
        extras = {
            name: layer[name] for name in ("alibi_slopes", "sliding_window", "logits_soft_cap")
        }
        if given := [n for n, value in (extras | {"sinks": sinks}).items() if value is not None]:
            raise ArgumentError(f"cubinet does not compute latent attention with {given[0]}")
        super().__init__(**layer)
        self.supports_quant_query_input = False  # queries keep 16 bits beside an FP8 cache
        self._dtype = torch.get_default_dtype()
        self._catalog = open_catalog()
        self._widths = self.kv_lora_rank, self.qk_rope_head_dim
        self._is_fp8 = self.kv_cache_dtype in FP8_CACHES

        # Prompts have a flag of their own, which the layer reads next. Ours is its default.
        config = get_current_vllm_config().attention_config
        config.mla_prefill_backend = config.mla_prefill_backend or MLAPrefillBackendEnum[NAME]
        self._takes_prompts = config.mla_prefill_backend.name == NAME

    def cubinet_needs(self, config: Any, page_size: int) -> Iterator[Need]:
        dtypes = dtype_axes(self._dtype, self.kv_cache_dtype)
        yield "append_kv", dtypes
        latent_dim, rope_dim = self._widths
        yield "latent_attention", {"latent_dim": latent_dim, "rope_dim": rope_dim, **dtypes}
        if self._takes_prompts:
            value_dim = "same" if self.v_head_dim == self.qk_head_dim else self.v_head_dim
            heads = {"head_dim": self.qk_head_dim, "value_dim": value_dim}
            yield "prefill_attention", {**heads, **dtype_axes(self._dtype, "auto")}

    def do_kv_cache_update(
        self,
        kv_c_normed: Tensor,
        k_pe: Tensor,
        kv_cache: Tensor,
        slot_mapping: Tensor,
        kv_cache_dtype: str,
        k_scale: Tensor,
        skip_scale: bool = False,
    ) -> None:
        if not kv_cache.numel():
            return
        slots = slot_mapping.flatten()[: kv_c_normed.shape[0]]  # either may have padding
        new = kv_c_normed[: slots.shape[0]], k_pe[: slots.shape[0]].flatten(1)
        scale = k_scale if self._is_fp8 else None
        caches = self._caches(kv_cache)
        _ops.append_kv(*caches, *new, slots, k_scale=scale, v_scale=scale, catalog=self._catalog)

    def forward_mqa(
        self,
        q: Tensor | tuple[Tensor, Tensor],
        kv_c_and_k_pe_cache: Tensor,
        attn_metadata: Any,
        layer: Any,
    ) -> tuple[Tensor, None]:
        """`q` is [tokens, heads, latent_dim + rope_dim], whole or in its two parts."""
        steps = attn_metadata.decode
        q_latent, q_rope = q if isinstance(q, tuple) else q.split(self._widths, -1)
        out = _ops.latent_attention(
            q_latent,
            q_rope,
            *self._caches(kv_c_and_k_pe_cache),
            steps.seq_lens,
            page_table=steps.block_table,
            scale=self.scale,
            kv_scale=layer._k_scale if self._is_fp8 else None,
            catalog=self._catalog,
            **steps.packing,
        )
        return out, None

    def _caches(self, kv_cache: Tensor) -> tuple[Tensor, Tensor]:
        """The latents and the rope parts of [pages, page_size, latent_dim + rope_dim]."""
        if self._is_fp8:
            kv_cache = kv_cache.view(torch.float8_e4m3fn)
        latents, ropes = kv_cache.split(self._widths, -1)
        return latents, ropes


class LatentPrefill(MLAPrefillBackend):
    """Attention on packed [tokens, heads, dim], which vLLM has expanded from the latents."""

    def __init__(self, **sizes: Any) -> None:
        super().__init__(**sizes)
        self._options = {"scale": self.scale, "catalog": open_catalog()}

    @staticmethod
    def get_name() -> str:
        return NAME

    def supports_out(self) -> bool:
        return True

    def run_prefill_new_tokens(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        return_softmax_lse: bool,
        out: Tensor | None = None,
        output_scale: Tensor | None = None,
    ) -> Any:
        offsets = self._prefill_metadata.query_start_loc
        return self._attend(q, k, v, return_softmax_lse, cu_q_lens=offsets, out=out)

    def run_prefill_context_chunk(
        self, chunk: Any, q: Tensor, k: Tensor, v: Tensor, out: Tensor | None = None
    ) -> Any:
        offsets = {"cu_q_lens": chunk.query_start_loc, "cu_kv_lens": chunk.cu_seq_lens}
        return self._attend(q, k, v, True, causal=False, out=out, **offsets)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, with_lse: bool, **options: Any) -> Any:
        if not with_lse:
            return _ops.prefill_attention(q, k, v, **self._options, **options)
        lse = q.new_empty(q.shape[1], q.shape[0], dtype=torch.float32)  # vLLM's has heads first
        out, _ = _ops.prefill_attention(q, k, v, lse_out=lse.T, **self._options, **options)
        return out, lse


class LatentBackend(PagedBackend, MLACommonBackend):
    @staticmethod
    def get_impl_cls() -> type[LatentAttention]:
        return LatentAttention

    @staticmethod
    def get_builder_cls() -> type[LatentBuilder]:
        return LatentBuilder

    @classmethod
    def get_supported_head_sizes(cls) -> list[int]:
        return [256 + 64, 512 + 64]  # latent and rope: those that both vLLM and cubinet have

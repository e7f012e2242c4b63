"""vLLM's `Attention` layers: one `append_kv` and one call of attention in each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from vllm import envs
from vllm.v1.attention.backend import (
    AttentionCGSupport,
    AttentionImpl,
    AttentionMetadataBuilder,
    AttentionType,
    max_decode_query_len,
)

from .. import _ops
from .._errors import ArgumentError
from .._loader.catalog import Need
from ._paged import PagedBackend
from ._startup import FP8_CACHES, check_layers, dtype_axes, open_catalog

_WITHOUT_CACHE = AttentionType.ENCODER, AttentionType.ENCODER_ONLY


@dataclass
class Batch:
    """A step's sequences. The tensors are vLLM's, and it refills them before a graph's replay."""

    kind: Literal["decode", "draft", "prefill"]
    num_actual_tokens: int  # rows of the queries that belong to the batch, by vLLM's name
    max_query_len: int
    causal: bool
    query_start_loc: Tensor  # [sequences + 1]
    seq_lens: Tensor  # [sequences], 0 for padding
    block_table: Tensor  # [sequences, max_pages]


class BatchBuilder(AttentionMetadataBuilder):
    """Nothing is planned or copied: the kernels divide their work on the device."""

    _cudagraph_support = AttentionCGSupport.ALWAYS
    supports_draft_decode_metadata_update = True

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        self._most_drafts = max_decode_query_len(vllm_config)
        self._is_invariant = envs.VLLM_BATCH_INVARIANT
        check_layers(vllm_config, layer_names, kv_cache_spec.block_size)

    def build(
        self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False
    ) -> Batch:
        common = common_attn_metadata
        if not isinstance(common.causal, bool):
            raise ArgumentError("cubinet cannot mix causal and bidirectional sequences in a batch")
        kind = self._kind(common)
        return Batch(
            kind,
            common.num_reqs if kind == "decode" else common.num_actual_tokens,
            common.max_query_len,
            common.causal,
            common.query_start_loc[: common.num_reqs + 1],
            common.seq_lens[: common.num_reqs],
            common.block_table_tensor[: common.num_reqs],
        )

    def update_draft_decode_metadata(self, metadata: Batch) -> None:
        """A drafter's next step changes only the contents of the tensors."""

    def _kind(self, common: Any) -> Literal["decode", "draft", "prefill"]:
        """At a capture, `max_query_len` bounds every batch that the graph will replay."""
        if self._is_invariant:  # only this kernel's bits do not depend on how a prompt was cut
            return "prefill"
        # Row i is then sequence i's. One query sees the same tokens, causal or not.
        if common.max_query_len == 1 and common.num_actual_tokens >= common.num_reqs:
            return "decode"
        if common.causal and 1 < common.max_query_len <= self._most_drafts:
            return "draft"
        return "prefill"


class CubinetAttention(AttentionImpl):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int | None = None,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        sinks: Tensor | None = None,
        **others: Any,
    ) -> None:
        if alibi_slopes is not None:
            raise ArgumentError("cubinet does not compute ALiBi")
        if others:
            raise ArgumentError(f"cubinet does not compute attention with {', '.join(others)}")
        self.num_heads, self.num_kv_heads = num_heads, num_kv_heads or num_heads
        self.head_size, self.scale = head_size, float(scale)
        self.kv_cache_dtype, self.attn_type = kv_cache_dtype, attn_type
        self.kv_sharing_target_layer_name = kv_sharing_target_layer_name
        self._dtype = torch.get_default_dtype()  # the model's, while vLLM builds it
        self._catalog = open_catalog()
        self._is_fp8 = kv_cache_dtype in FP8_CACHES
        self._sink_weights = sinks
        self._options: dict[str, Any] = {
            "scale": self.scale,
            "window": sliding_window,
            "softcap": logits_soft_cap or None,
            "sinks": None if sinks is None else sinks.detach().float(),
            "batch_invariant": bool(envs.VLLM_BATCH_INVARIANT),
            "catalog": self._catalog,
        }

    def cubinet_needs(self, config: Any, page_size: int) -> Iterator[Need]:
        has_cache = self.attn_type not in _WITHOUT_CACHE
        dtypes = dtype_axes(self._dtype, self.kv_cache_dtype if has_cache else "auto")
        heads = {"head_dim": self.head_size, **dtypes}
        yield "prefill_attention", {**heads, "value_dim": "same"}
        if has_cache:
            yield "append_kv", dtypes
        if has_cache and not self._options["batch_invariant"]:
            for mode in ("decode", "draft") if max_decode_query_len(config) > 1 else ("decode",):
                yield "decode_attention", {**heads, "page_size": page_size, "mode": mode}

    def process_weights_after_loading(self, act_dtype: torch.dtype) -> None:
        """The kernels take sinks in fp32. The copy stays in place, since graphs may hold it."""
        if self._sink_weights is not None:
            weights = self._sink_weights.detach()
            self._options["sinks"] = self._options["sinks"].to(weights.device).copy_(weights)

    def do_kv_cache_update(
        self, layer: Any, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        if self.attn_type in _WITHOUT_CACHE or not kv_cache.numel():
            return
        if (tokens := slot_mapping.shape[0]) != key.shape[0]:  # either may have padding
            key, value, slot_mapping = key[:tokens], value[:tokens], slot_mapping[: key.shape[0]]
        caches, scales = self._caches(layer, kv_cache)
        _ops.append_kv(*caches, key, value, slot_mapping, **scales, catalog=self._catalog)

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Batch | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        """`query` and `output` are [tokens, heads, dim]. vLLM passes no scales unless asked to."""
        if (batch := attn_metadata) is None:  # vLLM is measuring its memory
            return output.zero_()
        tokens, out = batch.num_actual_tokens, output
        if tokens != query.shape[0]:
            query, out = query[:tokens], output[:tokens]
        offsets = batch.query_start_loc

        if self.attn_type in _WITHOUT_CACHE:
            key, value = key[:tokens], value[:tokens]
            _ops.prefill_attention(
                query, key, value, causal=False, cu_q_lens=offsets, out=out, **self._options
            )
            return output
        caches, scales = self._caches(layer, kv_cache)
        arrays = query, *caches, batch.seq_lens
        options = {"page_table": batch.block_table, "out": out, **scales, **self._options}
        if batch.kind == "decode":
            _ops.decode_attention(*arrays, **options)
        elif batch.kind == "draft":
            _ops.decode_attention(
                *arrays, cu_q_lens=offsets, max_q_len=batch.max_query_len, **options
            )
        else:
            _ops.prefill_attention(*arrays, cu_q_lens=offsets, causal=batch.causal, **options)
        return output

    def _caches(self, layer: Any, kv_cache: Tensor) -> tuple[tuple[Tensor, Tensor], dict[str, Any]]:
        """K and V lie side by side in [pages, kv_heads, page_size, 2 × dim], with any strides."""
        scales = {}
        if self._is_fp8:  # the scales stay on the device, so graphs see reloaded weights
            kv_cache = kv_cache.view(torch.float8_e4m3fn)
            scales = {"k_scale": layer._k_scale, "v_scale": layer._v_scale}
        return kv_cache.transpose(1, 2).chunk(2, -1), scales


class CubinetBackend(PagedBackend):
    forward_includes_kv_cache_update = False

    @staticmethod
    def get_impl_cls() -> type[CubinetAttention]:
        return CubinetAttention

    @staticmethod
    def get_builder_cls() -> type[BatchBuilder]:
        return BatchBuilder

    @classmethod
    def get_supported_head_sizes(cls) -> list[int]:
        return [*range(16, 257, 16)]  # those of prefill_attention

    @classmethod
    def supports_attn_type(cls, attn_type: str) -> bool:
        return attn_type in (AttentionType.DECODER, AttentionType.ENCODER_DECODER, *_WITHOUT_CACHE)

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True

    @classmethod
    def supports_non_causal(cls) -> bool:
        return True

    @classmethod
    def supports_per_head_quant_scales(cls) -> bool:
        return True

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True

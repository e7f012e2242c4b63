"""What the backends of attention and of latent attention both tell vLLM."""

from typing import Any, ClassVar

import torch
from vllm.v1.attention.backend import AttentionBackend, MultipleOf

from . import NAME
from ._startup import FP8_CACHES


class PagedBackend(AttentionBackend):
    # As --kv-cache-dtype spells them.
    supported_kv_cache_dtypes: ClassVar[list[str]] = ["auto", "bfloat16", "float16", *FP8_CACHES]

    @staticmethod
    def get_name() -> str:
        return NAME

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[Any]:
        return [MultipleOf(16)]  # any would do, but vLLM rounds a hybrid's pages by this

    @classmethod
    def supports_compute_capability(cls, capability: Any) -> bool:
        return bool(capability.major >= 8)

    @classmethod
    def supports_combination(
        cls, head_size: int, dtype: torch.dtype, kv_cache_dtype: str | None, *others: Any
    ) -> str | None:
        if kv_cache_dtype in (None, "auto", str(dtype).removeprefix("torch."), *FP8_CACHES):
            return None
        if kv_cache_dtype == "fp8_ds_mla":
            return "cubinet does not read fp8_ds_mla, whose rows of 656 bytes hold their own scales"
        return f"cubinet reads a cache of the model's type or fp8_e4m3, not {kv_cache_dtype}"

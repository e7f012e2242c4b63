"""Other libraries' calls, with their signatures and meanings, on cubinet's kernels.

They take PyTorch tensors, and `catalog=` besides. docs/adapters.md lists the differences.
"""

from ._causal_conv1d import causal_conv1d_fn, causal_conv1d_update
from ._fla import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
from ._flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from ._flash_mla import FlashMLASchedMeta, flash_mla_with_kvcache, get_mla_metadata
from ._flashinfer import trtllm_batch_decode_with_kv_cache
from ._mamba_ssm import mamba_chunk_scan_combined, selective_state_update

__all__ = [
    "FlashMLASchedMeta",
    "causal_conv1d_fn",
    "causal_conv1d_update",
    "chunk_gated_delta_rule",
    "flash_attn_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "flash_mla_with_kvcache",
    "fused_recurrent_gated_delta_rule",
    "get_mla_metadata",
    "mamba_chunk_scan_combined",
    "selective_state_update",
    "trtllm_batch_decode_with_kv_cache",
]

"""The operations, a folder each. `cubinet`, `cubinet.torch` and `cubinet.jax` export this list."""

from .append_kv import append_kv
from .causal_conv import causal_conv
from .causal_conv_step import causal_conv_step
from .chunk_scan import chunk_scan
from .decode_attention import decode_attention
from .gated_delta_scan import gated_delta_scan
from .gated_delta_step import gated_delta_step
from .latent_attention import latent_attention
from .merge_attention import merge_attention
from .prefill_attention import prefill_attention
from .scan_step import scan_step

__all__ = [
    "append_kv",
    "causal_conv",
    "causal_conv_step",
    "chunk_scan",
    "decode_attention",
    "gated_delta_scan",
    "gated_delta_step",
    "latent_attention",
    "merge_attention",
    "prefill_attention",
    "scan_step",
]

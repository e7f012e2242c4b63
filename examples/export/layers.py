"""A call of every operation, in the variants of the default matrix:

cubinet export artifacts examples/export/layers.py -o layers
"""

from typing import Any

import cubinet
from cubinet_build.export import Array, Library, Size

library = Library("layers", gpu="h100", sm_count=132)

batch = Size("batch", 256)
tokens = Size("tokens", 32_768)  # of all the prompts, end to end
pages = Size("pages", 1 << 20, least=1)
width = Size("width", 8192, least=1)  # of the page table
slots = Size("slots", 4096, least=1)  # of a pool of states

offsets, per_sequence = Array("int32", batch + 1), Array("int32", batch)
page_table = Array("int32", batch, width)

# Attention, as in Llama 3 8B.
cache = Array("bf16", pages, 16, 8, 128)
new = Array("bf16", tokens, 8, 128)
out, lse = Array("bf16", tokens, 32, 128), Array("fp32", tokens, 32)
paged = {"seq_lens": per_sequence, "page_table": page_table}
library.add(
    "append",
    cubinet.append_kv,
    k_cache=cache,
    v_cache=cache,
    new_k=new,
    new_v=new,
    slots=Array("int64", tokens),
)
library.add(
    "prefill", cubinet.prefill_attention, q=out, k=cache, v=cache, cu_q_lens=offsets, **paged
)
library.add(
    "decode",
    cubinet.decode_attention,
    q=Array("bf16", batch, 32, 128),
    k_cache=cache,
    v_cache=cache,
    **paged,
)
library.add("merge", cubinet.merge_attention, out_a=out, lse_a=lse, out_b=out, lse_b=lse)

# Latent attention, as in DeepSeek-V3.
library.add(
    "latent",
    cubinet.latent_attention,
    q_latent=Array("bf16", batch, 128, 512),
    q_rope=Array("bf16", batch, 128, 64),
    latent_cache=Array("bf16", pages, 64, 512),
    rope_cache=Array("bf16", pages, 64, 64),
    scale=192**-0.5,
    **paged,
)


def mamba(rows: Size) -> dict[str, Any]:
    return {
        "x": Array("bf16", rows, 64, 80),
        "dt": Array("bf16", rows, 64),
        "A": Array("fp32", 64),
        "B": Array("bf16", rows, 1, 128),
        "C": Array("bf16", rows, 1, 128),
        "dt_softplus": True,
        "states": Array("fp32", slots, 64, 80, 128),
    }


def delta(rows: Size) -> dict[str, Any]:
    return {
        "q": Array("bf16", rows, 8, 128),
        "k": Array("bf16", rows, 8, 128),
        "v": Array("bf16", rows, 16, 128),
        "g": Array("fp32", rows, 16),
        "beta": Array("bf16", rows, 16),
        "normalize_qk": True,
        "states": Array("fp32", slots, 16, 128, 128),
    }


def conv(rows: Size) -> dict[str, Any]:
    return {
        "x": Array("bf16", rows, 4096),
        "weight": Array("bf16", 4096, 4),
        "activation": "silu",
        "states": Array("bf16", slots, 4096, 3),
    }


# The recurrent layers have a scan for packed prompts and a step, over one pool of states.
packed = {"state_slots": per_sequence, "cu_seq_lens": offsets}
library.add("mamba_scan", cubinet.chunk_scan, **mamba(tokens), **packed)
library.add("mamba_step", cubinet.scan_step, **mamba(batch), state_slots=per_sequence)
library.add("delta_scan", cubinet.gated_delta_scan, **delta(tokens), **packed)
library.add("delta_step", cubinet.gated_delta_step, **delta(batch), state_slots=per_sequence)
library.add("conv_scan", cubinet.causal_conv, **conv(tokens), **packed)
library.add("conv_step", cubinet.causal_conv_step, **conv(batch), state_slots=per_sequence)

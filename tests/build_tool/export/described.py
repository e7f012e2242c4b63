"""Calls that take the planners' other ways than examples/export/layers.py does."""

from pathlib import Path

import cubinet
from cubinet_build.export import Array, Library, Real, Size, ceil_div
from tests.support.catalogs import read_variants

LAYER_VARIANTS = read_variants(Path(__file__).with_name("variants.toml"))
_DECODE = {"head_dim": 128, "page_size": 16, "dtype": "fp16", "mode": ["decode", "draft", "beam"]}
VARIANTS = LAYER_VARIANTS | {"decode_attention": [*LAYER_VARIANTS["decode_attention"], _DECODE]}

batch, length, tokens = Size("batch", 48), Size("length", 9000), Size("tokens", 70_000)
pages, width, slots = Size("pages", 100_000), Size("width", 512), Size("slots", 300)
drafts = Size("drafts", 70)
lengths, offsets, table = (
    Array("int32", batch),
    Array("int32", batch + 1),
    Array("int32", batch, width),
)


def _attention(library):
    cache = Array("fp16", pages, 16, 2, 128)
    paged = {"k_cache": cache, "v_cache": cache, "seq_lens": lengths, "page_table": table}
    # Slices of one projection's result.
    q, new = (Array("fp16", batch, heads, 128, strides=(1536, 128, 1)) for heads in (8, 2))
    rope = Array("fp32", length, 64)
    library.add(
        "decode_and_append",
        cubinet.decode_attention,
        q=q,
        **paged,
        new_k=new,
        new_v=new,
        rope_cos=rope,
        rope_sin=rope,
        positions=lengths,
        window=Size("window", 2**31, least=1),
        scale=Real("scale", least=-1, most=1),
        k_scale=Real("k_scale", least=1e-3, most=1e3),
        return_lse=True,
    )
    mask = Array("int32", batch, drafts, ceil_div(drafts, 32))
    q = Array("fp16", batch, drafts, 8, 128)
    library.add("drafts", cubinet.decode_attention, q=q, **paged)
    library.add(
        "trees", cubinet.decode_attention, q=q, **paged, draft_mask=mask, batch_invariant=True
    )
    library.add(
        "ragged",
        cubinet.decode_attention,
        q=Array("fp16", tokens, 8, 128),
        **paged,
        cu_q_lens=offsets,
        max_q_len=drafts,
    )
    library.add(
        "beams",
        cubinet.decode_attention,
        q=Array("fp16", 3 * batch, 8, 128),
        **paged
        | {"seq_lens": Array("int32", 3 * batch), "page_table": Array("int32", 3 * batch, width)},
        cache_indirection=Array("int32", batch, 3, length),
    )

    def heads_first(rows, heads):
        strides = heads * rows * 128, 128, rows * 128, 1
        return Array("bf16", batch, rows, heads, 128, strides=strides)

    q, kv = heads_first(length, 16), heads_first(tokens, 4)
    library.add("padded", cubinet.prefill_attention, q=q, k=kv, v=kv, out=q, causal=False)
    out, lse = Array("bf16", batch, length, 5, 72), Array("fp32", batch, length, 5)
    halves = {"out_a": out, "lse_a": lse, "out_b": out, "lse_b": lse}
    library.add("merge", cubinet.merge_attention, **halves, return_lse=True)

    def latent(*rows):
        return {
            "q_latent": Array("bf16", *rows, 16, 512),
            "q_rope": Array("bf16", *rows, 16, 64),
            "latent_cache": Array("bf16", pages, 64, 512, strides=(64 * 576, 576, 1)),
            "rope_cache": Array("bf16", pages, 64, 64, strides=(64 * 576, 576, 1)),
            "scale": 0.07,
        }

    paged = {"seq_lens": lengths, "page_table": table}
    library.add("latent_drafts", cubinet.latent_attention, **latent(batch, drafts), **paged)
    library.add(
        "latent_packed", cubinet.latent_attention, **latent(tokens), **paged, cu_q_lens=offsets
    )
    chosen = Array("int32", batch, width)
    library.add("sparse", cubinet.latent_attention, **latent(batch), token_indices=chosen)


def _recurrent(library):
    def mamba(*rows):
        group = Array("bf16", *rows, 2, 128)
        x, dt = Array("bf16", *rows, 24, 80), Array("fp32", *rows, 24)
        return {"x": x, "dt": dt, "A": Array("fp32", 24), "B": group, "C": group}

    def delta(*rows):
        head, gate = Array("bf16", *rows, 4, 128), Array("fp32", *rows, 4)
        return {"q": head, "k": head, "v": head, "g": gate, "beta": gate}

    scan, pool = cubinet.chunk_scan, Array("bf16", slots, 24, 80, 128)
    library.add("mamba", scan, **mamba(batch, length), return_final_states=True, dt_limit=(0.1, 9))
    library.add("mamba_pool", scan, **mamba(batch, length), states=pool, batch_invariant=True)
    library.add("mamba_packed", scan, **mamba(1, tokens), cu_seq_lens=offsets)
    library.add("mamba_invariant", scan, **mamba(tokens), cu_seq_lens=offsets, batch_invariant=True)
    few, many = Size("few", 3, least=1), Size("many", 200_000)
    columns = Array("int32", batch, 3)
    library.add(
        "mamba_drafts", cubinet.scan_step, states=pool, **mamba(batch, few), state_slots=columns
    )
    library.add("delta", cubinet.gated_delta_scan, **delta(batch, length), return_final_states=True)
    pool = Array("fp16", many, 4, 128, 128)
    library.add("delta_step", cubinet.gated_delta_step, states=pool, **delta(many))

    weight = Array("fp32", 200, 4)
    x = Array("bf16", batch, length, 200, strides=(200 * length, 1, length))
    library.add("conv", cubinet.causal_conv, x=x, weight=weight, out=x, return_final_states=True)
    pool = Array("fp32", slots, 200, 5, strides=(1000, 1, 200))
    x = Array("bf16", batch, few, 200)
    library.add("conv_step", cubinet.causal_conv_step, states=pool, x=x, weight=weight)


others = Library("others", gpu="h100", sm_count=132)
_attention(others)
_recurrent(others)

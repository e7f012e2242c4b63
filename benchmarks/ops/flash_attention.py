"""FlashAttention-3 as vLLM 0.36 ships and calls it, for prompts, decode and latents.

Its scheduler metadata is made here, once, and is not timed. Nor is the rounding of Q to e4m3, which
it needs with an e4m3 cache. It chooses the number of splits itself.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .arena import Bind, Tensors, Unsupported, peer_module


def prefill(workload: Any, example: Tensors) -> Bind:
    return _bind(example, int(workload.q_lens.max()), int(workload.seq_lens.max()))


def decode(workload: Any, example: Tensors) -> Bind:
    if workload.beams > 1 or workload.tree:
        raise Unsupported("it takes no cache indirection and no tree")

    def renamed(tensors: Tensors) -> Tensors:
        return {**tensors, "k": tensors["k_cache"], "v": tensors["v_cache"]}

    return _bind_step(workload, example, renamed)


def latent(workload: Any, example: Tensors) -> Bind:
    """The rope parts are its queries and keys, and it adds q_v·v to each logit."""
    if workload.top_k or workload.cache_dtype != "same":
        raise Unsupported("it takes no indices, and no 8-bit latents")

    def renamed(tensors: Tensors) -> Tensors:
        k, v = (tensors[name][:, :, None] for name in ("rope_cache", "latent_cache"))
        queries = {"q": tensors["q_rope"], "q_v": tensors["q_latent"]}
        return {**tensors, **queries, "k": k, "v": v, "window": None}

    return _bind_step(workload, example, renamed)


def _bind_step(workload: Any, example: Tensors, renamed: Callable[[Tensors], Tensors]) -> Bind:
    """For queries that are [batch, q_len, heads, dim], which it takes packed."""
    device, batch = example["out"].device, len(workload.seq_lens)
    offsets = workload.q_len * torch.arange(batch + 1, dtype=torch.int32, device=device)

    def as_prefill(tensors: Tensors) -> Tensors:
        given = renamed(tensors)
        packed = {name: given[name].flatten(0, 1) for name in ("q", "q_v", "out") if name in given}
        return {**given, **packed, "cu_q_lens": offsets, "causal": True, "softcap": None}

    bind = _bind(as_prefill(example), workload.q_len, int(workload.seq_lens.max()))
    return lambda tensors: bind(as_prefill(tensors))


def _bind(example: Tensors, most_queries: int, most_tokens: int) -> Bind:
    """The tensors have the names that `prefill_attention` gives them."""
    module = peer_module("vllm.vllm_flash_attn")
    if not module.is_fa_version_supported(3):
        raise Unsupported(module.fa_version_unsupported_reason(3))
    q, k, v, window = example["q"], example["k"], example["v"], example["window"]
    is_paged = "page_table" in example
    lengths = example["seq_lens"] if is_paged else example["cu_kv_lens"].diff()
    common = {
        "max_seqlen_q": most_queries,
        "max_seqlen_k": most_tokens,
        "cu_seqlens_q": example["cu_q_lens"],
        "causal": example["causal"],
        "window_size": (-1, -1) if window is None else (window - 1, 0),
    }
    metadata = module.get_scheduler_metadata(
        batch_size=len(lengths),
        num_heads_q=q.shape[-2],
        num_heads_kv=k.shape[-2],
        headdim=k.shape[-1],
        headdim_v=v.shape[-1],
        cache_seqlens=lengths,
        qkv_dtype=k.dtype,
        page_size=k.shape[1] if is_paged else None,
        has_softcap=example["softcap"] is not None,
        **common,
    )
    attend = partial(
        module.flash_attn_varlen_func,
        cu_seqlens_k=example.get("cu_kv_lens"),
        seqused_k=example.get("seq_lens"),
        block_table=example.get("page_table"),
        softmax_scale=example.get("scale"),
        softcap=example["softcap"] or 0.0,
        s_aux=example["sinks"].bfloat16() if "sinks" in example else None,
        scheduler_metadata=metadata,
        fa_version=3,
        **common,
    )

    def bind(tensors: Tensors) -> Callable[[], object]:
        rounded = tensors["q"].to(k.dtype)
        arrays = {"q_v": tensors.get("q_v"), "out": tensors["out"]}
        return partial(attend, rounded, tensors["k"], tensors["v"], **arrays)

    return bind

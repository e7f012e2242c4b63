"""FlashMLA as vLLM 0.36 ships and calls it.

Its first dense call makes the scheduler metadata, which the later ones reuse. That call is made
here, and is not timed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .arena import Bind, Tensors, Unsupported, peer_module

_PAGE_SIZE = 64


def latent(workload: Any, example: Tensors) -> Bind:
    if workload.cache_dtype != "same":
        raise Unsupported("its 8-bit caches have formats of their own")
    if not workload.top_k and workload.page_size != _PAGE_SIZE:
        raise Unsupported(f"it takes only pages of {_PAGE_SIZE}")
    module = peer_module("vllm.third_party.flashmla.flash_mla_interface")
    return partial(_sparse, module) if workload.top_k else _dense(module, example)


def _dense(module: Any, example: Tensors) -> Bind:
    attend = partial(
        module.flash_mla_with_kvcache,
        block_table=example["page_table"],
        cache_seqlens=example["seq_lens"],
        head_dim_v=example["out"].shape[-1],
        tile_scheduler_metadata=module.get_mla_metadata()[0],
        softmax_scale=example["scale"],
        causal=True,
    )

    def rows(out: torch.Tensor) -> torch.Tensor:
        """It wants the queries and heads of its one KV head on one axis."""
        return out.flatten(1, 2)[:, None]

    def bind(tensors: Tensors) -> Callable[[], object]:
        return partial(attend, *_queries_and_pool(tensors), out=rows(tensors["out"]))

    attend(*_queries_and_pool(example), out=rows(torch.empty_like(example["out"])))
    return bind


def _sparse(module: Any, tensors: Tensors) -> Callable[[], object]:
    """Its sparse decode needs an 8-bit cache, so a 16-bit one goes to its sparse prefill."""
    q, pool, out = (x.flatten(0, 1) for x in (*_queries_and_pool(tensors), tensors["out"]))
    indices = tensors["token_indices"][:, None]
    return partial(module.flash_mla_sparse_fwd, q, pool, indices, tensors["scale"], out=out)


def _queries_and_pool(tensors: Tensors) -> tuple[torch.Tensor, torch.Tensor]:
    """The whole arrays, whose first columns the latents are. The pool has one KV head."""
    q, pool = (
        part.as_strided((*part.shape[:-1], part.stride(-2)), part.stride())
        for part in (tensors["q_latent"], tensors["latent_cache"])
    )
    return q, pool[:, :, None]

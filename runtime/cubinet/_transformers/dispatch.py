"""The function that each attention layer calls. It chooses between our kernels and PyTorch."""

import warnings
from typing import Any

import torch
from torch import Tensor

from .._errors import ArgumentError, KernelNotFound, needs_gradient
from . import decode, expansion, fallback, latent, prefill, settings


def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """`s_aux` holds the sinks. A window needs no care here, because it is part of the mask."""
    obstacle = common_obstacle(module, dropout, options)
    if obstacle is None and not torch.compiler.is_compiling():
        out = decode.attend_again(
            module, query, key, value, attention_mask, scaling, softcap, s_aux
        )
        if out is not None:
            return out, None

    is_decode = query.shape[2] == 1
    if expansion.is_deferred(module):
        if is_decode and obstacle is None:
            obstacle = latent.obstacle(query, key, value, attention_mask)
            weights = dict(module.kv_b_proj.named_parameters()) if torch.is_grad_enabled() else {}
            if _learnt(query=query, latents=key, rope=value, **weights):
                obstacle = "it needs gradients"
            if obstacle is None:
                try:
                    return latent.attend(module, query, key, value, attention_mask, scaling), None
                except KernelNotFound as miss:
                    if settings.route_of(module):
                        raise
                    obstacle = str(miss)
        if is_decode:
            _refuse_if_enabled(module, "decode step", obstacle)
        key, value = expansion.expand(module, key, value)

    learnt = _learnt(query=query, key=key, value=value, sinks=s_aux)
    common = query, key, value, attention_mask, scaling, softcap, s_aux
    if is_decode:
        obstacle = obstacle or decode.obstacle(key, value, attention_mask)
        if obstacle is None:
            if learnt:
                raise needs_gradient(f"a decode step's {learnt[0]}")
            return decode.attend(module, *common), None
    elif not torch.compiler.is_compiling():  # a compiled graph cannot tell that a mask is unchanged
        is_causal = fallback.is_causal(module, options)
        obstacle = obstacle or ("it needs gradients" if learnt else None)
        obstacle = obstacle or prefill.obstacle(query, key, value, attention_mask, is_causal)
        if obstacle is None:
            try:
                return prefill.attend(module, *common, is_causal), None
            except KernelNotFound as miss:  # as for a vision tower, whose heads differ
                if settings.route_of(module):
                    raise
                obstacle = str(miss)

    work = "decode step" if is_decode else "prompt"
    _refuse_if_enabled(module, work, obstacle or "it is compiled")
    if not torch.compiler.is_compiling():
        layer = type(module).__name__
        warnings.warn(f"cubinet leaves {layer}'s {work} to PyTorch: {obstacle}", stacklevel=1)
    return fallback.attend(module, *common, dropout, options), None


def _refuse_if_enabled(module: Any, work: str, obstacle: str | None) -> None:
    if settings.route_of(module):
        raise ArgumentError(f"cubinet cannot run {type(module).__name__}'s {work}: {obstacle}")


def _learnt(**arrays: Tensor | None) -> list[str]:
    """Those that need a gradient. Asked here, because compiled code has autograd off."""
    if not torch.is_grad_enabled():
        return []
    return [name for name, each in arrays.items() if each is not None and each.requires_grad]


def common_obstacle(module: Any, dropout: float, options: dict[str, Any]) -> str | None:
    """Why no kernel can serve a pass."""
    # Sparse models put their choice of tokens into the mask only for "eager" and "sdpa".
    if options.get("indices") is not None or options.get("block_indices") is not None:
        raise ArgumentError(f"{type(module).__name__} is sparse attention, which cubinet lacks")
    if options.get("position_bias") is not None:
        return "it has a position bias"
    return "it has dropout" if dropout else None

"""A decode step of latent attention, in the absorbed form.

A head's key and value are linear in the latent. So the keys' matrix can be applied to the one
query, and the values' matrix to the one result, and no token is expanded.
"""

from typing import Any

import torch
from torch import Tensor

from .._loader.catalog import Catalog, key_of
from .._ops import latent_attention
from .._torch_layouts import latent_takes_sizes, with_aligned_rows
from . import decode, prefill, settings
from .pages import as_pages


def obstacle(query: Tensor, latents: Tensor, rope: Tensor, mask: Tensor | None) -> str | None:
    """Why the kernel cannot serve this step, judged without reading the device."""
    if not latent_takes_sizes(latents.shape[-1], rope.shape[-1]):
        return f"no kernel has latents of size {latents.shape[-1]} with rope of {rope.shape[-1]}"
    return prefill.tensor_obstacle(query, latents, rope) or decode.mask_obstacle(mask)


def attend(
    module: Any, query: Tensor, latents: Tensor, rope: Tensor, mask: Tensor, scale: float | None
) -> Tensor:
    """Returns [batch, 1, heads, value_dim]."""
    _, heads, _, dim = query.shape
    nope_dim = dim - rope.shape[-1]
    # [heads, nope_dim + value_dim, latent_dim]
    matrices = _matrix(module.kv_b_proj, latents).unflatten(0, (heads, -1))
    q_nope, q_rope = query[:, :, 0, :nope_dim], query[:, :, 0, nope_dim:]
    q_latent = (q_nope.transpose(0, 1) @ matrices[:, :nope_dim]).transpose(0, 1)

    table, seq_lens, _ = decode.visible_tokens(module, mask, latents.shape)
    common = q_latent, q_rope, latents, rope, table, seq_lens, dim**-0.5 if scale is None else scale
    catalog = settings.catalog_of(module)
    if torch.compiler.is_compiling():
        out = _launch_operator(*common, key_of(catalog))
    else:
        out = _launch(*common, catalog)
    return (out.transpose(0, 1) @ matrices[:, nope_dim:].mT).transpose(0, 1)[:, None]


def _matrix(projection: Any, latents: Tensor) -> Tensor:
    """[outputs, latent_dim]. A layer that is quantised, adapted, sharded or offloaded has no such
    weight to read, but gives it for the identity."""
    is_plain = (
        type(projection) is torch.nn.Linear
        and type(projection.weight) is torch.nn.Parameter
        and projection.weight.device == latents.device
        and projection.weight.dtype == latents.dtype
    )
    if is_plain:
        return projection.weight
    identity = torch.eye(latents.shape[-1], dtype=latents.dtype, device=latents.device)
    return projection(identity).mT


def _launch(
    q_latent: Tensor,
    q_rope: Tensor,
    latents: Tensor,
    rope: Tensor,
    page_table: Tensor,
    seq_lens: Tensor,
    scale: float,
    catalog: Catalog | None,
) -> Tensor:
    return latent_attention(
        with_aligned_rows(q_latent),
        with_aligned_rows(q_rope),
        with_aligned_rows(as_pages(latents)[:, :, 0]),
        with_aligned_rows(as_pages(rope)[:, :, 0]),
        seq_lens,
        scale=scale,
        page_table=page_table,
        catalog=catalog,
    )


# As in decode.py, so that the views are made of real tensors.
_launch_operator = torch.library.custom_op(
    "cubinet::transformers_latent",
    settings.taking_a_key(_launch),
    mutates_args=(),
    schema="(Tensor q_latent, Tensor q_rope, Tensor latents, Tensor rope, Tensor page_table, "
    "Tensor seq_lens, float scale, str? catalog) -> Tensor",
)
_launch_operator.register_fake(lambda q_latent, *others: q_latent.new_empty(q_latent.shape))

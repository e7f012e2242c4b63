"""Latent attention beside the operations that write its cache and attend its prompts."""

from dataclasses import replace

import numpy as np
import pytest

import cubinet
from cubinet_build.harness.accuracy import worst_row_error
from tests.support.tensors import captured, to_device, to_host, torch

from ..device import allocate, finished, upload
from ..prefill_attention import family as prefill
from ..prefill_attention.verdict import assert_right as assert_right_prefill
from .family import FP8, Case, assert_right, make_call

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("variant", [{}, FP8], ids=str)
def test_a_graph_that_appends_and_attends(catalog, variant):
    """The scale is a power of two, so the real values round back to the stored ones."""
    call = make_call(Case((300,), q_len=2, **variant))
    call = replace(call, kv_scale=call.kv_scale and 2.0**-6)
    tokens = np.arange(300)
    slots = call.page_table[0, tokens // 64] * 64 + tokens % 64
    stored = (x[np.divmod(slots, 64)].astype(float) for x in (call.latent_cache, call.rope_cache))
    new = [to_device((x * (call.kv_scale or 1)).astype(call.out.dtype)) for x in stored]
    caches = allocate(call.latent_cache, len(call.latent_cache), 64, 576).split([512, 64], -1)
    arguments = upload(call) | {"latent_cache": caches[0], "rope_cache": caches[1]}
    slots, scales = to_device(slots), {"k_scale": call.kv_scale, "v_scale": call.kv_scale}
    with captured() as graph:
        cubinet.append_kv(*caches, *new, slots, **scales, catalog=catalog)
        cubinet.latent_attention(**arguments, catalog=catalog)
    graph.replay()
    assert_right(call, finished(call, arguments))


def test_a_chunk_of_a_prompt_agrees_with_the_absorbed_form(catalog):
    """The prompt's way, as docs/latent.md gives it: K and V are projected from the latents."""
    cached, new, heads, scale = 200, 30, 4, 192**-0.5
    rng = np.random.default_rng(0)

    def normal(*shape):
        return to_device(rng.standard_normal(shape, np.float32)).bfloat16()

    latents, ropes = normal(1, cached + new, 512), normal(1, cached + new, 64)
    q = normal(1, new, heads, 192)
    w_k, w_v = normal(2, heads, 512, 128) * 512**-0.5
    k, v = (torch.einsum("btl,hld->bthd", latents, w).contiguous() for w in (w_k, w_v))
    k = torch.cat([k, ropes[:, :, None].expand(-1, -1, heads, -1)], -1)
    options = {"scale": scale, "return_lse": True, "catalog": catalog}
    prefix = cubinet.prefill_attention(q, k[:, :cached], v[:, :cached], causal=False, **options)
    chunk = cubinet.prefill_attention(q, k[:, cached:], v[:, cached:], **options)
    expected = cubinet.merge_attention(*prefix, *chunk, catalog=catalog)

    q_latent = torch.einsum("bthd,hld->bthl", q[..., :128], w_k).contiguous()
    lengths = to_device(np.int32([cached + new]))
    mixed, _ = cubinet.latent_attention(q_latent, q[..., 128:], latents, ropes, lengths, **options)
    out = torch.einsum("bthl,hld->bthd", mixed, w_v)
    # Each way rounds several times to bf16.
    assert worst_row_error(to_host(out.flatten(2)), to_host(expected.flatten(2))) < 0.015


def test_it_takes_turns_with_prefill_at_one_streams_scratch(catalog):
    prompt = prefill.make_call(prefill.Case((3000,), (3,), head_dim=192, value_dim=128))
    steps = [make_call(Case((3000, 30), heads=heads)) for heads in (16, 128)]
    turns = [(step, upload(step), upload(prompt)) for step in steps]
    for _, step_arguments, prompt_arguments in turns:
        cubinet.latent_attention(**step_arguments, catalog=catalog)
        cubinet.prefill_attention(**prompt_arguments, catalog=catalog)
    for step, step_arguments, prompt_arguments in turns:
        assert_right(step, finished(step, step_arguments))
        assert_right_prefill(prompt, finished(prompt, prompt_arguments))

"""Each engine's arrays, allocated as that engine does and passed as views."""

import pytest

from ..device import allocate
from .device import RUNNER
from .family import FP8, SMALL, Case, few_and_many_heads, make_call

pytestmark = [pytest.mark.gpu, few_and_many_heads]

LENGTHS = 300, 0, 1, 140


def halves(call, joined, latent, rope):
    """The last axis of `joined` as views for the two named arguments."""
    widths = [getattr(call, name).shape[-1] for name in (latent, rope)]
    return dict(zip((latent, rope), joined.split(widths, -1), strict=True))


@pytest.mark.parametrize("fields", [{}, FP8, SMALL, {"page_size": 16}, {"top_k": 99}], ids=str)
def test_vllm(catalog, heads, fields):
    """A batched product over the heads makes q_latent and takes out, so the heads are outermost.
    q_rope is the end of each head of a projection."""
    case = Case(LENGTHS, heads=heads, **fields)
    call = make_call(case)
    slots, width = call.latent_cache.shape[:2], case.latent_dim + case.rope_dim
    views = halves(call, allocate(call.latent_cache, *slots, width), "latent_cache", "rope_cache")
    for name in "q_latent", "out":
        views[name] = allocate(call.out, heads, 4, case.latent_dim).transpose(0, 1)
    views["q_rope"] = allocate(call.q_rope, 4, heads, 128 + case.rope_dim)[..., 128:]
    RUNNER.check_views(catalog, call, views)


def test_sglang_with_a_slot_for_each_token(catalog, heads):
    call = make_call(Case(LENGTHS, heads=heads, page_size=1))
    pool = allocate(call.latent_cache, len(call.latent_cache), 1, 576)
    views = halves(call, pool, "latent_cache", "rope_cache")
    views["page_table"] = allocate(call.page_table, 64, 4099)[:4, :300]
    RUNNER.check_views(catalog, call, views)


def test_flash_mlas_joined_queries_and_its_lse(catalog, heads):
    call = make_call(Case(LENGTHS, heads=heads, q_len=2))
    views = halves(call, allocate(call.q_latent, 4, 2, heads, 576), "q_latent", "q_rope")
    views["lse_out"] = allocate(call.lse_out, 4, heads, 2).transpose(1, 2)
    RUNNER.check_views(catalog, call, views)


@pytest.mark.parametrize("top_k", [None, 99])
def test_a_page_that_spans_the_layers(catalog, heads, top_k):
    call = make_call(Case(LENGTHS, heads=heads, top_k=top_k))
    pool = allocate(call.latent_cache, len(call.latent_cache), 3, 64, 576)[:, 1]
    RUNNER.check_views(catalog, call, halves(call, pool, "latent_cache", "rope_cache"))

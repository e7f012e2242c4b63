"""Heads, queries and pages of every kind, and values that strain the softmax."""

from dataclasses import replace

import numpy as np
import pytest

from .device import RUNNER, check
from .family import FP8, SMALL, Case, few_and_many_heads, make_call

pytestmark = pytest.mark.gpu
both_cache_types = pytest.mark.parametrize("variant", [{}, FP8], ids=["bf16", "fp8"])

ROWS = [edge + step for edge in (8, 16, 32, 64, 128) for step in (-1, 0, 1)]


def test_every_number_of_heads(catalog):
    counts = [*range(1, 130), 200, 256]
    RUNNER.check_each(catalog, {n: Case((70, 3), heads=n, page_size=16, **SMALL) for n in counts})


@both_cache_types
def test_heads_around_the_tiles_of_rows(catalog, variant):
    RUNNER.check_each(catalog, {n: Case((400, 33), heads=n, **variant) for n in ROWS})


@pytest.mark.parametrize("heads", [1, 3, 8, 16])
def test_queries_times_heads_around_the_tiles_of_rows(catalog, heads):
    counts = sorted({-(-rows // heads) for rows in ROWS})
    RUNNER.check_each(catalog, {n: Case((200, 5), heads=heads, q_len=n) for n in counts})


@pytest.mark.parametrize("heads", [1, 5, 16, 128])
@pytest.mark.parametrize("max_q_len", [None, 17, 1000])
def test_packed_sequences_with_any_number_of_queries(catalog, heads, max_q_len):
    lengths, counts = (300, 40, 2, 17, 65, 0, 129), (1, 0, 4, 17, 2, 1, 8)
    check(catalog, Case(lengths, heads=heads, draft_counts=counts, q_len=max_q_len))


def test_two_queries_of_8_heads_on_32k_tokens(catalog):
    check(catalog, Case((32768,), heads=8, q_len=2))


def test_a_whole_prompt_as_queries(catalog):
    check(catalog, Case((300,), heads=4, draft_counts=(300,), **SMALL))


@both_cache_types
@few_and_many_heads
def test_every_page_size(catalog, variant, heads):
    case = Case((333, 64, 7), heads=heads, **variant)
    sizes = None, 1, 2, 3, 7, 8, 16, 24, 32, 63, 64, 65, 96, 128, 256, 1000
    RUNNER.check_each(catalog, {size: replace(case, page_size=size) for size in sizes})


@few_and_many_heads
@pytest.mark.parametrize("ignored", ["q_latent", "q_rope"])
def test_each_part_of_the_logit_alone(catalog, heads, ignored):
    call = make_call(Case((200, 30), heads=heads, scale=0.15))
    getattr(call, ignored)[:] = 0
    check(catalog, call)


@few_and_many_heads
@pytest.mark.parametrize("scale", [0.0, -0.06, 1.0])
def test_flat_reversed_and_sharp_softmaxes(catalog, heads, scale):
    check(catalog, Case((900, 70, 1), heads=heads, q_len=2, scale=scale))


@few_and_many_heads
@pytest.mark.parametrize("slope", [0.25, -0.25])
def test_logits_that_rise_or_fall_all_along_a_sequence(catalog, heads, slope):
    """They span more than an fp32 exponent can, so a stale maximum overflows or loses all."""
    call = make_call(Case((1500,), heads=heads, page_size=None, scale=1 / 16, **SMALL))
    call.q_rope[..., 0] = 16
    call.rope_cache[0, :, 0] = slope * np.arange(1500)
    check(catalog, call)


@few_and_many_heads
def test_every_e4m3_number_is_read_exactly(catalog, heads):
    """A sequence of one token gives its latent."""
    call = make_call(Case((1,), heads=heads, page_size=None, cache_dtype="fp8_e4m3", scale=1e-3))
    numbers = np.arange(512).astype(np.uint8).view(call.latent_cache.dtype)
    call.latent_cache[0, 0] = np.where(np.isnan(numbers), numbers[0], numbers)
    expected = call.latent_cache[0].astype(float).repeat(heads, 0)
    np.testing.assert_array_equal(check(catalog, call).out[0].astype(float), expected)


@few_and_many_heads
@pytest.mark.parametrize("kv_scale", [1e-3, 3.0])
def test_a_scale_applies_to_a_16_bit_cache_too(catalog, heads, kv_scale):
    call = make_call(Case((200, 30), heads=heads, scale=0.06 / kv_scale))
    check(catalog, replace(call, kv_scale=kv_scale))

"""With token_indices, each query sees just the slots that its row names."""

from dataclasses import replace

import numpy as np
import pytest

from ..decode_attention.family import INT32_MAX, INT32_MIN
from ..device import allocate
from ..verdict import assert_same_bits
from .device import RUNNER, check, nan_queries, run
from .family import FP8, SMALL, Case, few_and_many_heads, make_call

pytestmark = pytest.mark.gpu


@few_and_many_heads
@pytest.mark.parametrize("variant", [{}, FP8], ids=["bf16", "fp8"])
def test_every_top_k_around_the_tiles(catalog, heads, variant):
    case = Case((400, 70), heads=heads, **variant)
    sizes = 1, 2, 15, 31, 32, 33, 63, 64, 65, 127, 128, 129, 300
    RUNNER.check_each(catalog, {top_k: replace(case, top_k=top_k) for top_k in sizes})


@few_and_many_heads
def test_deepseeks_top_k_with_two_queries(catalog, heads):
    check(catalog, Case((3000, 500), heads=heads, q_len=2, top_k=2048))


@few_and_many_heads
def test_every_page_size(catalog, heads):
    case = Case((200, 70), heads=heads, top_k=100)
    RUNNER.check_each(catalog, {n: replace(case, page_size=n) for n in (None, 1, 3, 16, 100)})


@few_and_many_heads
@pytest.mark.parametrize("queries", [64, 65])
def test_64_and_65_queries(catalog, heads, queries):
    case = Case((100,), heads=heads, top_k=70, **SMALL)
    check(catalog, replace(case, q_len=queries))
    check(catalog, replace(case, lengths=(100,) * queries))


@few_and_many_heads
@pytest.mark.parametrize(
    "padding", [np.s_[:64], np.s_[:-1], np.s_[1:], np.s_[64:448], np.s_[::2]], ids=str
)
def test_padding_anywhere_in_a_row(catalog, heads, padding):
    call = make_call(Case((512,) * 3, heads=heads, top_k=512, **SMALL))
    call.token_indices[:, padding] = [[-1], [-2], [INT32_MIN]]
    assert np.isfinite(check(catalog, call).out).all()


@pytest.mark.sanitizer
@few_and_many_heads
def test_a_row_of_padding_gives_zeros_with_nan_just_before_the_pool(catalog, heads):
    call = make_call(Case((0, 90, 0), heads=heads, top_k=128))
    pages, page_size, _ = call.latent_cache.shape
    caches = allocate(call.latent_cache, pages + 1, page_size, 576)[1:].split([512, 64], -1)
    call.out[:] = np.nan
    RUNNER.check_views(catalog, call, {"latent_cache": caches[0], "rope_cache": caches[1]})


@few_and_many_heads
def test_padding_is_not_slot_0(catalog, heads):
    call = make_call(Case((0, 30), heads=heads, top_k=70, page_size=None))
    assert np.isnan(call.latent_cache[0]).all()
    assert np.isfinite(check(catalog, call).out).all()


@few_and_many_heads
def test_a_repeated_index_counts_each_time(catalog, heads):
    call = make_call(Case((100, 100), heads=heads, top_k=100))
    call.token_indices[0, :70] = call.token_indices[0, 99]
    call.token_indices[1, 50:] = call.token_indices[1, :50]
    check(catalog, call)


@pytest.mark.sanitizer
@pytest.mark.parametrize("heads", [2, 128])
def test_an_index_past_the_pool_spoils_only_its_query_and_no_later_call(catalog, heads):
    call = make_call(Case((600, 600), heads=heads, q_len=3, top_k=512, **SMALL))
    clean = check(catalog, call)
    indices = call.token_indices.copy()
    indices[[0, 2, 4], [0, 300, -1]] = call.latent_cache[..., 0].size, 2**30, INT32_MAX
    assert nan_queries(check(catalog, replace(call, token_indices=indices))) == [0, 2, 4]
    assert_same_bits(clean, run(catalog, call))


@few_and_many_heads
def test_lengths_and_tables_are_not_read(catalog, heads):
    call = make_call(Case((200, 70, 9), heads=heads, q_len=2, top_k=100))
    wild = {"seq_lens": np.int32([0, INT32_MAX, -5]), "page_table": np.full((3, 2), 2**30, "i4")}
    assert_same_bits(check(catalog, call), run(catalog, replace(call, **wild)))


@few_and_many_heads
def test_packed_rows_of_no_sequence_give_zeros_whatever_their_indices(catalog, heads):
    call = make_call(Case((90, 50), heads=heads, draft_counts=(3, 2), top_k=40))
    call.cu_q_lens[0] = 1
    call.token_indices[5:] = call.token_indices[1]
    call.token_indices[-1] = INT32_MAX
    assert np.flatnonzero(check(catalog, call).out.any((1, 2))).tolist() == [1, 2, 3, 4]

"""The safety contract. Every other test poisons unused memory too; these aim at it."""

from dataclasses import replace

import numpy as np
import pytest

import cubinet
from tests.support.tensors import to_device

from ..decode_attention.family import INT32_MAX, INT32_MIN
from ..device import finished, spread_pages, upload, upload_strided
from ..verdict import assert_same_bits
from .device import RUNNER, check, nan_queries, run
from .family import FP8, SMALL, Case, assert_right, few_and_many_heads, make_call

pytestmark = [pytest.mark.gpu, few_and_many_heads]

LAYOUTS = {
    "paged": {},
    "small pages": {"page_size": 3},
    "contiguous": {"page_size": None},
    "sparse": {"top_k": 200},
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


@every_layout
def test_one_token_among_nan_gives_its_latent(catalog, heads, layout):
    call = make_call(Case((1,), heads=heads, pages=20, capacity=256, **layout))
    latents = call.latent_cache[np.isfinite(call.latent_cache).all(-1)].astype(float)
    out = check(catalog, call).out[0].astype(float)
    np.testing.assert_array_equal(out, latents.repeat(heads, 0))


def test_one_request_among_1023_of_length_0(catalog, heads):
    """All share one query, which keeps the arrays on the host small."""
    call = make_call(Case((700,), heads=heads, **SMALL))
    arguments = upload(call)
    for name in "q_latent", "q_rope", "page_table":
        arguments[name] = arguments[name].expand(1024, *arguments[name].shape[1:])
    out = arguments["out"].new_full((1024, heads, 256), np.nan)
    lengths = to_device(np.int32(700 * (np.arange(1024) == 555)))
    arguments |= {"seq_lens": lengths, "out": out, "lse_out": None}
    _, lse = cubinet.latent_attention(**arguments, return_lse=True, catalog=catalog)
    assert_right(call, finished(call, {"out": out[555:556], "lse_out": lse[555:556]}))
    assert not out[lengths == 0].any() and lse[lengths == 0].isneginf().all()


@every_layout
def test_a_batch_with_nothing_to_read(catalog, heads, layout):
    call = make_call(Case((0,) * 4, heads=heads, q_len=2, **layout))
    call.out[:] = call.lse_out[:] = call.q_latent[:] = call.q_rope[:] = np.nan
    after = check(catalog, replace(call, seq_lens=np.int32([0, -1, INT32_MIN, -17])))
    assert not after.out.any() and np.isneginf(after.lse_out).all()


@pytest.mark.sanitizer
@pytest.mark.parametrize(
    ("layout", "names", "kept"),
    [
        ("paged", ["seq_lens", "page_table"], np.s_[:0]),
        ("paged", ["page_table"], np.s_[:, :0]),
        ("paged", ["latent_cache", "rope_cache"], np.s_[:0]),
        ("contiguous", ["latent_cache", "rope_cache"], np.s_[:, :0]),
        ("sparse", ["latent_cache", "rope_cache"], np.s_[:0]),
        ("sparse", ["token_indices"], np.s_[:, :0]),
    ],
    ids=str,
)
def test_something_with_no_elements_gives_zeros(catalog, heads, layout, names, kept):
    call = make_call(Case((0, 0), heads=heads, draft_counts=(4, 1), **LAYOUTS[layout]))
    call = replace(call, **{name: getattr(call, name)[kept] for name in names})
    arguments = upload(call)
    if "seq_lens" in names:
        arguments["cu_q_lens"] = arguments["cu_q_lens"][:1]
    out, lse = cubinet.latent_attention(**arguments, catalog=catalog)
    assert not out.any() and lse.isneginf().all()


def test_queries_before_a_sequences_first_token_give_zeros(catalog, heads):
    after = check(catalog, Case((2, 0, 70), heads=heads, q_len=4))
    assert np.flatnonzero(after.out.any((2, 3))).tolist() == [2, 3, 8, 9, 10, 11]


def test_rows_outside_the_offsets_give_zeros(catalog, heads):
    call = make_call(Case((200, 50, 9), heads=heads, draft_counts=(5, 0, 2)))
    call.cu_q_lens[0] = 3
    call.out[:] = call.lse_out[:] = np.nan
    assert np.flatnonzero(check(catalog, call).out.any((1, 2))).tolist() == [3, 4, 5, 6]


@every_layout
def test_no_bits_that_no_query_sees_change_the_result(catalog, heads, layout):
    call = make_call(Case((1, 129, 603), heads=heads, **layout))
    first = check(catalog, call)
    for filler in np.inf, -3e38, 0:
        caches = {name: getattr(call, name) for name in ("latent_cache", "rope_cache")}
        filled = {n: np.where(np.isnan(x), x.dtype.type(filler), x) for n, x in caches.items()}
        assert_same_bits(first, run(catalog, replace(call, **filled)))


@pytest.mark.parametrize("spoilt", [1500, 100])
def test_nan_in_one_sequence_stays_there(catalog, heads, spoilt):
    call = make_call(Case((40, spoilt, 40, 3) * 2, heads=heads, page_size=None, **SMALL))
    clean = check(catalog, call)
    call.q_latent[1], call.rope_cache[5], call.latent_cache[5] = np.nan, np.nan, np.inf
    after = run(catalog, call)
    after.out[1::4], after.lse_out[1::4] = clean.out[1::4], clean.lse_out[1::4]
    assert_same_bits(clean, after)


@pytest.mark.parametrize("page_size", [1, 16, 64])
def test_a_negative_page_id_masks_the_page(catalog, heads, page_size):
    masks = np.s_[:1], np.s_[-1:], np.s_[2:-2], np.s_[::2], np.s_[:]
    call = make_call(Case((512,) * len(masks), heads=heads, page_size=page_size, **SMALL))
    for row, masked in zip(call.page_table, masks, strict=True):
        call.latent_cache[row[masked]] = call.rope_cache[row[masked]] = np.nan
        row[masked] = -1
    assert nan_queries(check(catalog, call)) == []


@pytest.mark.parametrize("fields", [{"page_size": 1}, {"page_size": 16}, {}, FP8], ids=str)
def test_a_page_id_out_of_range_spoils_all_of_a_sequences_queries(catalog, heads, fields):
    """Even the first query of the last sequence, which does not see the last page."""
    call = make_call(Case((193,) * 4, heads=heads, q_len=2, **fields))
    middle = call.page_table.shape[1] // 2
    call.page_table[[0, 1, 3], [0, middle, -1]] = len(call.latent_cache), INT32_MAX, 2**28
    assert nan_queries(check(catalog, call)) == [0, 1, 2, 3, 6, 7]


def test_a_bad_page_in_one_split_spoils_the_sequence_and_no_later_call(catalog, heads):
    call = make_call(Case((2048,) * 4, heads=heads, **SMALL))
    clean = check(catalog, call)
    table = call.page_table.copy()
    table[[0, 1, 3], [0, 17, -1]] = INT32_MAX
    assert nan_queries(check(catalog, replace(call, page_table=table))) == [0, 1, 3]
    assert_same_bits(clean, run(catalog, call))


@pytest.mark.sanitizer
@pytest.mark.parametrize("page_size", [64, 1, None])
def test_a_length_beyond_the_room_gives_nan(catalog, heads, page_size):
    call = make_call(Case((64,) * 4, heads=heads, page_size=page_size))
    call.seq_lens[[0, 2]] = 65, INT32_MAX
    assert nan_queries(check(catalog, call)) == [0, 2]


@pytest.mark.parametrize("top_k", [None, 40])
def test_more_queries_than_max_q_len_give_nan(catalog, heads, top_k):
    call = make_call(Case((70,) * 3, heads=heads, draft_counts=(2, 9, 1), q_len=2, top_k=top_k))
    assert nan_queries(check(catalog, call)) == [*range(2, 11)]


@pytest.mark.sanitizer
@pytest.mark.parametrize("top_k", [None, 40])
def test_a_wild_query_offset_writes_only_to_the_results(catalog, heads, top_k):
    call = make_call(Case((300, 50, 50), heads=heads, draft_counts=(4, 3, 2), top_k=top_k, **SMALL))
    clean, rng = check(catalog, call), np.random.default_rng(0)
    for place in 0, 1, 3:
        for offset in 13, INT32_MAX, -1, INT32_MIN:
            wild = replace(call, cu_q_lens=call.cu_q_lens.copy())
            wild.cu_q_lens[place] = offset
            run(catalog, wild, upload_strided(wild, rng))  # checks the poison around
    assert_same_bits(clean, run(catalog, call))


@pytest.mark.parametrize("padding", [0, -1, 3])
def test_offsets_that_go_back_leave_the_sequences_before_them_whole(catalog, heads, padding):
    call = make_call(Case((300, 50, 50), heads=heads, draft_counts=(4, 2, 0)))
    clean = check(catalog, call)
    call.cu_q_lens[-1] = padding
    assert_same_bits(clean, run(catalog, call))


@pytest.mark.parametrize("fields", [{}, FP8, {"top_k": 70}], ids=str)
def test_pages_beyond_2_to_the_32_elements(catalog, heads, huge_pool, fields):
    call = make_call(Case((300, 70), heads=heads, **fields))
    pages = to_device(np.concatenate([call.latent_cache, call.rope_cache], -1))
    pool, indices = huge_pool(pages), call.token_indices
    pool = pool[: len(pool) - len(pool) % (2 * pages[0].numel())]
    ids = call.page_table if indices is None else indices // 64
    spread, _, homes, _ = spread_pages(pool, pages, pages, ids)
    moved = {"latent_cache": spread[..., :512], "rope_cache": spread[..., 512:]}
    if indices is None:
        moved["page_table"] = homes
    else:
        moved["token_indices"] = homes * 64 + to_device(indices % 64)
    arguments = upload(call) | moved
    cubinet.latent_attention(**arguments, catalog=catalog)
    assert_right(call, finished(call, arguments))


def test_strides_beyond_2_to_the_32_elements(catalog, heads, huge_pool):
    call = make_call(Case((140, 33, 140), heads=heads, q_len=2, page_size=None))
    pool = huge_pool(to_device(call.q_latent))
    for names in ("latent_cache", "rope_cache"), ("q_latent", "q_rope", "out"):
        RUNNER.check_spread(catalog, call, pool, names)

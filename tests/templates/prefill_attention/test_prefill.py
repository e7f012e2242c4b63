"""Heads, page sizes, number ranges, sinks, softcap and the results' forms."""

from dataclasses import replace

import numpy as np
import pytest

import cubinet
from tests.support.catalogs import variant_name
from tests.support.tensors import torch

from ..device import finished, upload
from ..verdict import assert_same_bits
from .device import check
from .family import FP8, FP16, LAYOUTS, VARIANTS, Case, make_call, variant_case
from .verdict import assert_right

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    "heads", [(28, 4), (9, 3), (71, 1), (32, 32), (1, 1), (64, 8), (128, 1), (130, 1)], ids=str
)
def test_any_group_size(catalog, heads):
    check(catalog, Case((200, 1, 21), (5, 1, 21), q_heads=heads[0], kv_heads=heads[1]))


@pytest.mark.parametrize("group", [1, 3])
def test_every_number_of_rows_around_the_tiles(catalog, group):
    rows = [edge + step for edge in (8, 16, 64, 128, 256) for step in (-1, 0, 1)]
    check(catalog, Case(tuple(-(-n // group) for n in rows), q_heads=2 * group))


@pytest.mark.parametrize(
    "variant", [{}, {"head_dim": 256}, {"head_dim": 176, "dtype": "fp16"}, FP8], ids=str
)
def test_any_page_size(catalog, variant):
    """The variants have tiles of 128, 80 and 96 tokens, of which a page may be any part."""
    for page_size in 1, 3, 8, 12, 16, 20, 24, 40, 48, 64, 256, 1024:
        fields = {"page_size": page_size, "q_heads": 4, "kv_heads": 2, **variant}
        check(catalog, Case((400, 0, 97), (9, 0, 20), **fields))


@pytest.mark.parametrize("fills_room", [False, True])
@pytest.mark.parametrize("q_len", [None, 130])
@pytest.mark.parametrize("keys", ["padded", "packed"])
def test_each_layout_of_queries_with_each_of_keys(catalog, keys, q_len, fills_room):
    fields = {"q_len": q_len, "fills_room": fills_room, "q_heads": 4, **LAYOUTS[keys]}
    check(catalog, Case((257, 257), (140, 3), **fields))


def test_results_are_made_when_not_given(catalog):
    call = make_call(Case((40, 3), head_dim=192, value_dim=128))
    arguments = upload(call)
    inputs = arguments | {"out": None, "lse_out": None, "catalog": catalog}
    out, lse = cubinet.prefill_attention(**inputs, return_lse=True)
    assert (out.shape, out.dtype) == (call.out.shape, torch.bfloat16)
    assert (lse.shape, lse.dtype) == (call.q.shape[:-1], torch.float32)
    after = finished(call, {"out": out, "lse_out": lse})
    assert_right(call, after)

    alone = cubinet.prefill_attention(**inputs)
    assert_same_bits(after, finished(call, {"out": alone, "lse_out": lse}))
    out, lse = cubinet.prefill_attention(**arguments, catalog=catalog)
    assert out is arguments["out"] and lse is arguments["lse_out"]


def test_no_queries_give_an_empty_result(catalog):
    arguments = upload(make_call(Case((40,))))
    changes = {"q": arguments["q"][:0], "out": None, "lse_out": None}
    assert cubinet.prefill_attention(**arguments | changes, catalog=catalog).shape == (0, 8, 128)


@pytest.mark.parametrize("case", [Case((200, 0, 9)), Case((3000, 40), (40, 1), kv_heads=1)])
def test_the_result_may_overwrite_the_queries(catalog, case):
    arguments = upload(make_call(case))
    apart = cubinet.prefill_attention(**arguments, catalog=catalog)[0]
    cubinet.prefill_attention(**arguments | {"out": arguments["q"]}, catalog=catalog)
    assert torch.equal(arguments["q"], apart)


def test_sequences_may_share_their_keys(catalog):
    call = make_call(Case((300, 300), (9, 30), page_size=None))
    call.k[1], call.v[1] = call.k[0], call.v[0]
    arguments = upload(call)
    shared = {name: arguments[name][:1].expand_as(arguments[name]) for name in "kv"}
    check(catalog, call, arguments | shared)


@pytest.mark.parametrize("scale", [0.0, -0.1, 1.0, 8.0])
def test_scale(catalog, scale):
    check(catalog, Case((1000, 5, 33), (9, 5, 33), scale=scale))


@pytest.mark.parametrize("slope", [0.2, -0.2])
@pytest.mark.parametrize("batch_invariant", [False, True])
def test_logits_far_from_zero_that_keep_rising_or_falling(catalog, slope, batch_invariant):
    case = Case((2000,), (20,), page_size=None, scale=1.0, batch_invariant=batch_invariant)
    call = make_call(case)
    call.q[..., 0] = 1
    call.q[..., 1:] *= 2**-4
    call.k[0, :, :, 0] = slope * np.arange(2000)[:, None] - 600
    check(catalog, call)


@pytest.mark.parametrize(("variant", "factor"), [(FP16, 2.0**13), ({}, 2.0**60)], ids=str)
def test_large_values_do_not_overflow(catalog, variant, factor):
    call = make_call(Case((3000, 40), (5, 40), scale=0.01, **variant))
    call.v[:] = abs(call.v).astype(np.float32) * factor
    check(catalog, call)


@pytest.mark.parametrize("factor", [2.0**20, 2.0**-30])
@pytest.mark.parametrize("variant", [FP8, {"head_dim": 112, "cache_dtype": "int8"}], ids=str)
def test_bf16_queries_keep_their_range_over_an_8_bit_cache(catalog, variant, factor):
    call = make_call(Case((200, 9), (30, 9), scales="host", **variant))
    q = (call.q.astype(np.float32) * factor).astype(call.q.dtype)
    check(catalog, replace(call, q=q, k_scale=call.k_scale / factor))


@pytest.mark.parametrize("softcap", [None, 5.0])
def test_each_row_of_bf16_queries_has_its_own_range_over_an_8_bit_cache(catalog, softcap):
    call = make_call(Case((200, 9), (30, 9), softcap=softcap, **FP8))
    factors = np.resize([1, 0, 2.0**-120, 2, 2.0**-9], call.q.shape[:-1])[..., None]
    check(catalog, replace(call, q=(call.q.astype(float) * factors).astype(call.q.dtype)))


@pytest.mark.parametrize(
    "axes", [axes for axes in VARIANTS if axes["cache_dtype"] != "same"], ids=variant_name
)
def test_every_8_bit_code_is_widened_exactly(catalog, axes):
    fields = {"q_heads": 1, "kv_heads": 1, "q_len": 1, "scale": 2**-10, "scales": None}
    call = make_call(variant_case(axes, (1,) * 4, **fields))
    codes = np.arange(256, dtype=np.uint8).view(call.v.dtype)
    values = np.resize(codes[np.isfinite(codes)], call.q.shape)
    call.k[call.page_table[:, 0], :1] = call.v[call.page_table[:, 0], :1] = values
    np.testing.assert_array_equal(check(catalog, call).out.astype(float), values.astype(float))


def test_one_strong_key_among_32k_in_fp8(catalog):
    call = make_call(Case((2**15,), q_len=2, q_heads=4, kv_heads=1, scales="host", **FP8))
    call.q[:] = call.q[:, :1, :1]
    needle = call.page_table[0, 1234], 5, 0
    call.k[needle] = (3 * np.sign(call.q[0, 0, 0].astype(float)) / call.k_scale).astype(
        call.k.dtype
    )
    out, value = check(catalog, call).out.astype(float), call.v[needle].astype(float)
    np.testing.assert_allclose(out[0, 0, 0], value * call.v_scale, rtol=2**-7, atol=1e-4)


def test_scales_of_different_forms_in_one_call(catalog):
    call = make_call(Case((90, 4), (20, 4), scales="per_head", **FP8))
    check(catalog, replace(call, k_scale=0.02, v_scale=call.v_scale[:1]))
    check(catalog, replace(call, v_scale=None))


def test_a_sink_counts_once_however_a_sequence_is_split(catalog):
    call = make_call(Case((4000, 0, 1, 50), (3, 2, 1, 50), sinks=True))
    call.sinks[:] = [9, 0, -np.inf, 200, -200, 8, 12, 3]
    check(catalog, call)


@pytest.mark.parametrize("softcap", [0.5, 30.0, 50.0, 1e4])
@pytest.mark.parametrize("variant", [{}, FP16], ids=str)
def test_softcap_is_accurate_for_large_logits(catalog, variant, softcap):
    check(catalog, Case((600, 7), (20, 7), scale=0.7, softcap=softcap, **variant))

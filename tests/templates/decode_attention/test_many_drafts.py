"""The calls that take `attend_tall` on sm_90a: those with more query rows than a tile of the other
kernels holds, and batch-invariant drafts."""

from dataclasses import replace

import numpy as np
import pytest

import cubinet
from tests.support.catalogs import variant_name
from tests.support.tensors import bits, torch

from ..device import finished, upload
from ..verdict import assert_same_bits
from .device import RUNNER, check, run
from .family import FP8, INT32_MAX, Case, make_call, variant_case, variants_of

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("axes", variants_of("draft"), ids=variant_name)
def test_every_variant(catalog, axes):
    # The drafts end at, straddle and begin at the edges of tiles of 80 and 128 tokens.
    chains = variant_case(axes, (128, 0, 170, 168, 40, 280), q_len=40, q_heads=8)
    trees = replace(chains, mask="tree")
    ragged = replace(trees, q_len=70, draft_counts=(70, 0, 1, 33, 0, 64))
    subjects = {
        "chains": chains,
        "trees": trees,
        "a window within the trees": replace(trees, window=5),
        "a window and left padding": replace(trees, window=100, starts=(3, 0, 150, 60, 39, 200)),
        "ragged trees": replace(ragged, sinks=True, softcap=3.0, scales="per_head"),
        "masked pages": replace(ragged, masked_pages=True, v_page_table=True),
        "KV splits": replace(trees, lengths=(2500, 300), kv_heads=1, q_heads=4),
    }
    RUNNER.check_each(catalog, subjects)


@pytest.mark.sanitizer
@pytest.mark.parametrize("axes", variants_of("draft"), ids=variant_name)
def test_every_variant_appends_and_rotates(catalog, axes):
    plain = variant_case(axes, (128, 0, 170, 20, 280), q_len=40, q_heads=8, append=True)
    rotating = replace(plain, rotary_dim=plain.head_dim, scales="per_head")
    partly = replace(rotating, rotary_dim=14, rope_interleaved=True, rope_in_fp32=False)
    subjects = {
        "no rotation": plain,
        "trees": replace(rotating, lengths=(128, 0, 170, 40), mask="tree", window=5),
        "ragged": replace(partly, q_len=70, draft_counts=(70, 0, 1, 33, 64), given_positions=True),
        "unseen tokens": replace(rotating, starts=(128, 0, 165, 3, 500)),
        "masked pages": replace(partly, masked_pages=True, v_page_table=True),
        "new tokens in two KV splits": replace(rotating, lengths=(2570,), q_len=150, q_heads=2),
    }
    RUNNER.check_each(catalog, subjects)


def test_every_block_appends_for_many_work_items(catalog):
    lengths = np.random.default_rng(0).integers(0, 150, 200).tolist()
    fields = {"head_dim": 64, "page_size": None, "dtype": "fp16", "q_heads": 68, "kv_heads": 4}
    check(catalog, Case(tuple(lengths), q_len=2, append=True, rotary_dim=64, **fields))


@pytest.mark.parametrize("position", [-1, INT32_MAX])
def test_a_draft_without_angles_spoils_all_of_its_sequences_drafts(catalog, position):
    call = make_call(Case((900,) * 3, q_len=64, append=True, rotary_dim=64, given_positions=True))
    call.positions[[0, 2], [0, -1]] = position
    is_nan = np.isnan(run(catalog, call).lse_out)
    assert is_nan.all((1, 2)).tolist() == is_nan.any((1, 2)).tolist() == [True, False, True]


@pytest.mark.parametrize("axes", variants_of("draft"), ids=variant_name)
def test_invariant_splits_that_take_the_scratch_memory_many_times_over(catalog, hog, axes):
    """The batch repeats a small one, so that the reference need not run on all of it."""
    case = variant_case(axes, (3000, 50, 1700), q_len=37, q_heads=4, kv_heads=1)
    call = make_call(replace(case, batch_invariant=True))
    few = check(catalog, call)
    arguments = upload(call) | {"out": None, "lse_out": None, "return_lse": True}
    per_sequence = [
        "q",
        "seq_lens",
        *(["page_table"] if case.page_size else ["k_cache", "v_cache"]),
    ]
    arguments |= {name: torch.cat([arguments[name]] * 150) for name in per_sequence}
    workspace = arguments["q"].new_empty(cubinet.workspace_bytes(), dtype=torch.uint8)
    for held_sms in 0, torch.cuda.get_device_properties(0).multi_processor_count - 3:
        if held_sms:
            hog(held_sms, 10, torch.cuda.Stream())
        out, lse = cubinet.decode_attention(
            **arguments, workspace=workspace.zero_(), catalog=catalog
        )
        assert_same_bits(few, finished(call, {"out": out[:3], "lse_out": lse[:3]}))
        assert (bits(out).unflatten(0, (-1, 3)) == bits(out[:3])).all()
        assert not workspace.any()


def test_one_query_has_the_same_invariant_bits_in_every_form_of_a_draft_call(catalog):
    packed = make_call(Case((2000, 700), q_len=64, draft_counts=(1, 64), batch_invariant=True))
    together = check(catalog, packed)
    first = {
        name: getattr(packed, name)[:1]
        for name in ("q", "out", "lse_out", "seq_lens", "page_table")
    }
    mask = np.ones((1, 1, 1), np.int32)
    alone = run(catalog, replace(packed, **first, cu_q_lens=None, max_q_len=None, draft_mask=mask))
    assert_same_bits(alone, replace(alone, out=together.out[:1], lse_out=together.lse_out[:1]))


@pytest.mark.parametrize("window", [None, 3, 90])
@pytest.mark.parametrize("mask", [None, "tree"])
def test_each_draft_counts_just_the_tokens_that_it_sees(catalog, mask, window):
    """With equal weights in fp16, one token more or less shows in the LSE."""
    fields = {"head_dim": 64, "page_size": None, "dtype": "fp16", "q_heads": 3, "kv_heads": 1}
    call = make_call(Case((140, 141, 255, 300), q_len=140, mask=mask, window=window, **fields))
    call.q[:] = 0
    check(catalog, call)


@pytest.mark.parametrize("variant", [{}, {"scales": "host", **FP8}], ids=str)
def test_a_large_model_repeats_its_bits(catalog, variant):
    call = make_call(
        Case((1500, 70, 400), q_len=16, mask="tree", q_heads=64, kv_heads=8, **variant)
    )
    first = check(catalog, call)
    check(catalog, Case((3000,), **variant))  # another kernel, on the same scratch memory
    assert_same_bits(first, run(catalog, call))


@pytest.mark.parametrize("mask", [None, "tree"])
def test_a_bad_page_or_length_spoils_all_of_its_sequences_drafts(catalog, mask):
    call = make_call(Case((200,) * 4, q_len=64, mask=mask, window=100))
    call.page_table[[0, 1], [2, -1]] = len(call.k_cache)
    call.seq_lens[3] = INT32_MAX
    is_nan = np.isnan(check(catalog, call).lse_out).all((1, 2))
    assert is_nan.tolist() == [True, True, False, True]


@pytest.mark.sanitizer
def test_a_sequence_over_the_bound_reads_no_further_words_of_its_tree(catalog):
    call = make_call(Case((40,) * 80, q_len=32, draft_counts=(32,) * 80, mask="tree"))
    call.cu_q_lens[1:] = len(call.q)
    assert np.isnan(run(catalog, call).lse_out).all()


@pytest.mark.sanitizer
def test_ragged_trees_in_few_launches(catalog):
    case = Case((900, 0, 40), q_len=40, draft_counts=(40, 0, 33), mask="tree", kv_heads=1)
    check(catalog, case)
    check(catalog, replace(case, window=9, scales="per_head", **FP8))
    check(catalog, replace(case, append=True, rotary_dim=64, batch_invariant=True))

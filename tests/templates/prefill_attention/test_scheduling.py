"""However work is shared among blocks, the result is right, and its bits repeat."""

import numpy as np
import pytest

import cubinet
from tests.support.catalogs import variant_name
from tests.support.tensors import bits

from ..decode_attention import family as decode
from ..decode_attention.verdict import assert_right as assert_right_decode
from ..device import finished, upload
from .batches import SMALL, SPLIT, mixed
from .device import RUNNER, check
from .family import LAYOUTS, VARIANTS, Case, make_call, variant_case
from .verdict import assert_right

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("batch", [31, 33, 127, 128, 129, 133, 256, 257, 1025])
def test_batches_around_the_sizes_of_the_scheduler(catalog, batch):
    check(catalog, mixed(batch, 150 if batch < 1000 else 30, 40, **SMALL))


def test_more_sequences_in_a_run_than_a_warp_has_lanes(catalog):
    lengths = np.random.default_rng(0).choice([0, 0, 0, 0, 0, 0, 0, 1, 3], 9000)
    check(catalog, Case(tuple(lengths.tolist()), fills_room=True, **SMALL, **LAYOUTS["packed"]))


def test_a_mostly_empty_batch_with_a_wide_table(catalog):
    lengths, new = np.zeros((2, 1024), int)
    lengths[[3, 300, 301, -1]], new[[3, 300, 301, -1]] = (1500, 1, 90, 700), (2, 1, 90, 40)
    check(catalog, Case(tuple(lengths.tolist()), tuple(new.tolist()), **SMALL))


def test_kv_heads_that_do_not_fill_their_last_section(catalog):
    """Each has so many tiles of rows that a section takes only some of them."""
    check(catalog, Case((520,), q_heads=8 * 11, kv_heads=11, head_dim=32, dtype="fp16", window=9))


@pytest.mark.parametrize("case", SPLIT.values(), ids=SPLIT)
def test_split_sequences_are_right_repeat_their_bits_and_clear_their_scratch(catalog, case):
    workspace = RUNNER.check_repeats(catalog, make_call(case))
    assert not workspace.any()


@pytest.mark.parametrize("factor", [2.0**-80, 2.0**80])
def test_split_results_keep_the_range_of_bf16(catalog, factor):
    """Partial results pass as fp16, and a power of two must change nothing but the exponent."""
    call = make_call(SPLIT["part of a warp"])
    plain = check(catalog, call).out.astype(float)
    call.v[:] = call.v.astype(float) * factor
    np.testing.assert_array_equal(RUNNER.run(catalog, call).out.astype(float), plain * factor)


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_column_of_v_that_is_not_finite_leaves_the_others_of_a_split_result(catalog, value):
    call = make_call(SPLIT["part of a warp"])
    plain = check(catalog, call).out.astype(float)
    call.v[..., 0] = value
    out = RUNNER.run(catalog, call).out.astype(float)
    np.testing.assert_allclose(out[..., 1:], plain[..., 1:], rtol=2**-7, atol=1e-6)


@pytest.mark.parametrize("axes", VARIANTS, ids=variant_name)
@pytest.mark.parametrize("length", [40, 400])
def test_every_block_goes_through_many_work_items(catalog, axes, length):
    """The batch repeats one sequence, so that the reference need not run on all of it."""
    call = make_call(variant_case(axes, (length,), q_len=min(length, 200), window=300))
    arguments = upload(call)
    for name in "q", "page_table":
        arguments[name] = arguments[name].expand(400, *arguments[name].shape[1:])
    changes = {"seq_lens": arguments["seq_lens"].repeat(400), "out": None, "lse_out": None}
    out, lse = cubinet.prefill_attention(**arguments | changes, return_lse=True, catalog=catalog)
    assert_right(call, finished(call, {"out": out[:1], "lse_out": lse[:1]}))
    assert (bits(out) == bits(out[:1])).all() and (lse == lse[:1]).all()


def test_prefill_and_decode_take_turns_at_one_streams_scratch(catalog):
    prefills = [make_call(SPLIT[name]) for name in ("part of a warp", "a window")]
    step = decode.make_call(decode.Case((5000, 30), kv_heads=1))
    turns = [(call, upload(call), upload(step)) for call in prefills * 2]
    for _, prefill_arguments, step_arguments in turns:
        cubinet.prefill_attention(**prefill_arguments, catalog=catalog)
        cubinet.decode_attention(**step_arguments, catalog=catalog)
    for call, prefill_arguments, step_arguments in turns:
        assert_right(call, finished(call, prefill_arguments))
        assert_right_decode(step, finished(step, step_arguments))

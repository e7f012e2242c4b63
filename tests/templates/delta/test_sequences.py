"""`gated_delta_scan` on packed sequences, and with states from arrays and pools."""

import numpy as np
import pytest

from .device import check, run, same_bits
from .family import (
    FUSED,
    INPUTS,
    INT32_MAX,
    INT32_MIN,
    TOKEN_ARRAYS,
    Case,
    every_decay,
    every_pool,
    make_scan,
)

pytestmark = pytest.mark.gpu

packed_or_not = pytest.mark.parametrize("packed", [False, True])


def packed_call(*lengths, **fields):
    return make_scan(Case(lengths, packed=True, **{"forgetting": "weak"} | fields))


@pytest.mark.sanitizer
@pytest.mark.parametrize("initial", ["fp32", "bf16", "fp16"])
def test_packed_sequences_are_as_if_alone(scan, initial):
    call = packed_call(1, 64, 0, 129, initial=initial)
    unchanged = check(scan, call)["final_states"][2]
    assert same_bits(unchanged, call["initial_states"][2].astype(np.float32))


@every_decay
def test_packed_sequences_may_have_a_batch_axis_of_one(scan, decay):
    call = packed_call(30, 100, decay=decay)
    check(scan, call | {name: call[name][None] for name in TOKEN_ARRAYS})


def test_many_packed_sequences(scan):
    lengths = np.random.default_rng(0).choice([0, 1, 2, 5, 9, 20, 70], 300).tolist()
    check(scan, packed_call(*lengths, key_dim=64, value_dim=64, pool="fp32"))


@pytest.mark.sanitizer
def test_a_long_sequence_among_short_ones(scan):
    check(scan, packed_call(3, 2100, 0, 65, 700, heads=(1, 2), pool="fp32"))


@every_decay
@packed_or_not
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_sequence_of_poison_does_not_reach_its_neighbours(scan, poison, packed, decay):
    lengths = (37, 5, 100, 70, 1) if packed else (37,) * 5
    call = make_scan(Case(lengths, packed, decay=decay, initial="fp32", **FUSED))
    clean = check(scan, call)
    spoilt = np.repeat(np.arange(5) % 2 == 1, lengths).reshape(call["beta"].shape[:-1])
    for name in INPUTS:
        call[name][spoilt] = poison
    call["initial_states"][1::2] = poison
    results = run(scan, call)
    for name, kept in ("out", ~spoilt), ("final_states", np.s_[::2]):
        assert same_bits(results[name][kept], clean[name][kept])


@pytest.mark.sanitizer
@pytest.mark.parametrize(
    ("lengths", "padding"),
    [((50, 20), (0, 1)), ((64,), (3, 200)), ((10, 0), (150, 0)), ((0,), (70, 70)), ((), (5, 80))],
)
def test_tokens_outside_all_sequences_give_zeros(scan, lengths, padding):
    out = check(scan, packed_call(*lengths, padding=padding, initial="fp32", **FUSED))["out"]
    outside = np.delete(out.astype(np.float32), np.s_[padding[0] : len(out) - padding[1]], axis=0)
    assert len(outside) == sum(padding) and not outside.any()


@pytest.mark.sanitizer
@pytest.mark.parametrize(
    "offsets",
    [(-5, -9, 100, 500, 300), (INT32_MIN, 0, 70, INT32_MAX, INT32_MAX), (130, 10), (INT32_MAX, -1)],
)
def test_offsets_are_clamped_and_a_backward_sequence_is_empty(scan, offsets):
    call = packed_call(200, *[0] * (len(offsets) - 2), initial="fp32")
    call["cu_seq_lens"][:] = offsets
    check(scan, call)


@pytest.mark.sanitizer
def test_sequences_that_overlap_write_only_their_results(scan):
    call = packed_call(200, 0, 0, 0, 0, initial="fp32")
    call["cu_seq_lens"][:] = [0, 200] * 3
    assert same_bits(run(scan, call)["final_states"][1::2], call["initial_states"][1::2])


@pytest.mark.sanitizer
@packed_or_not
@pytest.mark.parametrize(
    "states", [{}, {"initial": "bf16"}, {"pool": "fp16", "has_initial": (True, False)}], ids=str
)
def test_without_any_token_the_states_are_handed_through(scan, packed, states):
    check(scan, make_scan(Case((0, 0), packed, **states)))


@every_pool
@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("slots_in_order", [False, True])
def test_a_pool_is_updated_in_place(scan, pool, dtype, slots_in_order):
    fields = {"dtype": dtype, "pool": pool, "slots_in_order": slots_in_order}
    check(scan, make_scan(Case((100,) * 3, forgetting="weak", **fields)))


@pytest.mark.parametrize(
    "states", [{"pool": "fp32"}, {"pool": "bf16"}, {"initial": "fp32"}], ids=str
)
def test_a_state_that_is_not_initial_is_not_read(scan, states):
    check(scan, packed_call(80, 9, 0, 0, has_initial=(False, True) * 2, **states))


@pytest.mark.sanitizer
@pytest.mark.parametrize("lengths", [(70,) * 6, (900, 20, 600, 1, 130, 0)])
def test_padding_gives_zeros_and_a_slot_beyond_the_pool_nan(scan, lengths):
    slots, packed = (-1, 7, 8, INT32_MIN, 0, INT32_MAX), len(set(lengths)) > 1
    call = make_scan(Case(lengths, packed, pool="fp32", slots=slots, **FUSED))
    for name in INPUTS:
        call[name][slice(lengths[0]) if packed else 0] = np.nan
    check(scan, call)

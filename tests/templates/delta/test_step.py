"""`gated_delta_step` against the recurrence in float64, with one token and with drafts."""

import numpy as np
import pytest

from tests.support.tensors import to_host

from .device import Upload, as_one_projection, assert_right, check, run, same_bits, written
from .family import (
    FUSED,
    INPUTS,
    INT32_MAX,
    INT32_MIN,
    SCALARS,
    TOKEN_ARRAYS,
    Case,
    every_decay,
    every_form,
    every_pool,
    every_variant,
    make_drafts,
    make_scan,
    make_step,
)

pytestmark = pytest.mark.gpu

FAMILY = "gated_delta_step"
one_or_more = pytest.mark.parametrize("tokens", [1, 6])


def make(batch, tokens, **fields):
    return (make_step if tokens == 1 else make_drafts)(Case((tokens,) * batch, **fields))


@pytest.mark.sanitizer
@every_variant(FAMILY)
@every_pool
@one_or_more
def test_every_kernel(step, axes, pool, tokens):
    check(step, make(2, tokens, heads=(1, 3), pool=pool, **FUSED, **axes), scatter=0)


@every_decay
@every_form
def test_each_argument(step, form, decay):
    check(step, make(3, 1, decay=decay, **form))


@pytest.mark.parametrize("heads", [(1, 1), (7, 7), (3, 15), (16, 64)], ids=str)
def test_any_whole_ratio_of_heads(step, heads):
    check(step, make(2, 1, heads=heads, pool="bf16"))


@pytest.mark.parametrize("tokens", [1, 2, 9])
@pytest.mark.parametrize("slots_in_order", [False, True])
def test_a_single_slot_gets_the_state_after_the_last_token(step, tokens, slots_in_order):
    check(step, make_scan(Case((tokens,) * 3, pool="fp32", slots_in_order=slots_in_order)))


@pytest.mark.sanitizer
@one_or_more
def test_padding_gives_zeros_and_a_slot_beyond_the_pool_nan(step, tokens):
    slots = (-1, 7, 8, INT32_MIN, 0, INT32_MAX)
    call = make_scan(Case((tokens,) * 6, pool="bf16", slots=slots, **FUSED))
    for name in INPUTS:
        call[name][0] = np.nan
    out = check(step, call)["out"].astype(np.float32)
    assert not out[[0, 3]].any() and np.isnan(out[[2, 5]]).all()


@pytest.mark.parametrize(("tokens", "spare_columns"), [(1, 0), (1, 3), (4, 0), (5, 1), (33, 2)])
def test_drafts_start_from_any_accepted_count(step, tokens, spare_columns):
    sizes = {"heads": (1, 1), "key_dim": 64, "value_dim": 64}
    case = Case((tokens,) * (tokens + spare_columns), **sizes, **FUSED)
    check(step, make_drafts(case, spare_columns))


def test_without_accepted_drafts_start_from_the_first_column(step):
    call = make(3, 3)
    call["states"][call["state_slots"][:, 0]] = 0.25
    del call["accepted"]
    check(step, call)


@pytest.mark.sanitizer
def test_bad_counts_and_slots_spoil_only_their_own_drafts(step):
    call = make(9, 3, heads=(1, 2), **FUSED)
    slots, accepted = call["state_slots"], call["accepted"]
    accepted[:4] = 0, 4, INT32_MIN, INT32_MAX
    slots[4, 0] = len(call["states"])
    slots[5], accepted[5] = -1, 0  # padding, whose count means nothing
    slots[6, 1] = -1  # a state that is not wanted
    results = check(step, call)
    out = results["out"].astype(np.float32)
    assert np.isnan(out[:5]).all() and not out[5].any() and np.isfinite(out[6:]).all()
    untouched = np.delete(slots[:5].ravel(), 12)
    assert same_bits(results["states"][untouched], call["states"][untouched])


@every_decay
def test_drafts_give_the_bits_of_one_step_after_another(step, decay):
    call = make(2, 5, decay=decay, **FUSED)
    drafts, slots = run(step, call), call.pop("state_slots")
    states = call["states"][slots[[0, 1], call.pop("accepted") - 1]]
    for t in range(5):
        one = run(
            step, call | {name: call[name][:, t] for name in TOKEN_ARRAYS} | {"states": states}
        )
        states = one["states"]
        assert same_bits(one["out"], drafts["out"][:, t])
        assert same_bits(states, drafts["states"][slots[:, t]])


@pytest.mark.sanitizer
@every_decay
@one_or_more
def test_views_of_one_projection_whose_v_the_result_replaces(step, tokens, decay):
    call = make(3, tokens, heads=(3, 6), decay=decay, narrow=SCALARS, **FUSED)
    arguments = as_one_projection(Upload(call).arguments)
    arguments["out"] = arguments["v"]
    assert step(**arguments) is arguments["v"]
    assert_right(call, written(arguments), FAMILY)


def test_a_result_is_made_if_none_is_given(step):
    call = make(2, 3, key_dim=256, value_dim=64, decay="channel")
    arguments = Upload(call).arguments
    assert_right(call, written(arguments | {"out": step(**arguments | {"out": None})}), FAMILY)


@every_decay
def test_the_gates_saturate(step, decay):
    call = make(9, 1, decay=decay, narrow=(), **FUSED)
    call["g"][:, 0].T[...] = -1e4, -90, -30, -9, 0, 3, 21, 90, 1e12
    call["beta"][:4, 1] = -1e4, -100, 100, 1e4
    check(step, call)


def test_under_a_key_of_zeros_and_no_decay_the_state_stays_as_it_was(step):
    call = make(2, 1, normalize=True)
    call["k"][:] = call["g"][:] = call["q"][1] = 0
    assert same_bits(check(step, call)["states"], call["states"])


def test_more_sequences_than_a_grid_has_rows(step):
    call = make(4, 1, heads=(1, 1), key_dim=64, value_dim=64)
    arguments, rows = Upload(call).arguments, [0, 35_000, 35_001, 70_000]
    for name in *TOKEN_ARRAYS, "state_slots":
        many = arguments[name].new_full((70_001, *call[name].shape[1:]), -1)
        many[rows], arguments[name] = arguments[name], many
    out = step(**arguments)
    assert_right(call, {"out": to_host(out[rows]), "states": to_host(arguments["states"])}, FAMILY)
    assert out.any(-1).sum() == len(rows)

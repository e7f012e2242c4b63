"""`scan_step` with several tokens, and with the arguments that only it takes."""

import numpy as np
import pytest

from tests.support.tensors import captured, to_device, to_host

from .device import Upload, assert_right, assert_rows_agree, check, run, same_bits, scattered
from .family import (
    INT32_MAX,
    INT32_MIN,
    TOKEN_ARRAYS,
    Case,
    comparisons,
    every_form,
    every_pool,
    every_variant,
    make_drafts,
    make_scan,
    make_step,
)

pytestmark = pytest.mark.gpu

EVERY_INPUT = {"skip": "channel", "gate": True, "limit": (0.02, 0.1)}
GENERAL = {"wide": ("B", "C"), "untied": ("dt", "A", "dt_bias")}


@pytest.mark.sanitizer
@every_variant("scan_step")
@every_pool
@pytest.mark.parametrize("form", [{}, GENERAL], ids=["drafts", "general"])
def test_every_kernel(step, axes, pool, form):
    case = Case((3,) * 3, heads=3, groups=1, pool=pool, **EVERY_INPUT, **form, **axes)
    check(step, make_drafts(case, accepted=(3, 1, 2)), layout=scattered(0))


@every_form
def test_each_argument(step, form):
    check(step, make_drafts(Case((4,) * 2, **form), accepted=(2, 4)))


@pytest.mark.parametrize("name", ["B", "C", "dt", "A", "dt_bias"])
def test_each_general_argument_alone(step, name):
    check(step, make_step(Case((1,) * 2, **{"wide" if name in "BC" else "untied": (name,)})))


@pytest.mark.parametrize(("tokens", "columns"), [(1, 1), (1, 4), (2, 5), (40, 40), (3, 70)])
def test_any_tokens_and_spare_columns(step, tokens, columns):
    case = Case((tokens,) * 3, heads=1, groups=1)
    check(step, make_drafts(case, (1, columns, (columns + 1) // 2), columns))


def test_without_accepted_the_start_is_column_0(step):
    check(step, make_drafts(Case((3,) * 2), accepted=None))


def test_one_token_needs_no_axis(step):
    call = make_drafts(Case((1,) * 2), accepted=(3, 1), columns=3)
    check(step, call | {name: call[name][:, 0] for name in call.keys() & TOKEN_ARRAYS})


@pytest.mark.parametrize("slots", [{"slots": (3, -1, 5)}, {"slots_in_order": True}], ids=str)
def test_a_single_slot_gets_the_last_state(step, slots):
    check(step, make_scan(Case((5,) * 3, pool="fp32", **slots)))


@pytest.mark.sanitizer
@every_pool
def test_padding_gives_zeros_and_a_bad_count_or_slot_nan(step, pool):
    accepted = 0, 4, INT32_MIN, INT32_MAX, 1, 2, 0, 2, 1, 3
    call = make_drafts(Case((3,) * len(accepted), pool=pool, **EVERY_INPUT), accepted)
    slots = call["state_slots"]
    slots[4, 2], slots[5, 1] = len(call["states"]), INT32_MAX
    slots[6], slots[7, 1] = -1, INT32_MIN  # padding, whatever its count
    slots[8, 1] = -1  # a state that is not wanted
    results = check(step, call)
    out = results["out"].astype(np.float32)
    assert np.isnan(out[:6]).all() and not out[6:8].any() and np.isfinite(out[8:]).all()
    kept = np.setdiff1d(np.arange(len(call["states"])), slots[8:])
    assert same_bits(results["states"][kept], call["states"][kept])


def test_drafts_have_the_bits_of_single_steps(step):
    call = make_drafts(Case((4,) * 2, **EVERY_INPUT), accepted=(1, 1))
    together, arguments = run(step, call), Upload(call).arguments
    slots = arguments["state_slots"][:, 0].contiguous()
    for t in range(4):
        token = {name: arguments[name][:, t] for name in TOKEN_ARRAYS}
        out = step(**arguments | token | {"state_slots": slots, "accepted": None})
        assert same_bits(to_host(out), together["out"][:, t])
        states = to_host(arguments["states"][slots.long()])
        assert same_bits(states, together["states"][call["state_slots"][:, t]])


def test_rejected_tokens_leave_no_trace(step):
    """Three rounds in one graph, against one scan of the tokens that were kept."""
    kept = 2, 1, 4
    whole = make_scan(Case((sum(kept),), pool="fp32", slots_in_order=True, **EVERY_INPUT))
    pool = to_device(np.repeat(whole["states"][:1], 4, axis=0))
    slots = to_device(np.array([[2, 0, 3, 1]], np.int32))
    rounds = []
    for first, count, last_count in zip(np.cumsum([0, *kept]), kept, (1, *kept), strict=False):
        drafts = {n: np.take(whole[n], first + np.arange(4), 1, mode="clip") for n in TOKEN_ARRAYS}
        drafts["x"][:, count:] = np.nan
        rounds.append(Upload(whole | drafts | {"accepted": np.array([last_count], np.int32)}))
    with captured() as graph:
        outs = [step(**each.arguments | {"states": pool, "state_slots": slots}) for each in rounds]
    graph.replay()
    states = whole["states"].copy()
    states[0] = to_host(pool)[1]
    out = np.concatenate([to_host(y)[:, :count] for y, count in zip(outs, kept, strict=True)], 1)
    assert_rows_agree(comparisons.comparisons(whole, {"out": out, "states": states}))


def test_the_result_may_replace_x(step):
    call = make_drafts(Case((4,) * 2, **EVERY_INPUT), accepted=(4, 2))
    arguments = Upload(call).arguments
    out = step(**arguments | {"out": arguments["x"]})
    assert_right(call, {"out": to_host(out), "states": to_host(arguments["states"])})

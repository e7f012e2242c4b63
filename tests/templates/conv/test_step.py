"""`causal_conv_step` against the convolution in float64."""

import numpy as np
import pytest

from ..mamba.device import same_bits
from ..mamba.family import INT32_MAX, INT32_MIN
from .device import assert_right, check, run, shifted, upload, written
from .family import Case, every_filter, every_pool, every_variant, make_step

pytestmark = pytest.mark.gpu


@pytest.mark.sanitizer
@every_variant
@every_pool
def test_every_kernel(step, axes, pool):
    for channels in 1032, 67:
        check(step, make_step(Case((1,) * 3, channels=channels, **pool, **axes)))
        drafts = Case((5,) * 3, channels=channels, accepted=(5, 1, 3), **pool, **axes)
        check(step, make_step(drafts))


@every_filter
def test_each_form_of_filter(step, form):
    check(step, make_step(Case((1,) * 2, **form)))


@every_pool
@pytest.mark.parametrize("history", [3, 4, 8, 16, 17])
def test_the_newest_columns_are_used_and_kept(step, pool, history):
    for tokens in 1, 2, 4, 9:
        check(step, make_step(Case((tokens,) * 2, history=history, **pool)))


@every_pool
@pytest.mark.parametrize("tokens", [1, 2, 4])
def test_a_step_may_have_fewer_drafts_than_the_last(step, pool, tokens):
    check(step, make_step(Case((tokens,) * 4, history=6, accepted=(1, 2, 3, 4), **pool)))


def test_without_slots_sequence_i_has_slot_i(step):
    check(step, make_step(Case((2,) * 3, slots_in_order=True, accepted=(2, 1, 2))))


@pytest.mark.sanitizer
@every_pool
def test_padding_gives_zeros_and_a_bad_count_or_slot_nan(step, pool):
    slots = -1, INT32_MIN, 11, INT32_MAX, 0, 1, 2, 3, 10
    accepted = 0, 1, 1, 1, 0, 4, INT32_MIN, INT32_MAX, 3
    call = make_step(Case((3,) * 9, slots=slots, accepted=accepted, **pool))
    call["x"][0] = np.nan
    results = check(step, call)
    out = results["out"].astype(np.float32)
    assert not out[:2].any() and np.isnan(out[2:8]).all() and np.isfinite(out[8]).all()
    assert same_bits(results["states"][:10], call["states"][:10])


@pytest.mark.sanitizer
@every_pool
@pytest.mark.parametrize("name", ["x", "out", "weight", "bias", "states"])
def test_an_array_needs_only_the_alignment_of_its_elements(step, pool, name):
    call = make_step(Case((2,) * 2, channels=520, accepted=(1, 2), **pool))
    aligned, results = run(step, call), check(step, call, shifted(name))
    assert all(same_bits(aligned[each], results[each]) for each in results)


@every_pool
@pytest.mark.parametrize("tokens", [1, 6])
def test_the_result_may_replace_x(step, pool, tokens):
    call = make_step(Case((tokens,) * 3, **pool))
    arguments = upload(call).arguments
    arguments["out"] = arguments["x"]
    assert step(**arguments) is arguments["x"]
    assert_right(call, written(arguments))


def test_more_sequences_than_a_grid_has_rows(step):
    check(step, make_step(Case((1,) * 70_001, channels=8, slots=(-1,) * 69_999 + (3, 0))))

"""`causal_conv` against the convolution in float64."""

import numpy as np
import pytest

from tests.support.tensors import to_host

from ..mamba.device import same_bits
from ..mamba.family import INT32_MAX, INT32_MIN
from .device import assert_right, check, run, scattered, shifted, upload
from .family import Case, every_filter, every_pool, every_variant, make_call

pytestmark = pytest.mark.gpu

# Fields of a Case, for each way in which threads share the work.
PATHS = {
    "vectors": {"channels": 1032},
    "single-channels": {"channels": 515},
    "along-tokens": {"channels": 131, "transposed": ("x", "out")},
}
every_path = pytest.mark.parametrize("path", PATHS.values(), ids=PATHS)


@pytest.mark.sanitizer
@every_variant
@every_path
def test_every_kernel(conv, axes, path):
    check(conv, make_call(Case((1, 2, 0, 5, 131), packed=True, padding=(2, 35), **path, **axes)))


@every_path
@pytest.mark.parametrize("length", [1, 2, 3, 4, 16, 33, 130])
def test_a_batch_of_any_length(conv, path, length):
    check(conv, make_call(Case((length,) * 3, **path)))


@every_filter
def test_each_form_of_filter(conv, form):
    check(conv, make_call(Case((37,), **form)))


@pytest.mark.sanitizer
@every_pool
@pytest.mark.parametrize("history", [3, 4, 9])
def test_short_sequences_keep_part_of_their_state(conv, pool, history):
    check(conv, make_call(Case((1, 2, 0, 5), packed=True, history=history, **pool)))


@pytest.mark.parametrize("states", [None, "initial_states"])
def test_final_states_are_made_without_a_pool(conv, states):
    case = Case((1, 2, 0, 5), packed=True, states=states, history=6, wide=("initial_states",))
    final = check(conv, make_call(case))["final_states"]
    assert (final.shape, final.dtype.name) == ((4, 72, 6 if states else 3), "bfloat16")


def test_final_states_may_be_the_callers_own(conv):
    call = make_call(Case((4,) * 2, states=None)) | {"return_final_states": False}
    check(conv, call | {"final_states": np.full((2, 6, 72), np.nan, np.float32).swapaxes(1, 2)})


def test_without_any_states_only_the_result_is_made(conv):
    call = make_call(Case((19,) * 2, states=None)) | {"return_final_states": False}
    out = conv(**upload(call).arguments | {"out": None})
    assert_right(call, {"out": to_host(out)})


@pytest.mark.parametrize("states", ["states", "initial_states"])
def test_a_new_sequence_does_not_read_its_slot(conv, states):
    has_initial = False, True, False, False
    check(conv, make_call(Case((1, 2, 0, 9), packed=True, states=states, has_initial=has_initial)))


def test_a_call_without_tokens_still_clears_new_states(conv):
    check(conv, make_call(Case((0, 0), has_initial=(True, False))))


def test_packed_tokens_may_have_a_batch_axis(conv):
    call = make_call(Case((7, 30), packed=True))
    check(conv, call | {name: call[name][None] for name in ("x", "out")})


@every_path
def test_many_short_sequences(conv, path):
    lengths = tuple(np.random.default_rng(0).integers(0, 6, 150).tolist())
    check(conv, make_call(Case(lengths, packed=True, **path)))


@pytest.mark.sanitizer
@every_path
@pytest.mark.parametrize("packed", [False, True])
def test_padding_gives_zeros_and_a_slot_beyond_the_pool_nan(conv, path, packed):
    slots = -1, 7, 8, INT32_MIN, 0, INT32_MAX
    call = make_call(Case((11,) * 6, packed=packed, slots=slots, **path))
    call["x"][np.s_[:11] if packed else 0] = np.nan
    out = check(conv, call)["out"].astype(np.float32).reshape(6, -1)
    assert not out[[0, 3]].any() and np.isnan(out[[2, 5]]).all()


@pytest.mark.sanitizer
@every_path
@pytest.mark.parametrize(
    ("offsets", "meant"),
    [
        ([-5, 20, 21, 90, INT32_MAX], [0, 20, 21, 50, 50]),
        ([0, 20, 31, 0, 0], [0, 20, 31, 31, 31]),
        ([4, 30, INT32_MIN, 10, 45], [4, 30, 30, 30, 45]),
    ],
    ids=["clamped", "padded-with-zeros", "out-of-order"],
)
def test_an_offset_is_clamped_and_never_below_an_earlier_one(conv, path, offsets, meant):
    call = make_call(Case((50, 0, 0, 0), packed=True, **path))
    results = run(conv, call | {"cu_seq_lens": np.array(offsets, np.int32)})
    assert_right(call | {"cu_seq_lens": np.array(meant)}, results)


@every_path
def test_nan_in_one_sequence_reaches_no_other(conv, path):
    call = make_call(Case((15, 17, 3, 20), packed=True, **path))
    call["x"][15:32] = np.nan
    out = check(conv, call)["out"].astype(np.float32)
    assert np.isfinite(np.delete(out, np.s_[15:32], axis=0)).all()


@pytest.mark.sanitizer
@pytest.mark.parametrize("name", ["x", "out", "weight", "bias", "states"])
def test_an_array_needs_only_the_alignment_of_its_elements(conv, name):
    call = make_call(Case((21, 2), packed=True, channels=520, transposed=("states",)))
    aligned, results = run(conv, call), check(conv, call, shifted(name))
    assert all(same_bits(aligned[each], results[each]) for each in results)


@pytest.mark.parametrize("unit", [1, 8])
def test_views_of_wider_arrays(conv, unit):
    check(conv, make_call(Case((40,) * 2, transposed=("states",))), scattered(0, unit))


def test_silu_saturates(conv):
    call = make_call(Case((8,), wide=("bias",)))
    call["bias"][:3] = -1e4, -100, 100
    check(conv, call)

"""`gated_delta_scan` against the recurrence in float64: sizes, inputs and layouts."""

import numpy as np
import pytest

from tests.support.tensors import to_host

from .device import Upload, as_one_projection, assert_right, check, run, scattered, written
from .family import FUSED, SCALARS, Case, cases, every_decay, every_form, every_variant, make_scan

pytestmark = pytest.mark.gpu


@every_variant("gated_delta_scan")
def test_every_variant_on_a_batch(scan, axes):
    check(scan, make_scan(Case((200, 200), **axes)))


@pytest.mark.sanitizer
@every_variant("gated_delta_scan")
def test_every_variant_with_every_argument(scan, axes):
    states = {"pool": "bf16", "has_initial": (True, False, True)}
    case = Case((70, 3, 64), True, (2, 5), heads=(1, 3), scale=0.3, **FUSED, **states, **axes)
    check(scan, make_scan(case), scatter=0)


@every_variant("gated_delta_scan")
def test_every_variant_on_a_long_sequence_whose_slot_it_overwrites(scan, axes):
    check(scan, make_scan(Case((1100,), heads=(1, 2), forgetting="weak", pool="fp32", **axes)))


@every_decay
@every_form
def test_each_argument(scan, form, decay):
    check(scan, make_scan(Case((150,), decay=decay, **form)))


@pytest.mark.parametrize("length", [1, 2, 15, 17, 63, 64, 65, 127, 128, 129, 191, 256, 257])
def test_lengths_around_the_ends_of_chunks(scan, length):
    check(scan, make_scan(Case((length,) * 2, forgetting="weak", initial="fp32")))


@pytest.mark.parametrize(
    ("heads", "batch"), [((1, 1), 3), ((3, 3), 2), ((1, 7), 2), ((3, 15), 1), ((8, 32), 5)], ids=str
)
def test_any_whole_ratio_of_heads(scan, heads, batch):
    check(scan, make_scan(Case((100,) * batch, heads=heads, forgetting="weak", initial="fp32")))


@pytest.mark.parametrize(
    ("length", "heads", "forgetting", "decay"),
    [
        (8191, (1, 2), "weak", "head"),
        (2049, (1, 7), "mixed", "head"),
        (1500, (2, 8), "strong", "head"),
        (3000, (2, 2), "weak", "channel"),
    ],
    ids=str,
)
def test_a_long_sequence_of_few_heads(scan, length, heads, forgetting, decay):
    case = Case((length,), heads=heads, forgetting=forgetting, decay=decay, initial="fp32")
    check(scan, make_scan(case))


def test_a_long_sequence_that_forgets_nothing(scan):
    """With no decay and faint writes, every token still owes much to the initial state."""
    call = make_scan(Case((4100,), heads=(1, 2), most_beta=0.02, initial="fp32"))
    call["g"][:] = 0
    check(scan, call)


@pytest.mark.sanitizer
@every_decay
def test_two_long_sequences_with_every_input(scan, decay):
    states = {"initial": "bf16", "has_initial": (False, True)}
    case = Case((1030, 1030), heads=(1, 2), decay=decay, forgetting="weak", **FUSED, **states)
    check(scan, make_scan(case))


@pytest.mark.sanitizer
@every_decay
@pytest.mark.parametrize("packed", [False, True])
def test_views_of_one_projection(scan, packed, decay):
    fields = {"heads": (3, 6), "decay": decay, "narrow": SCALARS, "pool": "fp32", **FUSED}
    call = make_scan(Case((90, 90), packed=packed, **fields))
    arguments = as_one_projection(Upload(call).arguments)
    scan(**arguments)
    assert_right(call, written(arguments))


def test_inputs_may_be_shared_by_the_batch(scan):
    call = make_scan(Case((80,) * 3))
    for name in "q", "k", "g":
        call[name][1:] = call[name][0]
    upload = Upload(call)
    shared = {n: upload.arguments[n][:1].expand(call[n].shape) for n in ("q", "k", "g")}
    assert_right(call, upload.results(scan(**upload.arguments | shared)))


def test_results_are_made_if_none_are_given(scan):
    call = make_scan(Case((70, 70), key_dim=64, value_dim=256, dtype="fp16", decay="channel"))
    out, final_states = scan(**Upload(call, scattered(call, 1)).arguments | {"out": None})
    assert_right(call, {"out": to_host(out), "final_states": to_host(final_states)})


@every_decay
@pytest.mark.parametrize("forgetting", cases.FORGETTING)
def test_weak_and_strong_decay(scan, forgetting, decay):
    check(scan, make_scan(Case((400,), decay=decay, forgetting=forgetting, initial="fp32")))


@every_decay
@pytest.mark.parametrize("log_decay", [0, -100, -np.inf])
def test_one_decay_at_every_token(scan, log_decay, decay):
    call = make_scan(Case((300,), decay=decay, initial="fp32"))
    call["g"][:] = log_decay
    check(scan, call)


@every_decay
@pytest.mark.parametrize("token", [0, 37, 63, 64])
def test_one_log_decay_of_minus_ten_thousand_among_ordinary_ones(scan, token, decay):
    """A running sum in fp32 would lose the ordinary ones that follow it."""
    call = make_scan(Case((200,), decay=decay, initial="fp32"))
    call["g"][0, token] = -1e4
    check(scan, call)


def test_channels_that_forget_everything_beside_those_that_forget_nothing(scan):
    call = make_scan(Case((200,), decay="channel", initial="fp32"))
    call["g"][..., ::3], call["g"][..., 1::3] = -100, 0
    check(scan, call)


@pytest.mark.parametrize("size", [1, 2.0**36])
@pytest.mark.parametrize("remembering", range(8))
def test_one_token_in_eight_remembers_and_the_others_forget_all(scan, remembering, size):
    """That token's decay is split into the largest and the smallest factors that there can be."""
    call = make_scan(Case((100,), decay="channel", normalize=True, likeness=0.5, initial="fp32"))
    call["q"] *= size
    call["k"] *= size
    call["g"][:] = -np.inf
    call["g"][:, remembering::8] = -0.1
    check(scan, call)


@every_decay
def test_a_log_decay_of_nan_is_not_hidden(scan, decay):
    call = make_scan(Case((100,), decay=decay))
    call["g"].reshape(100, 4, -1)[45, 1, -1] = np.nan
    out = run(scan, call)["out"].astype(np.float32)
    assert np.isnan(out[0, 45:, 1]).all()
    assert not np.isnan(out[0, :, [0, 2, 3]]).any()


@every_decay
@pytest.mark.parametrize("beta", [1, 2])
def test_a_chunk_of_equal_unit_keys_without_decay(scan, beta, decay):
    """Every overlap is β, so a series for the chunk's inverse would have terms beyond 10¹⁷."""
    call = make_scan(Case((64,), decay=decay, initial="fp32"))
    call["k"][:] = np.tile([0.125, 0, -0.125, 0], 32)
    call["g"][:], call["beta"][:] = 0, beta
    check(scan, call)


@every_decay
def test_errors_do_not_build_up_under_one_key_and_a_beta_of_two(scan, decay):
    """Each write reflects the state, so nothing erases them."""
    call = make_scan(Case((2048,), heads=(1, 2), decay=decay, normalize=True, initial="fp32"))
    call["q"][:] = call["k"][:] = call["k"][0, 0]
    call["g"][:], call["beta"][:] = 0, 2
    check(scan, call)


@every_decay
@pytest.mark.parametrize(("likeness", "most_beta"), [(0, 2), (0.5, 1), (0.5, 2), (0.9, 1)])
def test_keys_that_are_alike_and_beta_up_to_two(scan, likeness, most_beta, decay):
    fields = {"likeness": likeness, "most_beta": most_beta, "forgetting": "weak"}
    check(scan, make_scan(Case((300,), decay=decay, **fields)))


@every_decay
def test_under_keys_of_zeros_the_state_only_decays(scan, decay):
    call = make_scan(Case((100,), decay=decay, forgetting="weak", normalize=True, initial="fp32"))
    call["k"][:] = call["q"][:, 7] = 0
    final_states = check(scan, call)["final_states"]
    kept = np.exp(call["g"].sum(1)).reshape(1, 4, 1, -1)
    np.testing.assert_allclose(final_states, kept * call["initial_states"], rtol=0.01)


def test_the_gates_saturate(scan):
    call = make_scan(Case((130,), narrow=(), initial="fp32", **FUSED))
    call["g"][0, 10:20, 0] = -1e4, -90, -30, -9, 0, 3, 21, 90, 1e4, 1e12
    call["beta"][0, 70:74] = np.c_[[-1e4, -100, 100, 1e4]]
    check(scan, call)


@pytest.mark.parametrize("size", [2**-10, 2**12])
def test_fp16_queries_and_keys_of_any_size_are_normalised(scan, size):
    """Their squares and their products lie outside fp16's range."""
    call = make_scan(Case((130,), dtype="fp16", normalize=True))
    call["q"] *= size
    call["k"] *= size
    check(scan, call)


@pytest.mark.parametrize("key_length", [1 / 25, 1 / 4, 1, 25])
def test_fp16_values_in_the_thousands_do_not_overflow(scan, key_length):
    """A token writes its value over the length of its key."""
    call = make_scan(Case((130,), dtype="fp16", normalize=True))
    call["k"] *= key_length / 128**0.5
    call["v"] *= 2000
    check(scan, call)

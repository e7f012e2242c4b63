"""Wrong arguments and senseless combinations are refused by name, before any launch."""

import math

import numpy as np
import pytest

from ..fake_calls import array_names, on_device
from .family import FUSED, INPUTS, TOKEN_ARRAYS, Case, make_scan

LAYER = {"dtype": "fp16", "key_dim": 64, "value_dim": 64, **FUSED}
POOL = {"pool": "fp32", "has_initial": (True,) * 3}
NO_STATES_MADE = {"return_final_states": False}
CALLS = {
    "batch": make_scan(Case((5,) * 3, initial="fp16", **LAYER)) | NO_STATES_MADE,
    "packed": make_scan(Case((5, 1, 2), packed=True, decay="channel", **POOL, **LAYER)),
}
ARRAYS = [(call, name) for call in CALLS for name in array_names(CALLS[call])]
VARIANT = {"key_dim": 64, "value_dim": 64, "dtype": "fp16", "decay": ["head", "channel"]}

every_call = pytest.mark.parametrize("call", CALLS)


def is_vector(call, name):
    """Whether it is moved 16 bytes at a time."""
    return CALLS[call][name].shape[-1] == 64


@pytest.fixture
def delta(fake_calls):
    return fake_calls("gated_delta_scan", [VARIANT], CALLS)


@pytest.mark.parametrize(("call", "name"), ARRAYS)
def test_each_array_is_checked(delta, driver, call, name):
    driver.capabilities *= 2
    array = CALLS[call][name]
    wrong = [array.astype(np.float64), array[None, None], [1], on_device(name, array, device=1)]
    if array.itemsize > 1:
        wrong.append(on_device(name, array, offset=1))
    if is_vector(call, name):
        wide = np.concatenate([array, array[..., :2]], axis=-1)
        wrong += [on_device(name, array, offset=8), wide[..., :-2], array[::-1]]
    if is_vector(call, name) or name not in ("g", "beta"):
        wrong.append(array.repeat(2, -1)[..., ::2])
    for value in wrong:
        delta.refused(call, name, **{name: value})
    if name not in ("q", "v", "cu_seq_lens"):  # these set the sizes, so others get the blame
        delta.refuses_longer_axis(call, name, -1)


@pytest.mark.parametrize("name", ["g", "beta"])
def test_gates_by_head_need_only_the_alignment_of_their_elements(delta, name):
    array = CALLS["batch"][name]
    apart = on_device(name, array.repeat(3, -1)[..., ::3], offset=array.itemsize)
    assert delta.launched("batch", **{name: apart})


@every_call
@pytest.mark.parametrize("name", ["g", "beta", "A_log", "dt_bias"])
def test_gates_are_fp32_or_of_the_type_of_q(delta, call, name):
    for dtype in np.float32, np.float16:
        launch = delta.launched(call, **{name: CALLS[call][name].astype(dtype)})
        assert any(launch.arguments[f"{name}_is_fp32"]) == (dtype == np.float32)
    delta.refused(call, name, **{name: CALLS[call][name].astype("bfloat16")})


@every_call
def test_required_arrays_cannot_be_none(delta, call):
    for name in INPUTS:
        delta.refused(call, name, **{name: None})


@every_call
@pytest.mark.parametrize("key_heads", [0, 3, 8])
def test_value_heads_are_a_multiple_of_key_heads(delta, call, key_heads):
    keys = CALLS[call]["k"][..., :1, :].repeat(key_heads, -2)
    delta.refused(call, "v", q=keys, k=keys)


@every_call
def test_what_is_written_overlaps_nothing(delta, call):
    for name in CALLS[call].keys() & {"out", "states"}:
        array = CALLS[call][name]
        delta.refused(call, name, **{name: np.broadcast_to(array[:1], array.shape)})
        for other in set(array_names(CALLS[call])) - {name}:
            delta.refuses_overlap(call, name, other)


@every_call
def test_options_are_checked(delta, call):
    for value in "yes", None, 1.0, 2:
        delta.refused(call, "normalize_qk", normalize_qk=value)
        delta.refused(call, "beta_sigmoid", beta_sigmoid=value)
    for value in math.nan, math.inf, "1", True:
        delta.refused(call, "scale", scale=value)


@pytest.mark.parametrize(
    ("call", "blamed", "changes"),
    [
        ("batch", "dt_bias", {"A_log": None}),
        ("batch", "dt_bias", {"dt_bias": CALLS["packed"]["dt_bias"]}),
        ("batch", "q", {"cu_seq_lens": np.zeros(4, np.int32)}),
        ("batch", "out", {"out": on_device("v", CALLS["batch"]["v"])}),
        ("packed", "q", {"cu_seq_lens": None}),
        ("packed", "initial_states", {"initial_states": CALLS["batch"]["initial_states"]}),
        ("packed", "return_final_states", {"return_final_states": True}),
        ("packed", "state_slots", {"states": None}),
        ("packed", "has_initial_state", {"states": None, "state_slots": None}),
        ("packed", "states", {"states": CALLS["packed"]["states"][:2], "state_slots": None}),
    ],
)
def test_senseless_combinations(delta, call, blamed, changes):
    delta.refused(call, blamed, **changes)


def test_new_lengths_need_no_new_plan_and_launch_as_one_would(delta):
    def resized(tokens, sequences):
        counts = dict.fromkeys(TOKEN_ARRAYS, tokens) | {"cu_seq_lens": sequences + 1}
        counts |= {"state_slots": sequences, "has_initial_state": sequences}
        like = CALLS["packed"]
        arrays = {n: np.empty((c, *like[n].shape[1:]), like[n].dtype) for n, c in counts.items()}
        return arrays | {"workspace": np.empty(1 << 28, np.uint8)}  # or scratch memory would move

    sizes = (8, 3), (2, 2), (700, 2), (40_000, 2), (5000, 300)
    delta.needs_one_plan("packed", [resized(*size) for size in sizes])


def test_a_scan_without_tokens_launches_only_for_states(delta, driver):
    delta("batch", **{name: CALLS["batch"][name][:, :0] for name in TOKEN_ARRAYS})
    assert not driver.launches
    assert delta.launched("packed", **{name: CALLS["packed"][name][:0] for name in TOKEN_ARRAYS})


@every_call
def test_a_missing_variant_names_the_command_that_adds_it(delta, cubinet, call):
    wider = {name: CALLS[call][name].repeat(2, -1) for name in ("v", "out")}
    for name in CALLS[call].keys() & {"states", "initial_states"}:
        wider[name] = CALLS[call][name].repeat(2, -2)
    with pytest.raises(cubinet.KernelNotFound, match=r"--add .*gated_delta_s.*value_dim=128"):
        delta(call, **wider)

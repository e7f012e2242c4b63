"""Wrong arguments and senseless combinations are refused by name, before any launch."""

import math

import numpy as np
import pytest

from ..fake_calls import array_names, on_device
from .family import FUSED, INPUTS, TOKEN_ARRAYS, Case, make_drafts, make_scan, make_step

LAYER = {"dtype": "fp16", "key_dim": 64, "value_dim": 64, **FUSED}
POOL = {"pool": "fp32", "has_initial": (True,) * 3}
NO_STATES_MADE = {"return_final_states": False}
STEPS = {
    "step": make_step(Case((1,) * 3, **LAYER)),
    "drafts": make_drafts(Case((2,) * 3, decay="channel", pool="fp16", **LAYER)),
}
CALLS = {
    **STEPS,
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
def delta(fake_calls, call):
    """Of the operation that `call` is for."""
    family = "gated_delta_step" if call in STEPS else "gated_delta_scan"
    return fake_calls(family, [VARIANT], CALLS)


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
        delta.refuses_longer_axis(call, name, 0 if name == "state_slots" else -1)


@pytest.mark.parametrize("call", ["step", "batch"])
@pytest.mark.parametrize("name", ["g", "beta"])
def test_gates_by_head_need_only_the_alignment_of_their_elements(delta, call, name):
    array = CALLS[call][name]
    apart = on_device(name, array.repeat(3, -1)[..., ::3], offset=array.itemsize)
    assert delta.launched(call, **{name: apart})


@every_call
@pytest.mark.parametrize("name", ["g", "beta", "A_log", "dt_bias"])
def test_gates_are_fp32_or_of_the_type_of_q(delta, call, name):
    for dtype in np.float32, np.float16:
        launch = delta.launched(call, **{name: CALLS[call][name].astype(dtype)})
        assert any(launch.arguments[f"{name}_is_fp32"]) == (dtype == np.float32)
    delta.refused(call, name, **{name: CALLS[call][name].astype("bfloat16")})


@every_call
def test_required_arrays_cannot_be_none(delta, call):
    for name in *INPUTS, *["states"] * (call in STEPS):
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
        ("step", "states", {"states": CALLS["step"]["states"][:2], "state_slots": None}),
        ("step", "accepted", {"accepted": CALLS["drafts"]["accepted"]}),
        ("drafts", "accepted", {"state_slots": None}),
        ("drafts", "state_slots", {"state_slots": CALLS["drafts"]["state_slots"][:, :1]}),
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


@pytest.mark.parametrize("call", CALLS)
def test_new_sizes_need_no_new_plan_and_launch_as_one_would(delta, call):
    def resized(tokens, sequences):
        like = CALLS[call]
        counts = dict.fromkeys(set(array_names(like)) - {"A_log", "dt_bias"}, sequences)
        if call == "packed":
            counts |= dict.fromkeys(TOKEN_ARRAYS, tokens) | {"cu_seq_lens": sequences + 1}
        arrays = {n: np.empty((c, *like[n].shape[1:]), like[n].dtype) for n, c in counts.items()}
        return arrays | {"workspace": np.empty(1 << 28, np.uint8)}  # or scratch memory would move

    sizes = (8, 3), (2, 2), (700, 2), (40_000, 2), (5000, 300)
    delta.needs_one_plan(call, [resized(*size) for size in sizes])


@pytest.mark.parametrize(
    ("call", "none", "launches"),
    [
        ("drafts", np.s_[:, :0], 0),
        ("batch", np.s_[:, :0], 0),
        ("packed", np.s_[:0], 1),  # the pool's states that are not initial become zero
    ],
)
def test_a_call_without_tokens_launches_only_for_states(delta, driver, call, none, launches):
    delta(call, **{name: CALLS[call][name][none] for name in TOKEN_ARRAYS})
    assert len(driver.launches) == launches


@pytest.mark.parametrize("call", ["drafts"])
def test_only_several_tokens_or_slots_need_the_kernel_for_drafts(delta, call):
    one_token = {name: CALLS[call][name][:, :1] for name in TOKEN_ARRAYS}
    one_slot = {"state_slots": None, "accepted": None}
    for changes in {}, one_token, one_slot:
        assert delta.launched(call, **changes).kernel == "drafts_fp16"
    assert delta.launched(call, **one_token, **one_slot).kernel == "step_fp16"


@every_call
def test_a_missing_variant_names_the_command_that_adds_it(delta, cubinet, call):
    wider = {name: CALLS[call][name].repeat(2, -1) for name in ("v", "out")}
    for name in CALLS[call].keys() & {"states", "initial_states"}:
        wider[name] = CALLS[call][name].repeat(2, -2)
    with pytest.raises(cubinet.KernelNotFound, match=r"--add .*gated_delta_s.*value_dim=128"):
        delta(call, **wider)

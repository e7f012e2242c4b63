"""What is launched for a call, and that wrong ones are refused by name before any launch."""

import numpy as np
import pytest

from ..fake_calls import array_names, on_device
from .family import FAMILIES, Case, make_call, make_step

AXES = {"width": 3, "dtype": "fp16"}  # a type that keeps its strides on the fake driver
ONE_POOL = {"has_initial": (True,) * 3, **AXES}
CALLS = {
    "batch": make_call(Case((5,) * 3, states="initial_states", **AXES)),
    "packed": make_call(Case((5, 1, 2), packed=True, **ONE_POOL)),
    "step": make_step(Case((1,) * 3, **AXES)),
    "drafts": make_step(Case((4,) * 3, accepted=(1, 2, 3), **AXES)),
}
CALLS["batch"] |= {"return_final_states": False, "final_states": CALLS["batch"]["initial_states"]}
ARRAYS = [(call, name) for call in CALLS for name in array_names(CALLS[call])]

every_call = pytest.mark.parametrize("call", CALLS)


@pytest.fixture
def calls(fake_calls, call):
    return fake_calls(FAMILIES[call in ("step", "drafts")], [AXES], CALLS)


def transposed(array):
    return np.ascontiguousarray(array.swapaxes(-1, -2)).swapaxes(-1, -2)


def number(launch, name):
    return int.from_bytes(launch.arguments[name], "little")


@every_call
def test_a_call_is_one_launch_on_its_arrays(calls, call):
    launch = calls.launched(call)
    for name in array_names(CALLS[call]):
        is_pool = name == "states" and call == "packed"
        for parameter in ("initial_states", "final_states") if is_pool else (name,):
            assert number(launch, parameter) == on_device(name, CALLS[call][name]).address
    assert launch.dependent and number(launch, "silu") and number(launch, "is_dense")
    assert not number(calls.launched(call, activation=None), "silu")


@pytest.mark.parametrize(
    ("call", "names", "kernel", "is_dense"),
    [
        ("batch", (), "along_channels", True),
        ("batch", ("x",), "along_channels", False),
        ("batch", ("weight",), "along_channels", False),
        ("batch", ("x", "out"), "along_tokens", False),
        ("packed", ("x", "out"), "along_tokens", False),
        ("drafts", (), "history_same", True),
        ("drafts", ("states",), "channels_same", True),
        ("drafts", ("states", "out"), "channels_same", False),
    ],
)
def test_the_contiguous_axis_chooses_the_kernel(calls, call, names, kernel, is_dense):
    launch = calls.launched(call, **{name: transposed(CALLS[call][name]) for name in names})
    assert (launch.kernel, number(launch, "is_dense")) == (kernel, is_dense)


@pytest.mark.parametrize("call", ["step"])
@pytest.mark.parametrize(
    ("history", "used", "is_dense"), [(8, 8, True), (9, 9, False), (4, 2, False)]
)
def test_only_a_short_history_without_gaps_is_staged(calls, call, history, used, is_dense):
    launch = calls.launched(call, states=np.zeros((5, 72, history), np.float32)[..., :used])
    assert (launch.kernel, number(launch, "is_dense")) == ("history_fp32", is_dense)


@pytest.mark.parametrize("call", ["packed", "step"])
def test_new_sizes_need_no_new_plan(calls, call):
    def resized(tokens, sequences):
        rows = tokens if call == "packed" else sequences
        sizes = {"x": rows, "out": rows, "cu_seq_lens": sequences + 1}
        sizes |= dict.fromkeys(("state_slots", "has_initial_state"), sequences)
        arrays = {name: CALLS[call][name] for name in sizes.keys() & CALLS[call].keys()}
        return {n: np.empty((sizes[n], *a.shape[1:]), a.dtype) for n, a in arrays.items()}

    calls.needs_one_plan(call, [resized(*size) for size in [(8, 3), (1, 1), (40_000, 300)]])


@pytest.mark.parametrize(("call", "launches"), [("batch", 1), ("drafts", 0)])
def test_a_call_without_tokens_launches_only_for_final_states(calls, driver, call, launches):
    calls(call, **{name: CALLS[call][name][:, :0] for name in ("x", "out")})
    assert len(driver.launches) == launches


@pytest.mark.parametrize(("call", "name"), ARRAYS)
def test_each_array_is_checked(calls, driver, call, name):
    driver.capabilities *= 2
    array = CALLS[call][name]
    wrong = [array.astype(np.float64), array[None, None], [1], on_device(name, array, device=1)]
    if array.itemsize > 1:
        wrong.append(on_device(name, array, offset=1))
    if name not in ("x", "cu_seq_lens", "states"):  # these set the sizes
        wrong.append(array[1:])
    for value in wrong:
        calls.refused(call, name, **{name: value})


@every_call
def test_what_is_written_overlaps_nothing(calls, call):
    arrays = CALLS[call]
    for name in arrays.keys() & {"out", "states", "final_states"}:
        calls.refused(call, name, **{name: np.broadcast_to(arrays[name][:1], arrays[name].shape)})
        for other in set(array_names(arrays)) - {name}:
            calls.refuses_overlap(call, name, other)


@every_call
def test_only_a_step_may_replace_x(calls, call):
    out = on_device("x", CALLS[call]["x"])
    if call in ("step", "drafts"):
        assert calls(call, out=out) is out
    else:
        calls.refused(call, "out", out=out)


@every_call
@pytest.mark.parametrize("activation", ["swish", "", True, False, ["silu"]], ids=str)
def test_the_activation_is_none_or_silu(calls, call, activation):
    calls.refused(call, "activation", activation=activation)


@every_call
@pytest.mark.parametrize("width", [0, 1, 5])
def test_other_widths_are_refused(calls, call, width):
    calls.refused(call, f"width of {width}", weight=np.zeros((72, width), np.float16))


@pytest.mark.parametrize(
    ("call", "blamed", "changes"),
    [
        ("step", "history of 1", {"states": CALLS["step"]["states"][..., :1]}),
        ("packed", "history of 1", {"states": CALLS["packed"]["states"][..., :1]}),
        ("drafts", "need 5", {"states": CALLS["drafts"]["states"][..., :4]}),
        ("drafts", "state_slots", {"state_slots": np.zeros((3, 4), np.int32)}),
        ("step", "states", {"states": CALLS["step"]["states"][:2], "state_slots": None}),
        ("step", "states", {"states": None}),
        ("batch", "final_states", {"final_states": np.zeros((3, 72, 3), np.float32)}),
        (
            "batch",
            "has_initial_state",
            {"initial_states": None, "has_initial_state": np.ones(3) > 0},
        ),
        ("packed", "initial_states", {"initial_states": CALLS["batch"]["initial_states"]}),
        ("packed", "state_slots", {"states": None}),
    ],
)
def test_senseless_combinations(calls, call, blamed, changes):
    calls.refused(call, blamed, **changes)

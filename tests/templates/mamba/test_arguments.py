"""Wrong arguments and senseless combinations are refused by name, before any launch."""

import math
import struct

import numpy as np
import pytest

from tests.support.samples import CudaArray

from .family import TOKEN_ARRAYS, Case, make_drafts, make_scan, make_step

INPUTS = {"dtype": "fp16", "skip": "channel", "gate": True}
POOL = {"pool": "fp32", "has_initial": (True,) * 3}
CALLS = {
    "step": make_step(Case((1,) * 3, **INPUTS)),
    "batch": make_scan(Case((5,) * 3, initial="fp16", **INPUTS)) | {"return_final_states": False},
    "packed": make_scan(Case((5, 1, 2), packed=True, **POOL, **INPUTS)),
}
ARRAYS = [(c, n) for c in CALLS for n, value in CALLS[c].items() if isinstance(value, np.ndarray)]
VECTORS = [(c, n) for c, n in ARRAYS if n in ("x", "z", "B", "C", "out") or n.endswith("states")]

every_call = pytest.mark.parametrize("call", CALLS)
every_array = pytest.mark.parametrize(("call", "name"), ARRAYS)
every_vector = pytest.mark.parametrize(("call", "name"), VECTORS)


def on_device(name, like, device=0, offset=0):
    """Takes the shape, strides and dtype of a NumPy array. Each name has its own address."""
    offset += (1 + sorted({"accepted", *(name for _, name in ARRAYS)}).index(name)) << 32
    return CudaArray(like.shape, like.dtype.str, like.strides, device=device, offset=offset)


@pytest.fixture
def invoke(build_variants, cubinet, open_folder):
    """Calls on the fake driver with one of CALLS, changed."""
    variants = {family: [{"dtype": "fp16"}] for family in ("scan_step", "chunk_scan")}
    fixed = {"stream": 0, "catalog": open_folder(build_variants("sm_90a", variants))}

    def call(name, **changes):
        arguments = CALLS[name] | fixed | changes
        arrays = {n: on_device(n, v) for n, v in arguments.items() if isinstance(v, np.ndarray)}
        return (cubinet.scan_step if name == "step" else cubinet.chunk_scan)(**arguments | arrays)

    return call


@pytest.fixture
def refused(invoke, cubinet, driver):
    """Asserts that the changed call is refused by name, also when the valid one has just run."""

    def check(call, blamed, **changes):
        invoke(call)
        launches = len(driver.launches)
        with pytest.raises(cubinet.ArgumentError, match=rf"\b{blamed}\b"):
            invoke(call, **changes)
        assert len(driver.launches) == launches

    return check


@pytest.mark.parametrize("pool", ["fp32", "fp16"])
def test_a_step_is_one_launch_of_its_pools_kernel(invoke, driver, pool):
    states = CALLS["step"]["states"].astype(pool.replace("fp", "float"))
    invoke("step", states=states, z=None, dt_limit=[0.25, 1e300])
    (launch,) = driver.launches
    assert launch.kernel == f"step_{pool}" and launch.dependent and launch.grid[1:] == (3, 1)
    assert launch.arguments["z"] == bytes(8)
    assert launch.arguments["x"] == struct.pack("<Q", on_device("x", states).address)
    limits = launch.arguments["dt_min"] + launch.arguments["dt_max"]
    assert struct.unpack("<2f", limits) == (0.25, math.inf)


DRAFTS = make_drafts(Case((2,) * 3, **INPUTS), accepted=(1, 2, 3), columns=3)


@pytest.mark.parametrize(
    ("changes", "kernel"),
    [
        (DRAFTS, "drafts_fp32"),
        (DRAFTS | {"state_slots": None, "accepted": None}, "drafts_fp32"),
        ({"state_slots": DRAFTS["state_slots"]}, "drafts_fp32"),
        ({name: CALLS["step"][name][:, None] for name in TOKEN_ARRAYS}, "step_fp32"),
        (DRAFTS | {"C": DRAFTS["C"].astype(np.float32)}, "general"),
        ({"dt": CALLS["step"]["x"]}, "general"),
    ],
)
def test_a_step_takes_the_simplest_kernel_that_will_do(invoke, driver, changes, kernel):
    invoke("step", **changes)
    assert [launch.kernel for launch in driver.launches] == [kernel]


@pytest.mark.parametrize(
    ("blamed", "changes"),
    [
        ("accepted", {"state_slots": None}),
        ("accepted", {"state_slots": DRAFTS["accepted"]}),
        ("accepted", {"accepted": DRAFTS["accepted"][:2]}),
        ("accepted", {"accepted": DRAFTS["accepted"].astype(np.int64)}),
        ("state_slots", {"state_slots": DRAFTS["state_slots"][:, :1]}),
        ("dt", {"dt": CALLS["step"]["dt"]}),
    ],
)
def test_drafts_that_make_no_sense(refused, blamed, changes):
    refused("step", blamed, **DRAFTS | changes)


@pytest.mark.parametrize(("call", "tokens"), [("batch", (3, 5)), ("packed", (1, 8))])
def test_a_scan_is_one_launch_on_its_arrays(invoke, driver, call, tokens):
    invoke(call)
    (launch,) = driver.launches
    given = {name: int.from_bytes(value, "little") for name, value in launch.arguments.items()}
    sizes = [given[name] for name in ("sequences", "length", "tokens", "heads", "group_heads")]
    assert sizes == [3, tokens[1], math.prod(tokens), 4, 2]
    for name in TOKEN_ARRAYS:
        assert given[name] == on_device(name, CALLS[call][name]).address
    states = "states" if call == "packed" else "initial_states"
    assert given["initial_states"] == on_device(states, CALLS[call][states]).address
    assert given["final_states"] == (given["initial_states"] if call == "packed" else 0)
    assert [entry[2] for entry in driver.tensor_maps] == [given[n] for n in ("x", "B", "C", "out")]


def test_new_lengths_need_no_new_plan_and_launch_as_one_would(invoke, cubinet, driver, monkeypatch):
    def resized(tokens, sequences):
        call, arrays = CALLS["packed"], {"cu_seq_lens": np.empty(sequences + 1, np.int32)}
        for name in *TOKEN_ARRAYS, "state_slots", "has_initial_state":
            count = tokens if name in TOKEN_ARRAYS else sequences
            arrays[name] = np.empty((count, *call[name].shape[1:]), call[name].dtype)
        return arrays

    lookup, plans = cubinet._calls.lookup, []
    make_plan = lookup.make_plan
    monkeypatch.setattr(lookup, "make_plan", lambda *given: plans.append(1) or make_plan(*given))
    sizes = (8, 3), (1, 1), (700, 1), (40_000, 2), (5000, 300)
    for size in sizes:
        invoke("packed", **resized(*size))
    assert len(plans) == 1
    for size in sizes:
        cubinet._calls.operation.OPERATIONS["chunk_scan"].forget_plans()
        invoke("packed", **resized(*size))
    for launch in driver.launches:
        launch.arguments["scratch"] = any(launch.arguments["scratch"])  # it moves as it grows
    assert driver.launches[: len(sizes)] == driver.launches[len(sizes) :]


@pytest.mark.parametrize(
    ("call", "changes", "launches"),
    [
        ("step", {"state_slots": None}, 0),
        ("batch", {}, 0),
        ("packed", {}, 1),  # the pool's states that are not initial become zero
    ],
)
def test_a_call_without_tokens_launches_only_for_states(invoke, driver, call, changes, launches):
    none = np.s_[:, :0] if call == "batch" else np.s_[:0]
    invoke(call, **changes, **{name: CALLS[call][name][none] for name in TOKEN_ARRAYS})
    assert len(driver.launches) == launches


@every_array
def test_each_array_is_checked(refused, call, name):
    array = CALLS[call][name]
    refused(call, name, **{name: array.astype(np.float64)})
    refused(call, name, **{name: array[None, None]})
    refused(call, name, **{name: "an array"})
    refused(call, name, **{name: on_device(name, array, device=1)})
    if name not in ("dt", "D", *["A", "dt_bias"] * (call == "step")):
        refused(call, name, **{name: np.repeat(array, 2, axis=-1)[..., ::2]})
    if array.itemsize > 1:
        refused(call, name, **{name: on_device(name, array, offset=1)})
    if name not in ("x", "B", "cu_seq_lens"):  # these set the sizes, so others get the blame
        refused(call, name, **{name: np.ascontiguousarray(array[..., 1:])})


@every_vector
def test_vectors_are_aligned_to_sixteen_bytes(refused, call, name):
    array = CALLS[call][name]
    refused(call, name, **{name: on_device(name, array, offset=8)})
    refused(call, name, **{name: np.concatenate([array, array[..., :2]], axis=-1)[..., :-2]})
    refused(call, name, **{name: array[::-1]})


@every_call
def test_dt_needs_only_the_alignment_of_its_elements(invoke, driver, call):
    invoke(call, dt=on_device("dt", np.repeat(CALLS[call]["dt"], 3, axis=-1)[..., ::3], offset=2))
    assert len(driver.launches) == 1


def test_d_may_be_expanded_along_dim_as_mamba_ssm_passes_it(invoke, driver):
    skip = CALLS["step"]["D"][:, 0].copy()
    invoke("step", D=skip)
    invoke("step", D=np.broadcast_to(skip[:, None], CALLS["step"]["D"].shape))
    plain, expanded = driver.launches
    assert expanded.arguments == plain.arguments


@every_call
def test_required_arrays_cannot_be_none(refused, call):
    for name in ("x", "dt", "A", "B", "C", "out", *["states"] * (call == "step")):
        refused(call, name, **{name: None})


@every_call
def test_heads_are_a_multiple_of_groups(refused, call):
    three = np.repeat(CALLS[call]["B"][..., :1, :], 3, axis=-2)
    refused(call, "B", B=three, C=three)
    refused(call, "B", B=three[..., :0, :], C=three[..., :0, :])


@every_call
def test_what_is_written_cannot_overlap_itself_or_be_an_input(refused, call):
    for name in CALLS[call].keys() & {"out", "states"}:
        array = CALLS[call][name]
        refused(call, name, **{name: np.broadcast_to(array[:1], array.shape)})
        repeated = np.lib.stride_tricks.as_strided(array, strides=(16, *array.strides[1:]))
        refused(call, name, **{name: repeated})
        for other in (other for each, other in ARRAYS if each == call and other != name):
            refused(call, other, **{name: on_device(other, array, offset=16 - array.nbytes)})


def test_only_a_step_may_replace_x(invoke, refused):
    for call in ("batch", "packed"):
        refused(call, "out", out=on_device("x", CALLS[call]["x"]))
    x = CALLS["step"]["x"]
    refused("step", "out", out=on_device("x", np.repeat(x, 2, axis=0)[::2]))
    out = on_device("x", x)
    assert invoke("step", out=out) is out


@every_call
@pytest.mark.parametrize(
    "limit",
    [
        None,
        1.0,
        (1.0,),
        (0, 1, 2),
        (-0.1, 1),
        (2, 1),
        (math.nan, 1),
        (0, math.nan),
        (math.inf,) * 2,
        ("0", 1),
        ([], 1),
    ],
    ids=str,
)
def test_dt_limit_is_an_ordered_pair_from_zero_up(refused, call, limit):
    refused(call, "dt_limit", dt_limit=limit)


@pytest.mark.parametrize("value", ["yes", None, 1.0, 2, []], ids=str)
def test_flags_are_true_or_false(refused, value):
    refused("step", "dt_softplus", dt_softplus=value)
    refused("batch", "dt_softplus", dt_softplus=value)
    refused("batch", "return_final_states", return_final_states=value)


@pytest.mark.parametrize(
    ("call", "blamed", "changes"),
    [
        ("packed", "initial_states", {"initial_states": CALLS["batch"]["initial_states"]}),
        ("packed", "return_final_states", {"return_final_states": True}),
        ("packed", "state_slots", {"states": None}),
        ("packed", "has_initial_state", {"states": None, "state_slots": None}),
        ("packed", "states", {"states": CALLS["packed"]["states"][:2], "state_slots": None}),
        ("step", "states", {"states": CALLS["step"]["states"][:2], "state_slots": None}),
        ("packed", "cu_seq_lens", {"cu_seq_lens": np.zeros(0, np.int32)}),
        ("packed", "state_slots", {"cu_seq_lens": np.zeros(3, np.int32)}),
        ("packed", "x", {"cu_seq_lens": None}),
        ("batch", "x", {"cu_seq_lens": np.zeros(4, np.int32)}),
        ("batch", "final_states", {"return_final_states": True}),  # needs PyTorch or CuPy
        ("batch", "stream", {"stream": None}),
        ("step", "catalog", {"catalog": "artifacts"}),
    ],
)
def test_senseless_combinations(refused, call, blamed, changes):
    refused(call, blamed, **changes)


def test_too_many_tokens(invoke, cubinet):
    def repeated(array):
        return np.broadcast_to(array[:, :1], (3, 2**29, *array.shape[2:]))

    arrays = {name: repeated(CALLS["batch"][name]) for name in TOKEN_ARRAYS}
    with pytest.raises(cubinet.ArgumentError, match="x has 1610612736 tokens; the limit"):
        invoke("batch", **arrays | {"out": None})


def test_a_missing_variant_names_the_command_that_adds_it(invoke, cubinet):
    smaller = {name: CALLS["step"][name][..., :64] for name in ("states", "B", "C")}
    with pytest.raises(cubinet.KernelNotFound, match=r"--add .*scan_step:.*state_size=64"):
        invoke("step", **smaller)

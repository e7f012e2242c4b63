"""A user's own kernels, and what every exported library does: loading, refusing and explaining."""

import ctypes
import math
import threading

import pytest
from cuda.bindings import driver as real

from benchmarks.ops.exported import C99, Workspace
from cubinet_build.export import Array, Library, Real, Size, Tiles, ceil_div, maximum
from cubinet_build.export.freezing import freeze
from tests.support.samples import kernel, variant, write_catalog

from .on_fake import WORKSPACE, compile_on_stub
from .sizes import seeded_sizes

pytestmark = pytest.mark.filterwarnings("error")

SCALARS = {kind: kind for kind in ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64")}
KERNELS = (
    kernel("scalars", SCALARS | {"f32": "f32", "f64": "f64", "flag": "bool", "last": "u64"}),
    kernel(
        "tiles",
        {"stream": "const f32*", "absent": "pointer", "map": "tensor_map", "row": "tensor_map"},
        cluster=(4, 4, 1),
        shared_bytes=200_000,
        dependent_launch=True,
        facts={"tile": 64},
    ),
    kernel("counts", {"scratch": "u32*", "report": "u64*"}, scratch_bytes=30_000_000),
    kernel("bare"),
)

library = Library("toy", gpu="sm_90", sm_count=132)
n, rows = Size("n", 300, least=-300), Size("rows", 5000)
alpha = Real("alpha", least=-1e30, most=1e30)


@library.kernel("toy", name="scalars")
def scalars(facts):
    integers = {
        "i8": n,
        "u8": n % 256,
        "i16": -n,
        "u16": maximum(n, -n),
        "i32": n << 20,
        "u32": n * n,
    }
    wide = {"i64": n << 50, "u64": (n + 300) << 50, "last": 2**64 - 1}
    return 1, {**integers, **wide, "f32": alpha, "f64": n, "flag": n > 3}


@library.kernel("toy", name="tiles")
def tiles(facts):
    array = Array("bf16", 3, rows, 256, strides=(512 * rows, 512, 1))
    return (4 * ceil_div(rows, facts["tile"]), 8), {
        "stream": Array("fp32", rows),
        "absent": None,
        "map": Tiles(array, (1, facts["tile"], 64), swizzle=128),
        "row": Tiles(Array("fp8_e4m3", rows + 1), [32]),
    }


@library.kernel("toy", name="counts")
def counts(facts):
    return 2, {"report": Array("uint64", rows)}


@library.kernel("toy", name="bare")
def bare(facts):
    return (1, 2, 3), {}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_catalog(
        tmp_path_factory.mktemp("catalog"), variant("sm_90a", *KERNELS, least_driver=12_080)
    )


@pytest.fixture(scope="module", params=[C99, ("g++", "-std=c++11")], ids=["c99", "c++"])
def compiled(request, folder, tmp_path_factory):
    frozen = freeze(library, folder)
    return frozen, compile_on_stub(frozen, tmp_path_factory.mktemp("c"), request.param), folder


@pytest.fixture
def pair(pair_of, compiled):
    return pair_of(*compiled)


@pytest.mark.parametrize("name", ["scalars", "tiles", "bare"])
def test_launches_and_refusals_are_pythons(pair, name):
    outcomes = set()
    for sizes in seeded_sizes(pair.exported.functions[name].variables, 100):
        seen = pair.in_c(name, sizes)
        assert seen == pair.in_python(name, sizes), sizes
        outcomes.add(type(seen))
    assert outcomes == ({tuple} if name == "bare" else {tuple, str})


def test_a_cluster_and_dependent_launch_carry_over(pair):
    (launch,), _ = pair.in_c("tiles", {"rows": 65})
    assert (launch.grid, launch.cluster, launch.dependent) == ((8, 8, 1), (4, 4, 1), True)


def test_the_workspace_is_cleared_unless_it_is_said_to_be_zeroed(pair):
    size = ctypes.c_size_t()
    assert pair.exported["workspace_bytes"](ctypes.byref(size)) == 0 and size.value == 30_000_000
    for is_zeroed in False, True:
        workspace = Workspace(WORKSPACE, size.value + 1, is_zeroed)
        (launch,), cleared = pair.in_c("counts", {"rows": 2}, workspace=workspace)
        assert launch.arguments["scratch"] == WORKSPACE.to_bytes(8, "little")
        assert cleared == ([] if is_zeroed else [(WORKSPACE, size.value, pair.stream)])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"sizes": {"rows": 5001}}, "rows must be from 0 to 5000, not 5001"),
        ({"sizes": {"rows": -(2**63)}}, f"rows must be from 0 to 5000, not {-(2**63)}"),
        ({"addresses": {"report": 0x1004}}, "report must be aligned to 8 bytes: 0x1004"),
        ({"addresses": {"report": 0}}, "report is null"),
        ({"workspace": Workspace(0, 1 << 30)}, "workspace is null"),
        ({"workspace": Workspace(0x1008, 1 << 30)}, "workspace must be aligned to 16 bytes"),
        ({"workspace": Workspace(WORKSPACE, 9)}, "workspace has 9 bytes, and this call needs 3000"),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_is_queued(pair, changes, words):
    assert pair.in_c("counts", **{"sizes": {"rows": 1}} | changes).startswith(words)


def test_only_an_empty_array_may_be_null_and_no_number_nan(pair):
    assert len(pair.in_c("counts", {"rows": 0}, {"report": 0})[0]) == 1
    assert pair.in_c("scalars", {"n": 0, "alpha": math.nan}).startswith("alpha must be from")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"capabilities": [(10, 0)]}, 'and this is gpu="sm_100", sm_count=132'),
        ({"sm_count": 114}, 'gpu="sm_90", sm_count=132, and this is gpu="sm_90", sm_count=114'),
        ({"version": 12_040}, "needs a driver for CUDA 12.8, and this one is for CUDA 12.4"),
    ],
)
def test_another_gpu_or_an_old_driver_loads_nothing(pair_of, compiled, driver, changes, words):
    exported = pair_of(*compiled, load=False).exported
    vars(driver).update(changes)
    assert words in exported.explain(exported.load())
    assert not exported.kernels and not driver.kernels
    status = exported.call("bare", 0, {}, {}, Workspace())
    assert exported.explain(status) == "toy_bare: kernels is null"


def test_a_call_needs_the_context_that_loaded_the_kernels(pair, driver):
    driver.cuCtxPushCurrent(driver.new_context())
    status = pair.exported.call("bare", 0, {}, {}, Workspace())
    assert "is not current" in pair.exported.explain(status) and not driver.launches
    driver.thread.contexts.clear()
    assert "no current context" in pair.exported.explain(pair.exported.load())


def test_unloading_and_a_failed_load_leave_no_module(pair_of, compiled, driver, monkeypatch):
    exported = pair_of(*compiled, load=False).exported
    modules = ctypes.c_int.in_dll(exported.code, "loaded_modules")
    before = modules.value
    assert exported.load() == 0 and modules.value == before + 1
    assert exported["unload"](exported.kernels) == exported["unload"](None) == 0
    monkeypatch.setattr(driver, "cuKernelSetAttribute", lambda *_: [1], raising=False)
    assert exported.load() == 1 and not exported.kernels and modules.value == before


def test_an_explanation_is_of_this_threads_latest_error(pair, driver):
    exported, invalid = pair.exported, real.CUresult.CUDA_ERROR_INVALID_VALUE
    words = pair.in_c("counts", {"rows": 9999})
    in_thread = []
    thread = threading.Thread(target=lambda: in_thread.append(exported.explain(int(invalid))))
    thread.start()
    thread.join()
    assert in_thread == ["the driver's words"] and exported.explain(int(invalid)).endswith(words)
    driver.launch_status = invalid
    assert exported.explain(exported.call("bare", 0, {}, {}, Workspace())) == "the driver's words"
    assert "does not know" in exported.explain(999)


def test_before_hopper_no_launch_is_dependent(pair_of, driver, tmp_path):
    folder = write_catalog(tmp_path, variant("sm_80", kernel("bare", dependent_launch=True)))
    older = Library("older", gpu="a100", sm_count=108)
    older.kernel("toy")(bare)
    driver.capabilities, driver.sm_count = [(8, 0)], 108
    frozen = freeze(older, folder)
    pair = pair_of(frozen, compile_on_stub(frozen, tmp_path), folder)
    seen = pair.in_c("bare", {})
    assert seen == pair.in_python("bare", {})
    assert not seen[0][0].dependent

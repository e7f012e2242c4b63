"""Wrong arguments and senseless combinations are refused by name, before any launch."""

import json
import shutil
import sys

import numpy as np
import pytest

from cubinet._format.manifest_file import read_manifest
from tests.support.samples import CudaArray

from ..fake_calls import BF16, E4M3, on_device
from .fake_calls import CALLS, EVERY_MODE
from .family import MODES

ARRAYS = [
    (call, name)
    for call in ("decode", "draft", "packed", "beam", "fp8_out")
    for name, value in CALLS[call].items()
    if isinstance(value, np.ndarray) and (call != "fp8_out" or name.startswith("out"))
]


@pytest.fixture
def refused(attend):
    return attend.refused


@pytest.mark.parametrize(
    ("call", "changes", "mode"),
    [
        ("plain", {}, "decode"),
        ("fp8_out", {}, "decode"),
        *((mode, {}, mode) for mode in MODES),
        ("packed", {}, "draft"),
        ("packed", {"max_q_len": 1, "draft_mask": None}, "draft"),
        ("draft", {"draft_mask": None}, "draft"),
        ("beam", {"context_lens": None}, "beam"),
    ],
)
def test_a_valid_call_is_one_launch_of_its_modes_variant(
    attend, driver, build_variants, call, changes, mode
):
    attend(call, **changes)
    folder = build_variants("sm_90a", {"decode_attention": [{"mode": mode, "dtype": "fp16"}]})
    (variant,) = read_manifest(folder).variants
    assert [launch.cubin for launch in driver.launches] == [(folder / variant.path).read_bytes()]


def test_scratch_stays_under_32_mb_whatever_the_batch(attend, driver):
    def batch(dtype, *shape):
        return np.broadcast_to(np.zeros(shape, dtype), (100_000, *shape))

    q = CudaArray((100_000, 64, 128, 128), "<f2", offset=1 << 39)
    arrays = {"q": q, "out": q, "lse_out": None, "page_table": batch("i4", 8192)}
    for invariant in False, True:
        attend("plain", **arrays, seq_lens=np.zeros(100_000, "i4"), batch_invariant=invariant)
    assert 0 < max(driver.memory.values()) <= 32 * 2**20


def test_a_cache_that_is_appended_to_cannot_overlap_itself(refused):
    pool = CALLS["decode"]["k_cache"]
    refused("decode", "k_cache", k_cache=np.broadcast_to(pool[0], pool.shape))


def test_a_missing_variant_is_a_miss_and_not_a_wrong_argument(attend, cubinet):
    with pytest.raises(cubinet.KernelNotFound, match="page_size=contiguous"):
        attend("contiguous")


@pytest.mark.parametrize(("call", "name"), ARRAYS)
def test_each_array_is_checked(attend, call, name):
    attend.refuses_wrong_arrays(call, name)


@pytest.mark.parametrize(
    ("call", "name", "axis"),
    [
        *(("decode", name, 0) for name in ("seq_lens", "seq_starts", "page_table", "sinks")),
        *(("decode", name, 0) for name in ("k_scale", "v_scale", "positions", "rope_sin")),
        *(("decode", name, axis) for name in ("new_k", "new_v", "out") for axis in range(3)),
        *(("decode", name, axis) for name in ("v_page_table", "lse_out") for axis in range(2)),
        *(("plain", "v_cache", axis) for axis in range(4)),
        ("plain", "k_cache", 3),
        *(("draft", "draft_mask", axis) for axis in range(3)),
        *(("packed", name, 0) for name in ("cu_q_lens", "draft_mask", "new_k", "positions")),
        *(("beam", "cache_indirection", axis) for axis in range(2)),
        ("beam", "context_lens", 0),
        ("draft", "positions", 1),
        ("fp8_out", "out_scale", 0),
        ("contiguous", "k_cache", 0),
    ],
)
def test_an_axis_of_the_wrong_size(attend, call, name, axis):
    attend.refuses_longer_axis(call, name, axis)


@pytest.mark.parametrize(
    ("call", "name", "dtype"),
    [
        ("plain", "q", np.float32),
        ("plain", "q", E4M3),
        ("plain", "k_cache", BF16),
        ("plain", "k_cache", np.uint8),
        ("plain", "v_cache", np.int8),
        ("plain", "out", BF16),
        ("plain", "out", np.int8),
        ("plain", "lse_out", np.float16),
        ("decode", "sinks", np.float16),
        ("decode", "k_scale", np.float16),
        ("decode", "new_k", E4M3),
        ("decode", "new_v", BF16),
        ("decode", "rope_cos", BF16),
        ("decode", "rope_sin", np.float16),
        ("draft", "draft_mask", np.bool_),
    ],
    ids=str,
)
def test_a_plausible_but_wrong_dtype(refused, call, name, dtype):
    refused(call, name, **{name: np.zeros(CALLS[call][name].shape, dtype)})


@pytest.mark.parametrize(
    ("call", "name", "values"),
    [
        ("plain", "window", [0, -1, 1.5, "8", (8, 0), [8], True]),
        ("plain", "softcap", [0, 0.0, -30.0, np.nan, np.inf, "30", 1e-60, True]),
        ("plain", "scale", [np.nan, np.inf, 1e39, "0.1", [0.1]]),
        ("plain", "k_scale", [0.0, np.nan, np.inf, "1"]),
        ("plain", "v_scale", [0.0, np.nan, np.inf, "1"]),
        ("fp8_out", "out_scale", [0.0, np.nan, np.inf, "1"]),
        ("packed", "max_q_len", [-1, 2.5, "5"]),
        ("plain", "batch_invariant", ["no"]),
        ("decode", "rope_interleaved", ["neox"]),
        ("plain", "stream", [None, "default", -1]),
        ("plain", "catalog", ["artifacts"]),
        *(("plain", name, [None]) for name in ("q", "k_cache", "v_cache", "seq_lens", "out")),
    ],
    ids=str,
)
def test_a_senseless_value(refused, call, name, values):
    for value in values:
        refused(call, name, **{name: value})


@pytest.mark.parametrize(
    ("call", "missing", "blamed"),
    [
        ("decode", ["new_k", "new_v"], "rope_cos"),
        ("decode", ["new_v"], "new_v"),
        ("decode", ["new_k"], "new_k"),
        ("decode", ["rope_sin"], "rope_sin"),
        ("decode", ["rope_cos"], "rope_cos"),
        ("decode", ["rope_cos", "rope_sin"], "positions"),
        ("decode", ["page_table"], "v_page_table"),
        ("packed", ["max_q_len"], "max_q_len"),
        ("packed", ["cu_q_lens"], "cu_q_lens"),
        ("beam", ["cache_indirection"], "context_lens"),
    ],
    ids=str,
)
def test_an_argument_without_the_one_that_it_needs(refused, call, missing, blamed):
    refused(call, blamed, **dict.fromkeys(missing))


@pytest.mark.parametrize("call", ["draft", "packed"])
def test_drafts_with_beams(refused, call):
    refused(call, "cache_indirection", cache_indirection=CALLS["beam"]["cache_indirection"])


def test_other_senseless_combinations(refused):
    refused("plain", "out_scale", out_scale=0.5)
    refused("plain", "out_scale", out_scale=np.ones(1, np.float32))
    refused("plain", "rope_interleaved", rope_interleaved=True)
    refused("plain", "lse_out", lse_out=None, return_lse=True)  # only frameworks get results made
    refused("packed", "draft_mask", max_q_len=33)
    refused("plain", "out", out=np.broadcast_to(CALLS["plain"]["out"][0], (6, 8, 128)))
    seven_heads = np.zeros((6, 7, 128), np.float16)
    refused("plain", "q", q=seven_heads, out=seven_heads, lse_out=None)
    for pairs in 0, 65:
        table = np.zeros((40, pairs), np.float32)
        refused("decode", "rope_cos", rope_cos=table, rope_sin=table)


def written_pairs():
    arrays = [name for call, name in ARRAYS if call == "decode"]
    for written in "out", "lse_out", "k_cache", "v_cache":
        yield from ((written, other) for other in arrays if other != written)


@pytest.mark.parametrize(("written", "other"), list(written_pairs()))
def test_what_is_written_overlaps_no_other_array(attend, written, other):
    attend.refuses_overlap("decode", written, other)


def test_the_overlaps_that_are_allowed(attend, refused, driver):
    call = CALLS["decode"]
    attend("decode", out=on_device("q", call["q"]))
    attend("decode", v_cache=on_device("k_cache", call["k_cache"]), v_page_table=call["page_table"])
    attend("plain", v_cache=on_device("k_cache", CALLS["plain"]["k_cache"]))  # only read
    assert len(driver.launches) == 3
    refused("decode", "out", out=on_device("q", call["q"], offset=256))
    refused("decode", "out", out=on_device("q", call["q"].swapaxes(0, 1).copy().swapaxes(0, 1)))
    same = on_device("k_cache", call["k_cache"])
    refused("decode", "v_cache", v_cache=same, v_page_table=None)


def test_written_views_may_interleave(attend, driver):
    k_cache, q = CALLS["decode"]["k_cache"], CALLS["decode"]["q"]
    side_by_side = np.concatenate([k_cache, k_cache], axis=-1)[..., :128]
    in_projection = np.concatenate([q, q], axis=1)[:, : q.shape[1]]
    attend(
        "decode",
        k_cache=on_device("k_cache", side_by_side),
        v_cache=on_device("k_cache", side_by_side, offset=256),
        v_page_table=None,
        q=on_device("q", in_projection),
        out=on_device("q", in_projection, offset=q[0].nbytes),
    )
    assert len(driver.launches) == 1


@pytest.mark.parametrize("name", ["out", "lse_out", "k_cache", "v_cache"])
def test_a_read_only_array_is_never_written(attend, refused, name):
    refused("decode", name, **{name: on_device(name, CALLS["decode"][name], read_only=True)})
    if "cache" in name:
        attend("plain", **{name: on_device(name, CALLS["plain"][name], read_only=True)})


@pytest.mark.parametrize("invariant", [False, True])
def test_a_workspace_is_cleared_and_used_in_place_of_scratch(
    attend, refused, cubinet, driver, invariant
):
    workspace = on_device("workspace", np.empty(cubinet.workspace_bytes(), np.uint8))
    attend("plain", workspace=workspace, batch_invariant=invariant)
    ((address, size, _),) = driver.cleared
    assert address == workspace.address and not driver.memory
    assert int.from_bytes(driver.launches[0].arguments["scratch"], "little") == address
    attend("plain", workspace=np.empty(size, np.uint8), batch_invariant=invariant)
    refused("plain", "workspace", workspace=np.empty(size - 1, np.uint8), batch_invariant=invariant)
    refused("plain", "workspace", workspace=on_device("q", np.empty(size, np.uint8)))


@pytest.mark.parametrize("call", ["plain", "decode", "packed", "beam"])
def test_new_sizes_need_no_new_plan_and_launch_as_one_would(attend, call):
    def resized(times):
        """More sequences, pages and table columns."""
        arrays = {n: v for n, v in CALLS[call].items() if isinstance(v, np.ndarray)}
        for name in arrays.keys() - {"sinks", "k_scale", "v_scale"}:
            count = len(arrays[name]) * times - (times - 1) * (name == "cu_q_lens")
            wider = times if "table" in name else 1
            shape = count, *(size * wider for size in arrays[name].shape[1:])
            arrays[name] = np.empty(shape, arrays[name].dtype)
        return arrays | {"window": 7 * times, "scale": 0.1 * times}

    attend.needs_one_plan(call, [resized(times) for times in (2, 1, 5, 17)])


def test_a_parameter_that_the_plan_forgets_is_an_error(attend, cubinet, monkeypatch):
    plan = sys.modules[f"{cubinet.__name__}._ops.decode_attention.plan"]
    monkeypatch.setattr(plan, "rotary_parameters", lambda call: {})
    with pytest.raises(cubinet.ArgumentError, match="disagree about cos_stride"):
        attend("plain")


@pytest.mark.parametrize("step", [-1, 1])
def test_a_catalog_of_another_interface_is_a_miss(
    attend, cubinet, driver, build_variants, tmp_path, step
):
    built = build_variants("sm_90a", EVERY_MODE)
    manifest_file = shutil.copytree(built, tmp_path / "other") / "catalog.json"
    manifest = json.loads(manifest_file.read_text())
    manifest["families"]["decode_attention"]["interface"] += step
    manifest_file.write_text(json.dumps(manifest))
    catalog = cubinet.Catalog.open(manifest_file.parent)
    assert not catalog.supports("decode_attention", {"dtype": "fp16"})
    assert not catalog.supports("decode_attention", {"dtype": "fp16"}, arch="sm_90")
    with pytest.raises(cubinet.KernelNotFound, match="interface") as miss:
        attend("plain", catalog=catalog)
    assert miss.value.command == f"cubinet rebuild {manifest_file.parent}"
    assert not driver.launches

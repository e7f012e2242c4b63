"""The JAX adapter: its results, its place in JAX's order of work, and what it refuses."""

import importlib
import runpy
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import cubinet
from cubinet_build.harness.accuracy import worst_row_error
from cubinet_build.spec.hooks import load_module
from tests.support.paths import TEMPLATES

from .emulation import (
    append_reference,
    call_for,
    latent_reference,
    merge_reference,
    prefill_reference,
)

jax = pytest.importorskip("jax")
adapter = pytest.importorskip("cubinet.jax")

attention_cases, attention_comparisons, scan_cases, scan_comparisons = (
    load_module(TEMPLATES / family, name)
    for family in ("decode_attention", "chunk_scan")
    for name in ("cases", "comparisons")
)
delta_cases = load_module(TEMPLATES / "gated_delta_scan", "cases")
delta_comparisons = load_module(TEMPLATES / "gated_delta_scan", "comparisons")
conv_cases = load_module(TEMPLATES / "causal_conv", "cases")
conv_comparisons = load_module(TEMPLATES / "causal_conv", "comparisons")


@pytest.fixture
def place(device, monkeypatch):
    """Makes the test's device JAX's default, and puts a call's NumPy arrays there."""
    try:
        target = jax.devices(device)[0]
    except RuntimeError:
        pytest.skip("needs JAX's build for CUDA")
    if device == "cpu":
        monkeypatch.setattr(adapter, "_is_on_gpu", lambda array: True)
        monkeypatch.setattr(adapter, "_wait_for_kernel", lambda device: None)
    with jax.default_device(target):
        yield lambda call: {
            name: jax.device_put(value, target) if isinstance(value, np.ndarray) else value
            for name, value in call.items()
            if name not in ("out", "lse_out")
        }


def assert_all_near(comparisons):
    for label, result, reference, tolerance in comparisons:
        assert worst_row_error(result, reference) <= tolerance, label


def attention_call(**fields):
    return attention_cases.make_call(attention_cases.Case((300, 0, 17), **fields))


def check_attention(call, out, lse):
    assert isinstance(out, jax.Array) and out.dtype == call.q.dtype
    after = replace(call, out=np.asarray(out), lse_out=np.asarray(lse))
    assert_all_near(attention_comparisons.comparisons(call, after))


@pytest.mark.parametrize(
    "fields",
    [
        {"sinks": True, "window": 40},
        {"page_size": 64, "cache_dtype": "fp8_e4m3", "scales": "device"},
    ],
    ids=["bf16", "fp8"],
)
def test_attention_returns_jax_arrays(catalog, place, fields):
    call = attention_call(**fields)
    results = adapter.decode_attention(**place(vars(call)), return_lse=True, catalog=catalog)
    check_attention(call, *results)


def normal(**shapes):
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=s).astype(jax.numpy.bfloat16) for name, s in shapes.items()}


def prefill_call():
    call = normal(q=(40, 4, 128), k=(40, 2, 128), v=(40, 2, 128))
    return call | {"cu_q_lens": np.int32([0, 33, 40]), "window": 9, "return_lse": True}


def latent_call():
    call = normal(
        q_latent=(2, 2, 8, 512),
        q_rope=(2, 2, 8, 64),
        latent_cache=(2, 9, 512),
        rope_cache=(2, 9, 64),
    )
    return call | {"seq_lens": np.int32([9, 4]), "scale": 0.05, "return_lse": True}


def delta_call(make, tokens):
    return make(delta_cases.Case((tokens,) * 2, key_dim=64, value_dim=64, **delta_cases.FUSED))


def append_call():
    cache, new = (3, 16, 2, 128), (3, 2, 128)
    call = normal(k_cache=cache, v_cache=cache, new_k=new, new_v=new)
    return call | {"slots": np.int32([17, -1, 40])}


def merge_call():
    lses = {
        name: lse.astype(np.float32) for name, lse in normal(lse_a=(5, 4), lse_b=(5, 4)).items()
    }
    return normal(out_a=(5, 4, 128), out_b=(5, 4, 128)) | lses | {"return_lse": True}


@pytest.mark.parametrize(
    ("name", "make_call", "reference", "compute"),
    [
        ("prefill_attention", prefill_call, prefill_reference, prefill_reference.attend),
        ("latent_attention", latent_call, latent_reference, latent_reference.attend),
        ("merge_attention", merge_call, merge_reference, merge_reference.merge),
    ],
    ids=["prefill", "latent", "merge"],
)
def test_other_attention_returns_jax_arrays(catalog, place, name, make_call, reference, compute):
    call = make_call()
    out, lse = getattr(adapter, name)(**place(call), catalog=catalog)
    assert isinstance(out, jax.Array) and out.dtype == jax.numpy.bfloat16
    exact_out, exact_lse = compute(call_for(reference, call, out=None, lse_out=None))
    assert worst_row_error(np.asarray(out), exact_out) <= 0.006
    np.testing.assert_allclose(lse, exact_lse, rtol=0, atol=0.01)


def test_an_append_returns_new_caches_and_leaves_the_old_ones(catalog, place):
    call = append_call()
    arguments = place(call)
    caches = adapter.append_kv(**arguments, catalog=catalog)
    expected = append_reference.append(call_for(append_reference, append_call()))
    for name, cache, after in zip(("k_cache", "v_cache"), caches, expected, strict=True):
        assert np.asarray(cache).tobytes() == after.tobytes()
        assert np.asarray(arguments[name]).tobytes() == append_call()[name].tobytes()


@partial(jax.jit, static_argnames="work")
def delayed(array, work):
    """The array again, after milliseconds of work that the host does not wait for."""
    busy = jax.numpy.arange(work, dtype=np.float32) + array.ravel()[0]
    for _ in range(16):
        busy = jax.numpy.sin(busy)
    return jax.numpy.where(busy.max() <= 1, array, 0)


def test_a_call_comes_after_jaxs_queued_work_and_before_its_later_work(catalog, place, device):
    call = attention_call()
    arguments = place(vars(call)) | {"return_lse": True, "catalog": catalog}
    # Loading and compiling would hide a race, and a stale buffer must not hold the answer.
    work = 1 << (28 if device == "cuda" else 20)
    wrong_q = delayed(-arguments["q"], work)
    jax.block_until_ready([-r for r in adapter.decode_attention(**arguments | {"q": wrong_q})])
    late_q = delayed(arguments["q"], work)
    negated = [-result for result in adapter.decode_attention(**arguments | {"q": late_q})]
    check_attention(call, *[-result for result in negated])


def test_a_scan_returns_its_final_states(catalog, place):
    call = scan_cases.make_scan(scan_cases.Case((70, 3), packed=True, initial="fp32", gate=True))
    out, final_states = adapter.chunk_scan(**place(call), catalog=catalog)
    results = {"out": np.asarray(out), "final_states": np.asarray(final_states)}
    assert_all_near(scan_comparisons.comparisons(call, results))


@pytest.mark.parametrize(
    ("name", "make", "states"),
    [
        ("gated_delta_scan", delta_cases.make_scan, "final_states"),
        ("gated_delta_step", delta_cases.make_drafts, "states"),
    ],
    ids=["scan", "drafts"],
)
def test_the_delta_rule_returns_its_states(catalog, place, name, make, states):
    call = delta_call(make, 3)
    returned = getattr(adapter, name)(**place(call), catalog=catalog)
    results = dict(zip(("out", states), map(np.asarray, returned), strict=True))
    assert_all_near(delta_comparisons.comparisons(call, results, delta_comparisons.SCAN_TOLERANCES))


def conv_call(**fields):
    return conv_cases.make_call(conv_cases.Case((3, 3), **fields))


@pytest.mark.parametrize(
    ("name", "fields", "written"),
    [
        ("causal_conv", {"states": "initial_states"}, "final_states"),
        ("causal_conv_step", {"accepted": (3, 1)}, "states"),
    ],
    ids=["prompts", "drafts"],
)
def test_a_convolution_returns_its_new_states(catalog, place, name, fields, written):
    call = conv_call(**fields)
    out, states = map(np.asarray, getattr(adapter, name)(**place(call), catalog=catalog))
    assert_all_near(
        conv_comparisons.comparisons(conv_call(**fields), {"out": out, written: states})
    )


def test_a_step_returns_new_states_and_leaves_the_old_ones(catalog, place):
    call = scan_cases.make_step(scan_cases.Case((1, 1, 1)))
    arguments, before = place(call), call["states"].copy()
    out, states = adapter.scan_step(**arguments, catalog=catalog)
    np.testing.assert_array_equal(arguments["states"], before)
    results = {"out": np.asarray(out), "states": np.asarray(states)}
    assert_all_near(scan_comparisons.comparisons(call, results))


@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize("name", adapter.__all__)
def test_the_kernel_gets_the_results_memory_and_is_waited_for(
    fake_runtime, driver, catalog_dir, place, name
):
    on_fake_driver = importlib.import_module(f"{fake_runtime.__name__}.jax")
    on_fake_driver._is_on_gpu = lambda array: True
    waits = []

    def synchronize(stream):
        waits.append((stream, len(driver.launches)))
        return (0,)

    driver.cuStreamSynchronize = synchronize
    call, parameters = {
        "decode_attention": (vars(attention_call()) | {"return_lse": True}, ("out", "lse")),
        "prefill_attention": (prefill_call(), ("out", "lse")),
        "latent_attention": (latent_call(), ("out", "lse")),
        "gated_delta_scan": (delta_call(delta_cases.make_scan, 5), ("out", "final_states")),
        "gated_delta_step": (delta_call(delta_cases.make_step, 1), ("out", "states")),
        "append_kv": (append_call(), ("k_cache", "v_cache")),
        "merge_attention": (merge_call(), ("out", "lse_out")),
        "causal_conv": (conv_call(states=None), ("out", "final_states")),
        "causal_conv_step": (conv_call(), ("out", "states")),
        "chunk_scan": (scan_cases.make_scan(scan_cases.Case((5,))), ("out", "final_states")),
        "scan_step": (scan_cases.make_step(scan_cases.Case((1,))), ("out", "states")),
    }[name]
    catalog = fake_runtime.Catalog.open(catalog_dir)
    results = getattr(on_fake_driver, name)(**place(call), catalog=catalog)
    (launch,) = driver.launches
    assert waits == [(launch.stream, 1)]
    for parameter, result in zip(parameters, results, strict=True):
        address = int.from_bytes(launch.arguments[parameter], "little")
        assert address == result.unsafe_buffer_pointer()


@pytest.mark.parametrize("device", ["cpu"])
def test_the_example_is_right_with_the_reference_as_its_kernel(
    catalog, catalog_dir, place, monkeypatch, capsys
):
    monkeypatch.setattr(sys, "argv", ["jax_decode.py", str(catalog_dir)])
    runpy.run_path(str(TEMPLATES.parent / "examples" / "jax_decode.py"))
    assert "matches float64" in capsys.readouterr().out


@pytest.mark.parametrize("device", ["cpu"])
class TestRefusals:
    @pytest.fixture
    def call(self, place):
        return place(vars(attention_call()))

    @pytest.mark.parametrize("name", ["out", "lse_out", "new_k", "new_v"])
    def test_attention_in_place(self, call, name):
        with pytest.raises(cubinet.ArgumentError, match=f"{name} would update .* immutable"):
            adapter.decode_attention(**call | {name: call["q"]})

    def test_a_scan_into_a_pool(self, place):
        call = place(scan_cases.make_scan(scan_cases.Case((5,), pool="fp32")))
        with pytest.raises(cubinet.ArgumentError, match=r"states would update .* initial_states"):
            adapter.chunk_scan(**call)

    def test_a_stream(self, call):
        with pytest.raises(cubinet.ArgumentError, match="stream cannot be given"):
            adapter.decode_attention(**call, stream=0)

    def test_a_traced_array(self, call):
        with pytest.raises(cubinet.ArgumentError, match="q is being traced"):
            jax.jit(lambda q: adapter.decode_attention(**call | {"q": q}))(call["q"])

    def test_a_deleted_array(self, call):
        call["k_cache"].delete()
        with pytest.raises(cubinet.ArgumentError, match="k_cache has been deleted"):
            adapter.decode_attention(**call)

    def test_an_array_in_another_layout(self, call):
        layouts = pytest.importorskip("jax.experimental.layout")
        table = call["page_table"]
        by_column = layouts.Format(layouts.Layout(major_to_minor=(1, 0)), table.sharding)
        with pytest.raises(cubinet.ArgumentError, match="page_table must have the row-major"):
            adapter.decode_attention(**call | {"page_table": jax.device_put(table, by_column)})

    def test_another_frameworks_array(self, call):
        with pytest.raises(cubinet.ArgumentError, match="page_table must be a JAX array"):
            adapter.decode_attention(**call | {"page_table": np.asarray(call["page_table"])})

    def test_an_array_on_the_host(self, call, monkeypatch):
        monkeypatch.undo()
        with pytest.raises(cubinet.ArgumentError, match="q must be in GPU memory"):
            adapter.decode_attention(**call)

    def test_the_core_points_to_the_adapter(self, call, catalog_dir):
        catalog = cubinet.Catalog.open(catalog_dir)
        with pytest.raises(cubinet.ArgumentError, match=r"q is a JAX array.*cubinet\.jax"):
            cubinet.decode_attention(**call, out=call["q"], stream=0, catalog=catalog)

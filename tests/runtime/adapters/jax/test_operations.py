"""Every operation gives the same results, in the same form, eagerly and under `jax.jit`."""

import runpy
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import cubinet
from cubinet_build.harness.accuracy import worst_row_error
from tests.support.paths import EXAMPLES, ROOT

from ..emulation import (
    append_reference,
    call_for,
    latent_reference,
    merge_reference,
    prefill_reference,
)
from .calls import (
    append_call,
    assert_all_near,
    attention_call,
    attention_comparisons,
    check_attention,
    conv_call,
    conv_comparisons,
    delta_call,
    delta_cases,
    delta_comparisons,
    jax,
    jitted,
    latent_call,
    merge_call,
    prefill_call,
    sample_of,
    scan_cases,
    scan_comparisons,
)

eager = pytest.importorskip("cubinet.jax")


@pytest.fixture(params=["eager", "jit"])
def adapter(request):
    if request.param == "eager":
        return eager
    return SimpleNamespace(**{name: jitted(getattr(eager, name)) for name in eager.__all__})


@pytest.mark.parametrize(
    "fields",
    [
        {"sinks": True, "window": 40},
        {"page_size": 64, "cache_dtype": "fp8_e4m3", "scales": "device"},
    ],
    ids=["bf16", "fp8"],
)
def test_attention_returns_jax_arrays(adapter, catalog, place, fields):
    call = attention_call(**fields)
    results = adapter.decode_attention(**place(vars(call)), return_lse=True, catalog=catalog)
    check_attention(call, *results)


@pytest.mark.parametrize(
    ("name", "make_call", "reference", "compute"),
    [
        ("prefill_attention", prefill_call, prefill_reference, prefill_reference.attend),
        ("latent_attention", latent_call, latent_reference, latent_reference.attend),
        ("merge_attention", merge_call, merge_reference, merge_reference.merge),
    ],
    ids=["prefill", "latent", "merge"],
)
def test_other_attention_returns_jax_arrays(
    adapter, catalog, place, name, make_call, reference, compute
):
    call = make_call()
    out, lse = getattr(adapter, name)(**place(call), catalog=catalog)
    assert isinstance(out, jax.Array) and out.dtype == jax.numpy.bfloat16
    exact_out, exact_lse = compute(call_for(reference, call, out=None, lse_out=None))
    assert worst_row_error(np.asarray(out), exact_out) <= 0.006
    np.testing.assert_allclose(lse, exact_lse, rtol=0, atol=0.01)


def test_an_append_returns_new_caches_and_leaves_the_old_ones(adapter, catalog, place):
    call = append_call()
    arguments = place(call)
    caches = adapter.append_kv(**arguments, catalog=catalog)
    expected = append_reference.append(call_for(append_reference, append_call()))
    for name, cache, after in zip(("k_cache", "v_cache"), caches, expected, strict=True):
        assert np.asarray(cache).tobytes() == after.tobytes()
        assert np.asarray(arguments[name]).tobytes() == append_call()[name].tobytes()


@pytest.mark.parametrize("return_lse", [False, True])
def test_attention_that_appends_returns_the_caches_last(adapter, catalog, place, return_lse):
    call = attention_call(append=True)
    arguments = place(vars(call))
    *results, k_cache, v_cache = adapter.decode_attention(
        **arguments, return_lse=return_lse, catalog=catalog
    )
    assert len(results) == 1 + return_lse
    assert np.asarray(arguments["k_cache"]).tobytes() == call.k_cache.tobytes()
    call = call if return_lse else replace(call, lse_out=None)
    after = {"k_cache": k_cache, "v_cache": v_cache}
    after |= zip(("out", "lse_out"), results, strict=False)
    after = replace(call, **{name: np.asarray(array) for name, array in after.items()})
    assert_all_near(attention_comparisons.comparisons(call, after))


@pytest.mark.parametrize("way", [lambda step: step, jax.jit], ids=["eager", "jit"])
def test_one_pool_for_k_and_v_gets_the_new_tokens_of_both(catalog, place, way):
    ones = jax.numpy.ones((1, 2, 128), "bfloat16")

    def step(pool):
        table = jax.numpy.int32([[0]])
        return eager.decode_attention(
            ones, pool, pool, jax.numpy.int32([1]), page_table=table, v_page_table=table + 1,
            new_k=ones * 2, new_v=ones * 3, catalog=catalog,
        )  # fmt: skip

    out, *pools = way(step)(jax.numpy.zeros((2, 16, 2, 128), "bfloat16"))
    assert (out == 3).all()
    assert [pool[:, 0, 0, 0].tolist() for pool in pools] == [[2, 3], [2, 3]]


# Tuning would build and time many forms of a kernel that is slow on purpose.
@partial(jax.jit, static_argnames="work", compiler_options={"xla_gpu_autotune_level": 0})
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
    jax.block_until_ready([-r for r in eager.decode_attention(**arguments | {"q": wrong_q})])
    late_q = delayed(arguments["q"], work)
    negated = [-result for result in eager.decode_attention(**arguments | {"q": late_q})]
    check_attention(call, *[-result for result in negated])


def test_a_scan_returns_its_final_states(adapter, catalog, place):
    call = scan_cases.make_scan(scan_cases.Case((70, 3), packed=True, initial="fp32", gate=True))
    out, final_states = adapter.chunk_scan(**place(call), catalog=catalog)
    results = {"out": np.asarray(out), "final_states": np.asarray(final_states)}
    assert_all_near(scan_comparisons.comparisons(call, results))


def test_a_scan_returns_its_pool_and_leaves_the_old_one(adapter, catalog, place):
    call = scan_cases.make_scan(scan_cases.Case((5, 9), packed=True, pool="fp32"))
    arguments = place(call)
    out, states = adapter.chunk_scan(**arguments, catalog=catalog)
    np.testing.assert_array_equal(arguments["states"], call["states"])
    results = {"out": np.asarray(out), "states": np.asarray(states)}
    assert_all_near(scan_comparisons.comparisons(call, results))


@pytest.mark.parametrize(
    ("name", "make", "states"),
    [
        ("gated_delta_scan", delta_cases.make_scan, "final_states"),
        ("gated_delta_step", delta_cases.make_drafts, "states"),
    ],
    ids=["scan", "drafts"],
)
def test_the_delta_rule_returns_its_states(adapter, catalog, place, name, make, states):
    call = delta_call(make, 3)
    returned = getattr(adapter, name)(**place(call), catalog=catalog)
    results = dict(zip(("out", states), map(np.asarray, returned), strict=True))
    assert_all_near(delta_comparisons.comparisons(call, results, delta_comparisons.SCAN_TOLERANCES))


@pytest.mark.parametrize(
    ("name", "fields", "written"),
    [
        ("causal_conv", {"states": "initial_states"}, "final_states"),
        ("causal_conv_step", {"accepted": (3, 1)}, "states"),
    ],
    ids=["prompts", "drafts"],
)
def test_a_convolution_returns_its_new_states(adapter, catalog, place, name, fields, written):
    call = conv_call(**fields)
    out, states = map(np.asarray, getattr(adapter, name)(**place(call), catalog=catalog))
    assert_all_near(
        conv_comparisons.comparisons(conv_call(**fields), {"out": out, written: states})
    )


def test_a_step_returns_new_states_and_leaves_the_old_ones(adapter, catalog, place):
    call = scan_cases.make_step(scan_cases.Case((1, 1, 1)))
    arguments, before = place(call), call["states"].copy()
    out, states = adapter.scan_step(**arguments, catalog=catalog)
    np.testing.assert_array_equal(arguments["states"], before)
    results = {"out": np.asarray(out), "states": np.asarray(states)}
    assert_all_near(scan_comparisons.comparisons(call, results))


@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize("name", eager.__all__)
@pytest.mark.parametrize("way", ["eager", "jit"])
def test_the_kernel_gets_the_results_memory_and_only_an_eager_call_waits(
    on_fake_driver, driver, place, name, way
):
    waits = []

    def synchronize(stream):
        waits.append((stream, len(driver.launches)))
        return (0,)

    driver.cuStreamSynchronize = synchronize
    call, parameters = sample_of(name)
    function = getattr(on_fake_driver.adapter, name)
    function = jitted(function) if way == "jit" else function
    results = function(**place(call), catalog=on_fake_driver.catalog)
    (launch,) = driver.launches
    assert launch.stream == (on_fake_driver.streams[0] if way == "jit" else 0)
    assert waits == ([] if way == "jit" else [(launch.stream, 1)])
    for parameter, result in zip(parameters, results, strict=True):
        address = int.from_bytes(launch.arguments[parameter], "little")
        assert address == result.unsafe_buffer_pointer()


@pytest.mark.parametrize("device", ["cpu"])
def test_the_example_is_right_with_the_reference_as_its_kernel(
    catalog, catalog_dir, place, monkeypatch, capsys
):
    monkeypatch.setattr(sys, "argv", ["jax_decode.py", str(catalog_dir)])
    runpy.run_path(str(EXAMPLES / "jax_decode.py"))
    assert "matches float64" in capsys.readouterr().out


def test_the_example_of_the_docs_runs(catalog, catalog_dir, place):
    page = (ROOT / "docs" / "jax.md").read_text(encoding="utf-8")
    example = page.split("```python")[1].split("```")[0]
    names = {}
    exec(example.replace('"artifacts"', repr(str(catalog_dir))), names)
    assert (names["out"] == 1).all()
    assert names["v_cache"][5, :, 0, 0].tolist() == [1] * 3 + [0] * 13


@pytest.mark.parametrize("device", ["cpu"])
class TestRefusals:
    @pytest.fixture
    def call(self, place):
        return place(vars(attention_call()))

    @pytest.mark.parametrize("name", ["out", "lse_out", "workspace"])
    def test_an_array_to_write(self, adapter, call, name):
        with pytest.raises(cubinet.ArgumentError, match=f"{name} would update .* immutable"):
            adapter.decode_attention(**call | {name: call["q"]})

    def test_a_stream(self, adapter, call):
        with pytest.raises(cubinet.ArgumentError, match="stream cannot be given"):
            adapter.decode_attention(**call, stream=0)

    def test_an_option_that_is_an_array(self, adapter, call):
        with pytest.raises(cubinet.ArgumentError, match=r"window must be .* static_argnames"):
            adapter.decode_attention(**call | {"window": jax.numpy.int32(4)})

    def test_a_deleted_array(self, call):
        call["k_cache"].delete()
        with pytest.raises(cubinet.ArgumentError, match="k_cache has been deleted"):
            eager.decode_attention(**call)

    def test_an_array_in_another_layout(self, call):
        layouts = pytest.importorskip("jax.experimental.layout")
        table = call["page_table"]
        by_column = layouts.Format(layouts.Layout(major_to_minor=(1, 0)), table.sharding)
        with pytest.raises(cubinet.ArgumentError, match="page_table must have the row-major"):
            eager.decode_attention(**call | {"page_table": jax.device_put(table, by_column)})

    def test_another_frameworks_array(self, adapter, call):
        with pytest.raises(cubinet.ArgumentError, match="page_table must be a JAX array"):
            adapter.decode_attention(**call | {"page_table": np.asarray(call["page_table"])})

    def test_an_array_on_the_host(self, call, catalog_dir, monkeypatch):
        monkeypatch.undo()
        monkeypatch.setattr("cubinet._jax.traced._local_gpus", list)
        catalog = cubinet.Catalog.open(catalog_dir)
        with pytest.raises(cubinet.ArgumentError, match="q must be in GPU memory"):
            eager.decode_attention(**call)
        with pytest.raises(jax.errors.JaxRuntimeError, match="arrays must be in GPU memory"):
            jitted(eager.decode_attention)(**call | {"catalog": catalog})

    def test_the_core_points_to_the_adapter(self, call, catalog_dir):
        catalog = cubinet.Catalog.open(catalog_dir)
        with pytest.raises(cubinet.ArgumentError, match=r"q is a JAX array.*cubinet\.jax"):
            cubinet.decode_attention(**call, out=call["q"], stream=0, catalog=catalog)

"""Traced calls: XLA's memory and optimisations, JAX's transformations, and errors."""

import gc
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import cubinet
from cubinet._jax.xla_ffi import CallFrame

from .calls import (
    append_call,
    attention_call,
    check_attention,
    jax,
    jitted,
    merge_call,
    normal,
    split,
)

adapter = pytest.importorskip("cubinet.jax")
jnp, P = jax.numpy, jax.P

on_cpu = pytest.mark.parametrize("device", ["cpu"])

STEPS = 3


@pytest.fixture
def decoding(catalog, place):
    """A step that appends, its caches, and (q, k, v, seq_lens) with a first axis of steps."""
    cache, new = (4, 16, 2, 128), (STEPS, 2, 2, 128)
    arrays = place(normal(k_cache=cache, v_cache=cache, q=(STEPS, 2, 4, 128), k=new, v=new))
    lengths = jnp.int32([15, 1]) + jnp.arange(STEPS)[:, None]

    def step(caches, inputs):
        q, k, v, seq_lens = inputs
        table = jnp.int32([[2, 0], [3, 1]])
        out, *caches = adapter.decode_attention(
            q, *caches, seq_lens, page_table=table, new_k=k, new_v=v, catalog=catalog
        )
        return caches, out

    caches = [arrays.pop("k_cache"), arrays.pop("v_cache")]
    return step, caches, (*arrays.values(), lengths)


@pytest.fixture
def merge(catalog):
    return partial(adapter.merge_attention, catalog=catalog)


@pytest.fixture
def parts(place):
    arguments = place(merge_call())
    return [arguments[name] for name in ("out_a", "lse_a", "out_b", "lse_b")]


@pytest.fixture
def seen(monkeypatch):
    """For each call that XLA makes, the addresses of its operands and results."""
    calls, addresses = [], CallFrame.addresses

    def record(frame):
        calls.append(addresses(frame))
        return calls[-1]

    monkeypatch.setattr(CallFrame, "addresses", record)
    return calls


@pytest.fixture
def without_aliases(monkeypatch):
    """XLA then gives each updated array new memory."""
    ffi_call = jax.ffi.ffi_call
    monkeypatch.setattr(jax.ffi, "ffi_call", lambda *args, input_output_aliases: ffi_call(*args))


def at(index, arrays):
    return [array[index] for array in arrays]


def assert_same(actual, expected):
    for one, other in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(np.float32(one), np.float32(other), strict=True)


@pytest.mark.parametrize("loop", ["unrolled", "scan", "scan that also carries out"])
def test_donated_caches_are_updated_in_place_through_many_steps(decoding, seen, loop):
    step, caches, inputs = decoding

    def unrolled(caches):
        outs = []
        for index in range(STEPS):
            caches, out = step(caches, at(index, inputs))
            outs.append(out)
        return caches, jnp.stack(outs)

    def carrying(carry, inputs):
        caches, out = step(carry[0], inputs)
        return (caches, carry[1] + out), out

    def steps(caches):
        if loop == "unrolled":
            return unrolled(caches), None
        if loop == "scan":
            return jax.lax.scan(step, caches, inputs), None
        (caches, total), outs = jax.lax.scan(carrying, (caches, inputs[0][0]), inputs)
        return (caches, outs), total

    expected = unrolled(caches)
    compiled = jax.jit(steps, donate_argnums=0).lower(caches).compile()
    assert not re.search(r"\[4,16,2,128\]\S* (copy|fusion)\(", compiled.as_text())
    addresses = [cache.unsafe_buffer_pointer() for cache in caches]
    results, _ = jax.block_until_ready(compiled(caches))
    # Each cache is once an operand and once a result of every call.
    assert [[call.count(address) for address in addresses] for call in seen] == [[2, 2]] * STEPS
    assert [cache.unsafe_buffer_pointer() for cache in results[0]] == addresses
    assert_same(results, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_results_are_right_if_xla_parts_a_cache_from_its_operand(decoding, without_aliases):
    step, caches, inputs = decoding
    assert_same(jax.jit(step)(caches, at(0, inputs)), step(caches, at(0, inputs)))


@on_cpu
class TestPartedCaches:
    @pytest.fixture
    def append(self, on_fake_driver, place):
        append = jitted(on_fake_driver.adapter.append_kv)
        return partial(append, **place(append_call()), catalog=on_fake_driver.catalog)

    def test_they_are_copied_on_xlas_stream_before_the_launch(
        self, append, on_fake_driver, driver, without_aliases
    ):
        olds, news = [append.keywords[name] for name in ("k_cache", "v_cache")], append()
        stream = on_fake_driver.streams[0]
        assert driver.copies == [
            (new.unsafe_buffer_pointer(), old.unsafe_buffer_pointer(), old.nbytes, stream, 0)
            for old, new in zip(olds, news, strict=True)
        ]
        assert len(driver.launches) == 1

    def test_others_are_not_copied(self, append, driver):
        append()
        assert driver.launches and not driver.copies

    @pytest.mark.parametrize("shift", [-16, 0, 16])
    def test_a_copy_over_an_old_value_is_refused(
        self, append, fake_runtime, driver, without_aliases, shift
    ):
        frame = sys.modules[f"{fake_runtime.__name__}._jax.xla_ffi"].CallFrame
        addresses, old_v = frame.addresses, append.keywords["v_cache"].unsafe_buffer_pointer()
        frame.addresses = lambda self: [*addresses(self)[:-2], old_v + shift, addresses(self)[-1]]
        with pytest.raises(jax.errors.JaxRuntimeError, match="old value that is still needed"):
            append()
        assert not driver.copies and not driver.launches


def test_an_operand_may_be_a_slice_at_any_offset(merge, parts):
    def shifted(flat):
        return merge(flat[1:].reshape(parts[0].shape), *parts[1:])

    assert_same(jax.jit(shifted)(jnp.pad(parts[0].ravel(), (1, 0))), merge(*parts))


def test_caches_may_be_slices_of_a_stack_that_they_go_back_into(decoding):
    step, caches, inputs = decoding

    def swap(stack):
        (k_cache, v_cache), _ = step([stack[0], stack[1]], at(0, inputs))
        return stack.at[1].set(k_cache).at[0].set(v_cache)

    expected = swap(jnp.stack(caches))
    assert_same(jax.jit(swap, donate_argnums=0)(jnp.stack(caches)), expected)


def test_a_cache_that_is_used_again_keeps_its_old_value(decoding):
    step, caches, inputs = decoding

    def fork(caches):
        return step(caches, at(0, inputs)), step(caches, at(1, inputs)), -caches[0]

    expected = fork(caches)
    assert_same(jax.jit(fork, donate_argnums=0)(caches), expected)


def test_two_caches_of_one_value_get_memory_of_their_own(decoding):
    step, (cache, _), inputs = decoding

    def from_twins(cache):
        return step([cache, cache], at(0, inputs))

    expected = from_twins(cache)
    assert not np.array_equal(*expected[0])
    assert_same(jax.jit(from_twins, donate_argnums=0)(cache), expected)


def test_xla_drops_unused_calls_and_merges_only_equal_ones(catalog, place):
    arrays, rest = split(place(vars(attention_call())) | {"catalog": catalog})

    def attend(arrays):
        outs = [adapter.decode_attention(**arrays, **rest | {"window": w}) for w in (5, 5, 6, 7)]
        return outs[:3]

    compiled = jax.jit(attend).lower(arrays).compile()
    assert compiled.as_text().count('custom_call_target="cubinet"') == 2
    assert_same(compiled(arrays), attend(arrays))


def test_xla_makes_an_operand_row_major(catalog, place):
    layouts = pytest.importorskip("jax.experimental.layout")
    call = attention_call()
    arguments = place(vars(call)) | {"return_lse": True, "catalog": catalog}
    by_column = layouts.Format(layouts.Layout((1, 0)), arguments["page_table"].sharding)
    arguments["page_table"] = jax.device_put(arguments["page_table"], by_column)
    check_attention(call, *jitted(adapter.decode_attention)(**arguments))


def test_a_traced_function_may_close_over_every_array(merge, parts):
    assert_same(jax.jit(lambda: merge(*parts))(), merge(*parts))


def test_a_call_with_no_tokens_gives_empty_results(merge, parts):
    out, lse = jax.jit(partial(merge, return_lse=True))(*at(slice(0), parts))
    assert out.shape == (0, 4, 128) and lse.shape == (0, 4)


@pytest.mark.parametrize("way", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_vmap_gives_each_element_its_own_call_and_caches(decoding, way):
    step, caches, inputs = decoding
    results = way(jax.vmap(step, in_axes=(None, 0)))(caches, inputs)
    for index in range(STEPS):
        assert_same(at(index, jax.tree.leaves(results)), step(caches, at(index, inputs)))


def test_a_gradient_is_refused_unless_it_is_stopped(merge, parts):
    def loss(weight, guard):
        return weight * merge(guard(parts[0] * weight), *parts[1:]).astype("float32").sum()

    with pytest.raises(cubinet.ArgumentError, match="merge_attention cannot be differentiated"):
        jax.grad(loss)(1.0, lambda x: x)
    gradient = jax.grad(jax.jit(loss, static_argnums=1))(1.0, jax.lax.stop_gradient)
    np.testing.assert_allclose(gradient, np.float32(merge(*parts)).sum(), rtol=1e-4)


@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_shard_map_splits_the_heads_among_devices(decoding, device, axis_type):
    step, caches, inputs = decoding
    devices = jax.devices(device)[:2]
    mesh = jax.sharding.Mesh(devices, ("tp",), axis_types=(jax.sharding.AxisType[axis_type],))
    heads = P(None, None, "tp")
    specs = [heads, heads], (heads, heads, heads, P())
    steps = partial(jax.lax.scan, step)
    sharded = jax.shard_map(steps, mesh=mesh, in_specs=specs, out_specs=(specs[0], heads))
    shardings = jax.tree.map(partial(jax.NamedSharding, mesh), specs)
    results = jax.jit(sharded)(*jax.device_put((caches, inputs), shardings))
    expected_caches, expected_out = steps(caches, inputs)
    assert_same(results[0], expected_caches)
    np.testing.assert_allclose(np.float32(results[1]), np.float32(expected_out), atol=0.02)


@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_sharded_arrays_are_gathered_without_shard_map(decoding, device, axis_type):
    step, caches, inputs = decoding
    devices = jax.devices(device)[:2]
    mesh = jax.sharding.Mesh(devices, ("tp",), axis_types=(jax.sharding.AxisType[axis_type],))
    inputs = at(0, inputs)
    sharded = jax.device_put(caches, jax.NamedSharding(mesh, P(None, None, "tp")))
    on_all = jax.device_put(inputs, jax.NamedSharding(mesh, P()))
    with jax.set_mesh(mesh):
        results = jax.jit(step)(sharded, on_all)
    assert_same(results, step(caches, inputs))


@on_cpu
def test_each_device_has_its_own_stream_context_and_scratch(on_fake_driver, driver, place):
    arrays, rest = split(place(vars(attention_call())))
    attend = partial(on_fake_driver.adapter.decode_attention, catalog=on_fake_driver.catalog)
    step = jax.jit(lambda arrays: attend(**arrays, **rest))
    for device in jax.devices("cpu") * 2:
        step(jax.device_put(arrays, device)).block_until_ready()
    assert [launch.stream for launch in driver.launches] == [
        *map(on_fake_driver.streams.get, [0, 1] * 2)
    ]
    assert [driver.contexts[launch.context] for launch in driver.launches] == [0, 1] * 2
    scratch = [int.from_bytes(launch.arguments["scratch"], "little") for launch in driver.launches]
    assert scratch[:2] == scratch[2:] and set(scratch) == driver.zeroed and len(driver.zeroed) == 2


@on_cpu
class TestErrors:
    @pytest.fixture
    def trace(self, on_fake_driver, place):
        def trace(**changes):
            call = place(vars(attention_call()) | {"catalog": on_fake_driver.catalog} | changes)
            arrays, rest = split(call)
            attend = partial(on_fake_driver.adapter.decode_attention, **rest)
            return partial(jax.jit(attend).lower(**arrays).compile(), **arrays)

        return trace

    @pytest.mark.parametrize(
        ("changes", "message"),
        [
            ({"seq_lens": np.int32([1])}, r"seq_lens has shape \[1\]"),
            ({"seq_lens": np.float32([1, 2, 3])}, "seq_lens has dtype fp32"),
            ({"seq_lens": None}, "seq_lens must be an array"),
            ({"k_scale": "2"}, "k_scale must be a JAX array"),
            ({"window": 0}, "window must be an integer of at least 1"),
            ({"catalog": "artifacts"}, "catalog must be a cubinet.Catalog"),
        ],
    )
    def test_a_bad_argument_is_found_by_tracing(self, trace, fake_runtime, changes, message):
        with pytest.raises(fake_runtime.ArgumentError, match=message):
            trace(**changes)

    def test_a_missing_variant_is_found_by_tracing(self, trace, fake_runtime):
        with pytest.raises(fake_runtime.KernelNotFound, match=r"cubinet build .*head_dim=64"):
            trace(**vars(attention_call(head_dim=64)))

    def test_tracing_loads_the_variant_where_it_can_run(self, trace, driver):
        driver.capabilities[1] = 8, 0
        run = trace()
        assert driver.preloaded and not driver.launches
        run().block_until_ready()
        assert driver.launches[0].cubin in driver.preloaded

    def test_a_failed_launch_is_xlas_error_and_the_next_one_runs(self, trace, driver):
        run, success = trace(), driver.launch_status
        driver.launch_status = driver.CUresult.CUDA_ERROR_LAUNCH_FAILED
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"DriverError: .*LAUNCH_FAILED"):
            run().block_until_ready()
        driver.launch_status = success
        run().block_until_ready()
        assert len(driver.launches) == 2

    def test_a_symbolic_size_is_refused(self, merge, parts):
        shapes = jax.export.symbolic_args_specs(parts, "tokens, ...")
        with pytest.raises(cubinet.ArgumentError, match="out_a must have fixed sizes"):
            jax.export.export(jax.jit(merge))(*shapes)


@on_cpu
class TestCatalogs:
    def test_a_traced_catalog_stays_open(self, fake_runtime, on_fake_driver, driver, parts):
        merge = partial(on_fake_driver.adapter.merge_attention, catalog=on_fake_driver.catalog)
        compiled = jax.jit(merge).lower(*parts).compile()
        del merge, on_fake_driver.catalog
        jax.clear_caches()
        gc.collect()
        compiled(*parts).block_until_ready()
        assert len(driver.launches) == 1

    def test_a_program_names_only_the_catalogs_content(self, catalog_dir, parts, tmp_path):
        (tmp_path / "catalog.json").write_bytes((catalog_dir / "catalog.json").read_bytes())

        def text():
            merge = partial(adapter.merge_attention, catalog=cubinet.Catalog.open(folder))
            return jax.jit(merge).lower(*parts).as_text()

        folder = catalog_dir
        first, folder = text(), tmp_path
        assert text() == first
        with open(tmp_path / "catalog.json", "a") as manifest:
            manifest.write("\n")
        assert text() != first

    def test_a_saved_program_means_the_same_in_another_process(self, catalog_dir, tmp_path):
        def run(*windows):
            script = Path(__file__).with_name("fresh_process.py")
            command = [sys.executable, script, catalog_dir, tmp_path, *windows]
            return subprocess.check_output(command, text=True, timeout=120).splitlines()

        assert run("5", "6") == ["window 5", "window 6"]
        first, *rest = run("6", "5", "7")
        assert "is not open" in first  # until the next line, where it runs the last one's program
        assert rest == ["window 6", "cached", "window 6", "cached", "window 5", "window 7"]

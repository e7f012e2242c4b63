"""Tokens reach their slots, rounded and saturated, and nothing else changes."""

from dataclasses import replace

import numpy as np
import pytest

import cubinet
from tests.support.catalogs import variant_name
from tests.support.tensors import to_device

from ..device import (
    Runner,
    allocate,
    finished,
    gather_pages,
    spread_pages,
    upload,
)
from ..seeds import generator, ten_seeds
from .family import LATENT, VARIANTS, Case, assert_right, cases, make_call, reference

pytestmark = pytest.mark.gpu
every_variant = pytest.mark.parametrize("axes", VARIANTS, ids=variant_name)

RUNNER = Runner("append_kv", make_call, assert_right)


def stored(catalog, values, **fields):
    """What the cache holds after one token with these values."""
    call = make_call(Case(tokens=1, kv_heads=1, head_dim=8, page_size=1, **fields))
    call.new_k[:] = call.new_v[:] = values
    after = RUNNER.run(catalog, call)
    k, v = (cache[call.slots[0], 0, 0].astype(float) for cache in (after.k_cache, after.v_cache))
    np.testing.assert_array_equal(k, v)
    return k


@pytest.mark.sanitizer
@every_variant
def test_each_feature(catalog, axes):
    RUNNER.check_each(catalog, cases.feature_cases(axes))


@every_variant
@ten_seeds
def test_random_features_sizes_and_strides(catalog, axes, seed):
    rng = generator(seed, axes)
    case = Case(
        tokens=int(rng.integers(1, 70)),
        kv_heads=int(rng.choice([1, 2, 3, 8, 17])),
        head_dim=8 * int(rng.integers(1, 33)),
        value_dim=8 * int(rng.integers(1, 33)),
        page_size=int(rng.choice([1, 3, 16, 24, 100])),
        slot_dtype=str(rng.choice(["int32", "int64"])),
        scales=rng.choice([None, "host", "device", "per_head"]),
        padding=bool(rng.integers(2)),
        seed=seed,
        **axes,
    )
    RUNNER.check_strided(catalog, case, rng)
    if case.scales != "per_head":
        RUNNER.check_strided(catalog, replace(case, kv_heads=None), rng)


@every_variant
@pytest.mark.parametrize("scale", [None, 4.0])
def test_every_16_bit_number_is_rounded_to_the_nearest(catalog, axes, scale):
    call = make_call(Case(tokens=256, **axes))
    numbers = np.arange(2**16, dtype=np.uint16).view(call.new_k.dtype).reshape(call.new_k.shape)
    with np.errstate(invalid="ignore"):
        numbers[np.isnan(numbers)] = 0
    call = replace(call, new_k=numbers, new_v=numbers[::-1], k_scale=scale, v_scale=scale)
    after = RUNNER.run(catalog, call)
    for cache, expected in zip((after.k_cache, after.v_cache), reference.append(call), strict=True):
        np.testing.assert_array_equal(cache.astype(float), expected.astype(float))


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_8_bit_caches_saturate(catalog, dtype):
    values = [1000, -1000, np.inf, -np.inf, 448, 480, 128, np.nan]
    in_e4m3 = stored(catalog, values, dtype=dtype, cache_dtype="fp8_e4m3")
    np.testing.assert_array_equal(in_e4m3, [448, -448, 448, -448, 448, 448, 128, np.nan])
    in_int8 = stored(catalog, values, dtype=dtype, cache_dtype="int8")
    np.testing.assert_array_equal(in_int8, [127, -128, 127, -128, 127, 127, 127, 0])


@pytest.mark.sanitizer
@pytest.mark.parametrize("slot_dtype", ["int32", "int64"])
def test_only_slots_in_the_pool_are_written(catalog, slot_dtype):
    call = make_call(Case(tokens=12, slot_dtype=slot_dtype))
    call.slots[:] = np.resize(cases.absent_slots(32, slot_dtype), 12)
    call.slots[-2:] = 0, 31
    written = np.isfinite(RUNNER.check(catalog, call).k_cache).any((2, 3))
    assert np.flatnonzero(written).tolist() == [0, 31]


def test_more_tokens_than_16_bits_count(catalog):
    RUNNER.check(catalog, Case(tokens=70_000, kv_heads=1, head_dim=8, padding=True))


@pytest.mark.parametrize("cache_dtype", ["same", "fp8_e4m3"])
def test_vllm_with_k_and_v_side_by_side(catalog, cache_dtype):
    call = make_call(Case(cache_dtype=cache_dtype, slot_dtype="int64", scales="device"))
    pages, page_size, kv_heads, dim = call.k_cache.shape
    pool = allocate(call.k_cache, pages, kv_heads, page_size, 2 * dim)
    k_cache, v_cache = pool.transpose(1, 2).split(dim, -1)
    _, new_k, new_v = allocate(call.new_k, len(call.slots), 12, dim).split([8, 2, 2], 1)
    views = {"k_cache": k_cache, "v_cache": v_cache, "new_k": new_k, "new_v": new_v}
    RUNNER.check_views(catalog, call, views)


@pytest.mark.parametrize("cache_dtype", ["same", "fp8_e4m3"])
@pytest.mark.parametrize("page_size", [1, 64])
def test_latents_and_rope_parts_side_by_side(catalog, cache_dtype, page_size):
    call = make_call(Case(cache_dtype=cache_dtype, page_size=page_size, scales="host", **LATENT))
    k_cache, v_cache = allocate(call.k_cache, *call.k_cache.shape[:2], 576).split([512, 64], -1)
    new_k, new_v = allocate(call.new_k, len(call.slots), 576).split([512, 64], -1)
    views = {"k_cache": k_cache, "v_cache": v_cache, "new_k": new_k, "new_v": new_v}
    RUNNER.check_views(catalog, call, views)


def test_pages_beyond_2_to_the_32_elements(catalog, huge_pool):
    call = make_call(Case(cache_dtype="int8", scales="host"))
    arguments = upload(call)
    caches = arguments["k_cache"], arguments["v_cache"]
    k, v, pages, homes = spread_pages(huge_pool(caches[0]), *caches, call.slots // 16)
    moved = {"k_cache": k, "v_cache": v, "slots": pages * 16 + arguments["slots"] % 16}
    cubinet.append_kv(**arguments | moved, catalog=catalog)
    gathered = {"k_cache": gather_pages(k, homes), "v_cache": gather_pages(v, homes)}
    assert_right(call, finished(call, gathered))


@pytest.mark.parametrize("fields", [{"kv_heads": 3}, LATENT], ids=["heads", "latents"])
def test_strides_beyond_2_to_the_32_elements(catalog, huge_pool, fields):
    call = make_call(Case(**fields))
    pool = huge_pool(to_device(call.new_k))
    for names in ("k_cache", "v_cache"), ("new_k", "new_v"):
        RUNNER.check_spread(catalog, call, pool, names)


def test_a_graph_whose_previous_kernel_writes_every_input(catalog, late_copy):
    case = Case(cache_dtype="fp8_e4m3", scales="per_head")
    calls = [make_call(replace(case, seed=seed, padding=seed == 1)) for seed in range(3)]
    RUNNER.check_replays(catalog, calls, late_copy)

"""Wrong arguments are refused by name, and right ones give one launch, on the fake driver."""

import numpy as np
import pytest

from ..fake_calls import BF16, E4M3, array_names, on_device
from .family import LATENT, Case, make_call


def arguments(**fields):
    return vars(make_call(Case(dtype="fp16", scales="per_head", **fields)))


CALL = arguments()
LATENTS = vars(make_call(Case(dtype="fp16", scales="device", **LATENT)))


@pytest.fixture
def append(fake_calls):
    return fake_calls("append_kv", [{"dtype": "fp16"}], {"plain": CALL, "latent": LATENTS})


@pytest.mark.parametrize(("kv_heads", "value_dim", "blocks"), [(8, 128, 1), (9, 8, 2), (8, 256, 2)])
def test_each_token_has_blocks_for_the_wider_of_k_and_v(append, kv_heads, value_dim, blocks):
    launch = append.launched("plain", **arguments(kv_heads=kv_heads, value_dim=value_dim))
    assert launch.grid == (37, blocks, 1)


@pytest.mark.parametrize(("kv_heads", "blocks"), [(1, 5), (3, 19), (4, 19), (5, 37)])
def test_narrow_tokens_share_a_block(append, kv_heads, blocks):
    launch = append.launched("plain", **arguments(kv_heads=kv_heads, value_dim=128))
    assert launch.grid == (blocks, 1, 1)


def test_no_tokens_or_no_pages_need_no_launch(append, driver):
    for names in ("new_k", "new_v", "slots"), ("k_cache", "v_cache"):
        assert append("plain", **{name: CALL[name][:0] for name in names}) is None
    assert not driver.launches and not driver.memory


def test_new_sizes_need_no_new_plan_and_launch_as_one_would(append):
    append.needs_one_plan("plain", [arguments(tokens=n, page_size=n // 2) for n in (40, 9, 300)])


@pytest.mark.parametrize("name", array_names(CALL))
def test_each_array_is_checked(append, name):
    append.refuses_wrong_arrays("plain", name)
    for axis in range(CALL[name].ndim):
        append.refuses_longer_axis("plain", name, axis)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("new_k", E4M3), ("new_v", BF16), ("k_cache", BF16), ("k_cache", np.uint8), ("v_cache", E4M3)],
    ids=str,
)
def test_a_plausible_but_wrong_dtype(append, name, dtype):
    append.refused("plain", name, **{name: np.zeros(CALL[name].shape, dtype)})


def test_heads_are_whole_vectors(append):
    for side in "kv":
        append.refused(
            "plain",
            f"new_{side}",
            **{n: CALL[n][..., :12] for n in (f"new_{side}", f"{side}_cache")},
        )


@pytest.mark.parametrize("written", ["k_cache", "v_cache"])
def test_a_cache_overlaps_no_other_array(append, written):
    for other in set(array_names(CALL)) - {written}:
        append.refuses_overlap("plain", written, other)
    cache = CALL[written]
    for wrong in on_device(written, cache, read_only=True), np.broadcast_to(cache[0], cache.shape):
        append.refused("plain", written, **{written: wrong})


def test_latents_in_one_pool_are_one_head(append):
    pool = np.zeros((4, 16, 576), np.float16)
    k_cache, v_cache = on_device("pool", pool[..., :512]), on_device("pool", pool[..., 512:], 1024)
    launch = append.launched("latent", k_cache=k_cache, v_cache=v_cache)
    expected = {"kv_heads": 1, "k_vectors": 64, "v_vectors": 8, "v_token_stride": 1152}
    assert {name: int.from_bytes(launch.arguments[name], "little") for name in expected} == expected
    assert launch.grid == (19, 1, 1)
    append.refused("latent", "v_cache", k_cache=k_cache, v_cache=on_device("pool", pool[..., :64]))


@pytest.mark.parametrize("name", ["k_cache", "v_cache", "new_k", "new_v"])
def test_all_have_an_axis_of_heads_or_none(append, name):
    append.refused("latent", name, **{name: LATENTS[name][..., None, :]})
    append.refused("plain", name, **{name: CALL[name][..., 0, :]})
    append.refuses_wrong_arrays("latent", name)


@pytest.mark.parametrize("name", ["k_scale", "v_scale"])
def test_latents_have_one_scale_for_each_cache(append, name):
    append.refused("latent", name, **{name: None})
    append.refused("latent", name, **{name: np.ones(2, np.float32)})
    append.launched("latent", **{name: 0.5})
    append.launched("latent", k_scale=None, v_scale=None)

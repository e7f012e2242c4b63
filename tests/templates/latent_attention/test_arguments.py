"""Wrong arguments are refused by name, and right ones give one launch, on the fake driver."""

import numpy as np
import pytest

from tests.support.samples import CudaArray

from ..fake_calls import BF16, E4M3, array_names, on_device
from .family import SMALL, Case, make_call


def arguments(lengths=(40,) * 6, **fields):
    return vars(make_call(Case(lengths, **{"page_size": 16, **SMALL, **fields})))


QUERIES = "q_latent", "q_rope"
CALLS = {
    "plain": arguments(),
    "packed": arguments(draft_counts=(2,) * 6, q_len=2, scales="device"),
    "contiguous": arguments(page_size=None, q_len=3),
    "sparse": arguments(q_len=3, top_k=20),
}
ARRAYS = [("packed", name) for name in array_names(CALLS["packed"])]
ARRAYS += [("contiguous", "q_latent"), ("contiguous", "rope_cache"), ("sparse", "token_indices")]


@pytest.fixture
def attend(fake_calls):
    return fake_calls("latent_attention", [SMALL], CALLS)


@pytest.mark.parametrize(("call", "name"), ARRAYS)
def test_each_array_is_checked(attend, call, name):
    attend.refuses_wrong_arrays(call, name)


@pytest.mark.parametrize(
    ("call", "name", "axes"),
    [
        *(("packed", name, [0]) for name in ("seq_lens", "page_table", "cu_q_lens", "kv_scale")),
        *(("packed", name, [0, 1, 2]) for name in ("q_rope", "rope_cache", "out")),
        ("packed", "latent_cache", [2]),
        ("packed", "lse_out", [0, 1]),
        ("contiguous", "latent_cache", [0, 2]),
        *(("contiguous", name, [0, 1, 2]) for name in ("q_rope", "rope_cache", "out")),
        ("sparse", "token_indices", [0]),
    ],
    ids=str,
)
def test_an_axis_of_the_wrong_size(attend, call, name, axes):
    for axis in axes:
        attend.refuses_longer_axis(call, name, axis)


@pytest.mark.parametrize(
    ("name", "dtypes"),
    [
        ("q_latent", [np.float32, E4M3]),
        ("latent_cache", [BF16, np.int8, np.uint8]),
        *((name, [BF16, E4M3]) for name in ("q_rope", "rope_cache", "out")),
        *((name, [np.float16]) for name in ("lse_out", "kv_scale")),
    ],
    ids=str,
)
def test_a_plausible_but_wrong_dtype(attend, name, dtypes):
    for dtype in dtypes:
        attend.refused("packed", name, **{name: np.zeros(CALLS["packed"][name].shape, dtype)})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("scale", [None, np.nan, np.inf, "0.1"]),
        ("kv_scale", [0.0, -1.0, np.nan]),
        ("max_q_len", [-1, 1.5, True]),
        ("batch_invariant", ["no"]),
        *((name, [None]) for name in ("q_latent", "q_rope", "latent_cache", "rope_cache")),
        ("seq_lens", [None]),
    ],
    ids=str,
)
def test_a_senseless_value(attend, name, values):
    for value in values:
        attend.refused("packed", name, **{name: value})


def test_scale_has_no_default(cubinet):
    with pytest.raises(TypeError, match="'scale'"):
        cubinet.latent_attention(None, None, None, None, None)


def test_senseless_combinations(attend):
    plain, caches = CALLS["plain"], ("latent_cache", "rope_cache")
    attend.refused("plain", "max_q_len", max_q_len=1)
    attend.refused("plain", "latent_cache", page_table=None)
    attend.refused("contiguous", "q_latent", cu_q_lens=CALLS["packed"]["cu_q_lens"])
    attend.refused("packed", "token_indices", token_indices=CALLS["sparse"]["token_indices"])
    attend.refused("sparse", "token_indices", token_indices=np.zeros((6, 3, 20), np.int32))
    for call in "plain", "sparse":
        attend.refused(call, "latent_cache", **{name: plain[name][:, :0] for name in caches})


def test_more_than_32_bit_positions_allow_is_refused(attend):
    plain = CALLS["plain"]
    many = {n: np.broadcast_to(plain[n][0], (2**26 + 1, 16, plain[n].shape[-1])) for n in QUERIES}
    unbatched = {"out": None, "lse_out": None, "seq_lens": None, "page_table": None}
    offsets = np.zeros(7, np.int32)
    attend.refused("plain", "q_latent", **many, cu_q_lens=offsets, out=None, lse_out=None)
    indices = CudaArray((18, 2**30 + 1), "<i4", offset=1 << 39)
    attend.refused("sparse", "token_indices", token_indices=indices)
    offsets, indices = CudaArray((2**30 + 2,), "<i4", offset=1 << 39), np.zeros((6, 4), np.int32)
    attend.refused("plain", "cu_q_lens", **unbatched, cu_q_lens=offsets, token_indices=indices)


def test_sizes_without_a_variant_are_a_miss_and_not_a_wrong_argument(attend, cubinet):
    with pytest.raises(cubinet.KernelNotFound, match="latent_dim=256,rope_dim=64"):
        attend("plain", **arguments(rope_dim=64))


@pytest.mark.parametrize("written", ["out", "lse_out"])
@pytest.mark.parametrize("call", ["packed", "sparse"])
def test_what_is_written_overlaps_no_other_array(attend, call, written):
    for other in set(array_names(CALLS[call])) - {written}:
        attend.refuses_overlap(call, written, other)
    read_only = on_device(written, CALLS[call][written], read_only=True)
    attend.refused(call, written, **{written: read_only})


@pytest.mark.parametrize("heads", [1, 7, 16, 128, 300])
def test_any_number_of_heads_takes_one_launch(attend, heads):
    for fields in {}, {"q_len": 3, "top_k": 9}, {"draft_counts": (1, 5, 0, 2, 2, 2)}:
        assert all(attend.launched("plain", **arguments(heads=heads, **fields)).grid)


def test_the_halves_of_one_pool_and_transposed_queries_pass_as_views(attend):
    pool = np.zeros((*CALLS["plain"]["latent_cache"].shape[:2], 288), np.float16)
    latents, ropes = on_device("pool", pool[..., :256]), on_device("pool", pool[..., 256:], 512)
    q_latent = np.zeros((16, 6, 256), np.float16).swapaxes(0, 1)
    launch = attend.launched("plain", latent_cache=latents, rope_cache=ropes, q_latent=q_latent)
    assert launch.arguments != attend.launched("plain").arguments


def test_no_queries_need_no_launch(attend, driver):
    plain = CALLS["plain"]
    batched = *QUERIES, "out", "lse_out", "seq_lens", "page_table"
    attend("plain", **{name: plain[name][:0] for name in batched})
    assert not driver.launches and not driver.memory


@pytest.mark.parametrize("fields", [{}, {"q_len": 2}, {"top_k": 30}], ids=str)
def test_new_sizes_need_no_new_plan_and_launch_as_one_would(attend, fields):
    batches = (40,) * 6, (900, 3, 20), (70,) * 9
    attend.needs_one_plan("plain", [arguments(lengths, **fields) for lengths in batches])

"""What a call gives its kernel, read from the launch on the fake driver."""

import numpy as np
import pytest

from tests.support.samples import CudaArray, number

from ..fake_calls import array_names, on_device
from .fake_calls import CALLS, arguments

UNLIMITED = 2**30


def numbers(launch, *names):
    return [number(launch.arguments[name]) for name in names]


def kernel_for(attend, tokens, batch, batch_invariant=False, pages=3):
    q = CudaArray((tokens, 8, 128), "<f2", offset=1 << 39)
    shapes = {"cu_q_lens": batch + 1, "seq_lens": batch, "page_table": (batch, pages)}
    places = {name: np.zeros(shape, "i4") for name, shape in shapes.items()}
    return attend.launched(
        "plain", q=q, out=q, lse_out=None, batch_invariant=batch_invariant, **places
    ).kernel


@pytest.mark.parametrize("call", CALLS)
def test_a_call_is_one_launch_of_a_block_an_sm(attend, call):
    launch = attend.launched(call)
    assert (launch.kernel, launch.grid, launch.dependent) == ("prefill", (132, 1, 1), True)


@pytest.mark.parametrize(
    ("tokens", "batch", "batch_invariant", "kernel"),
    [
        (12_671, 1, False, "prefill"),
        (12_672, 1, False, "prefill_tall"),  # four tiles of 192 rows for each of 132 SMs
        (12_672, 1, True, "prefill"),
        (12_672, 200, False, "prefill"),
    ],
)
def test_tall_tiles_serve_many_long_prompts(attend, tokens, batch, batch_invariant, kernel):
    assert kernel_for(attend, tokens, batch, batch_invariant) == kernel


@pytest.mark.parametrize(
    ("batch", "queries", "kernel"),
    [
        (64, 32, "prefill"),  # two KV heads of 128 rows each
        (64, 33, "prefill_tall"),  # one wave for two
        (64, 49, "prefill"),
        (64, 64, "prefill"),
        (64, 65, "prefill_tall"),  # two waves for three
        (64, 97, "prefill"),
        (68, 65, "prefill"),  # three waves for four
        (8, 65, "prefill"),  # one wave of either
        (3, 768, "prefill"),  # perhaps whole prompts, whose items do not come in waves
    ],
)
def test_few_queries_take_the_tiles_that_waste_the_fewest_rows(attend, batch, queries, kernel):
    assert kernel_for(attend, batch * queries, batch) == kernel
    assert kernel_for(attend, batch * queries, batch, batch_invariant=True) == "prefill"


@pytest.mark.parametrize(
    ("batch", "queries", "kernel"),
    [
        (4, 65, "prefill"),  # four splits of either
        (8, 65, "prefill_tall"),  # four splits for two
        (16, 65, "prefill_tall"),  # two for one
        (8, 128, "prefill"),  # two of either
    ],
)
def test_long_keys_take_the_tiles_whose_splits_fill_the_most_sms(attend, batch, queries, kernel):
    assert kernel_for(attend, batch * queries, batch, pages=512) == kernel
    assert kernel_for(attend, batch * queries, batch) == "prefill"


def test_short_packed_prompts_do_not_pass_for_long_keys(attend):
    q, k, v = (CudaArray((8 * 384, 4, 128), "<f2", offset=n << 36) for n in (1, 2, 3))
    offsets = {name: np.zeros(9, "i4") for name in ("cu_q_lens", "cu_kv_lens")}
    arrays = {"q": q, "k": k, "v": v, "out": q, "lse_out": None, "seq_lens": None}
    launch = attend.launched("packed", **arrays, **offsets)
    assert launch.kernel == "prefill"


def test_no_queries_need_no_launch(attend, driver):
    attend("plain", **{name: CALLS["plain"][name][:0] for name in ("q", "out", "lse_out")})
    assert not driver.launches


@pytest.mark.parametrize(
    ("options", "window", "lookahead"),
    [
        ({}, UNLIMITED, 0),
        ({"window": 9}, 9, 0),
        ({"window": 2**40}, UNLIMITED, 0),
        ({"causal": False}, UNLIMITED, UNLIMITED - 1),
        ({"causal": False, "window": 9}, 9, 8),
        ({"causal": False, "window": 9, "lookahead": 0}, 9, 0),
        ({"causal": False, "lookahead": 2**40}, UNLIMITED, UNLIMITED),
    ],
    ids=str,
)
def test_the_reach_of_a_query(attend, options, window, lookahead):
    launch = attend.launched("plain", **options)
    assert numbers(launch, "window", "lookahead") == [window, lookahead]


def test_packed_keys_default_to_the_offsets_of_the_queries(attend):
    offsets = on_device("cu_q_lens", CALLS["packed"]["cu_q_lens"]).address
    assert numbers(attend.launched("packed", cu_kv_lens=None), "cu_kv_lens") == [offsets]
    assert numbers(attend.launched("plain"), "cu_kv_lens") == [0]


@pytest.mark.parametrize(
    ("page_size", "box_tokens"),
    [(1, 0), (12, 0), (8, 8), (16, 16), (24, 8), (64, 64), (1024, 128), (None, 128)],
)
def test_tma_moves_the_most_tokens_that_lie_in_one_page_and_one_tile(
    attend, driver, page_size, box_tokens
):
    launch = attend.launched("plain", **arguments(page_size=page_size))
    assert numbers(launch, "box_tokens") == [box_tokens]
    boxes = [box for *_, box, _ in driver.tensor_maps]
    assert boxes == [[64, 1, box_tokens, 1]] * (2 if box_tokens else 0)


def test_tma_is_left_out_for_a_negative_stride(attend, driver):
    launch = attend.launched("plain", v=CALLS["plain"]["v"][::-1])
    assert numbers(launch, "box_tokens") == [0] and not driver.tensor_maps


def test_batch_invariance_leaves_no_room_for_splits(attend):
    assert numbers(attend.launched("plain", batch_invariant=True), "slots") == [0]
    assert numbers(attend.launched("plain"), "slots")[0] > 0


def test_scratch_does_not_grow_with_the_batch_or_the_length(attend, cubinet, driver):
    attend("plain")
    for_few = dict(driver.memory)
    q = CudaArray((1_000_000, 64, 128), "<f2", offset=1 << 39)
    many = {"cu_q_lens": np.zeros(100_001, "i4"), "seq_lens": np.zeros(100_000, "i4")}
    many["page_table"] = np.broadcast_to(np.zeros(65_536, "i4"), (100_000, 65_536))
    attend("plain", q=q, out=q, lse_out=None, **many)
    assert driver.memory == for_few
    assert 0 < sum(for_few.values()) <= cubinet.workspace_bytes()


@pytest.mark.parametrize("call", CALLS)
def test_new_sizes_need_no_new_plan_and_launch_as_one_would(attend, call):
    def resized(times):
        """More sequences, tokens, pages and table columns, but too few for tall tiles."""
        arrays = {}
        for name in set(array_names(CALLS[call])) - {"sinks", "k_scale", "v_scale"}:
            first, *rest = CALLS[call][name].shape
            first = first * times - (times - 1) * name.startswith("cu_")
            if "table" in name or (call == "padded" and rest):
                rest[0] *= times
            arrays[name] = np.empty((first, *rest), CALLS[call][name].dtype)
        return arrays | {"window": 7 * times, "scale": 0.1 * times}

    attend.needs_one_plan(call, [resized(times) for times in (2, 1, 5, 11)])

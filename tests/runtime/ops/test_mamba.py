"""From the shapes of a `chunk_scan` or a `scan_step` call to its variant and its launch."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubinet._ops.chunk_scan.plan import plan as plan_scan
from cubinet._ops.chunk_scan.plan import variant as scan_variant
from cubinet._ops.scan_step.plan import plan as plan_step
from cubinet._ops.scan_step.plan import variant as step_variant
from tests.templates.mamba.sample import every_sample

from .planning import SM_COUNTS, array, assert_launchable, call_of, facts_of

AXES = {"head_dim": 64, "state_size": 128, "dtype": "bf16"}
SCAN_FACTS = {
    "chunk_tokens": 64,
    "uses_tma": 1,
    "head_group_size": 2,
    "scratch_header_bytes": 4096,
    "boundary_bytes": 16,
}
STEP_KERNELS = {"step_fp32": {"block_rows": 32}, "step_bf16": {"block_rows": 64}}


def mamba(name, *tokens, heads=24, groups=1, axes=AXES, pool=None, **changes):
    """`pool` is the dtype of one."""
    dim, state, dtype = axes["head_dim"], axes["state_size"], axes["dtype"]
    arguments = {
        "x": array(dtype, *tokens, heads, dim),
        "dt": array(dtype, *tokens, heads),
        "A": array("fp32", heads),
        **dict.fromkeys("BC", array(dtype, *tokens, groups, state)),
        "states": pool and array(pool, 100_000, heads, dim, state),
    }
    return call_of(name, **arguments | changes)


def scan(*tokens, facts=SCAN_FACTS, **changes):
    return plan_scan(mamba("chunk_scan", *tokens, **changes), {"scan": facts}, 132)


def test_the_arrays_choose_the_variant():
    axes = {"head_dim": 80, "state_size": 64, "dtype": "fp16"}
    assert scan_variant(mamba("chunk_scan", 2, 9, axes=axes)) == axes
    assert step_variant(mamba("scan_step", 2, axes=axes, pool="bf16")) == axes


def test_a_call_without_tokens_needs_a_variant_only_to_write_states():
    assert step_variant(mamba("scan_step", 0, pool="fp32")) is None
    assert scan_variant(mamba("chunk_scan", 2, 0)) is None
    assert scan_variant(mamba("chunk_scan", 2, 0, return_final_states=True)) == AXES


def test_a_batch_that_fills_the_gpu_is_cut_between_sequences_and_needs_no_scratch():
    launch = scan(11, 512)
    assert (launch.grid, launch.values["range_tokens"], launch.scratch_bytes) == (132, 512, 0)


def test_a_long_sequence_of_few_heads_passes_its_state_through_scratch_on_a_persistent_grid():
    launch = scan(1, 16_384, heads=6)
    boundaries = launch.values["ranges"] - 1
    assert launch.grid == launch.values["passing_items"] == 132 and boundaries > 2
    assert launch.scratch_bytes == 4096 + boundaries * 6 * (64 * 128 * 4 + 16)


def test_a_relay_has_no_blocks_for_the_first_range_alone():
    launch = scan(1, 16_384, heads=80)
    assert launch.values["relays"] and not launch.values["early_items"]
    assert (launch.values["ranges"], launch.grid) == (4, 3 * 40)
    assert launch.scratch_bytes == 4096 + 3 * 80 * (64 * 128 * 4 + 16)


def test_a_batch_invariant_scan_passes_no_state():
    alone = scan(1, 16_384, batch_invariant=True).values
    packed = scan(16_384, cu_seq_lens=array("int32", 4), batch_invariant=True).values
    assert alone["passing_items"] == packed["passing_items"] == 0
    assert not alone["relays"] and not packed["relays"]
    assert packed["whole_sequences"] and not alone["whole_sequences"]


def test_a_pool_is_both_the_initial_and_the_final_states():
    launch = scan(2, 100, pool="bf16")
    assert launch.pointers["initial_states"] == launch.pointers["final_states"] == "states"
    assert launch.values["final_states_slot_stride"] == 24 * 64 * 128 * 2


def test_tensor_maps_are_only_for_tma_and_do_not_change_with_the_prompt():
    assert scan(1, 100).tensor_maps == scan(1, 5000).tensor_maps
    assert all(scan(1, 100).tensor_maps.values())
    assert not any(scan(1, 100, facts=SCAN_FACTS | {"uses_tma": 0}).tensor_maps.values())


@pytest.mark.parametrize(
    ("batch", "pool", "grid"),
    [(3, "fp32", (48, 3, 1)), (65_535, "bf16", (24, 65_535, 1)), (65_537, "bf16", (24, 32_769, 2))],
)
def test_a_step_has_a_block_for_each_tile_of_rows_of_each_sequence(batch, pool, grid):
    launch = plan_step(mamba("scan_step", batch, pool=pool), STEP_KERNELS, 132)
    assert (launch.kernel, launch.grid, launch.scratch_bytes) == (f"step_{pool}", grid, 0)


sequences = st.sampled_from([1, 2, 3, 17, 300, 70_000])
pools = st.sampled_from(["fp32", "bf16", "fp16"])


@st.composite
def heads(draw):
    groups = draw(st.sampled_from([1, 2, 8]))
    return {"groups": groups, "heads": groups * draw(st.sampled_from([1, 3, 24, 128]))}


@st.composite
def scans(draw, axes):
    count, length = draw(sequences), draw(st.sampled_from([1, 63, 1000, 15_000, 2**20]))
    options = draw(heads()) | {"batch_invariant": draw(st.booleans())}
    options |= {"axes": axes, "pool": draw(st.none() | pools)}
    if count * length > 2**30 or draw(st.booleans()):
        return mamba("chunk_scan", length, cu_seq_lens=array("int32", count + 1), **options)
    return mamba("chunk_scan", count, length, **options)


@every_sample("chunk_scan")
@given(data=st.data(), sm_count=st.sampled_from(SM_COUNTS))
def test_any_scan_fits_its_kernel_and_a_workspace(
    variants_in, target, compiler, axes, data, sm_count
):
    (built,) = variants_in(target, {"chunk_scan": [axes]}, compiler=compiler)
    assert_launchable(plan_scan(data.draw(scans(axes)), facts_of(built), sm_count), built)


@every_sample("scan_step")
@given(batch=sequences, tokens=st.sampled_from([(), (1,), (4,)]), sizes=heads(), pool=pools)
def test_any_step_fits_its_kernel_and_covers_its_batch(
    variants_in, target, compiler, axes, batch, tokens, sizes, pool
):
    (built,) = variants_in(target, {"scan_step": [axes]}, compiler=compiler)
    call = mamba("scan_step", batch, *tokens, axes=axes, pool=pool, **sizes)
    launch = plan_step(call, facts_of(built), 132)
    assert_launchable(launch, built)
    assert math.prod(launch.grid[1:]) >= batch

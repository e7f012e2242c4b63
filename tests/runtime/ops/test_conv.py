"""From the shapes of a `causal_conv` or a `causal_conv_step` call to its launch."""

import math

from hypothesis import given
from hypothesis import strategies as st

from cubinet._ops.causal_conv import plan as plan_conv
from cubinet._ops.causal_conv_step import plan as plan_step
from tests.templates.conv.family import every_sample

from .planning import array, assert_launchable, call_of, facts_of

channel_counts = st.sampled_from([1, 8, 67, 10_240])
batches = st.sampled_from([1, 3, 300, 70_000])


def either_way(draw, dtype, outer, rows, columns):
    """With either of the last two axes contiguous."""
    strides = draw(st.sampled_from([(columns, 1), (1, rows)]))
    return array(dtype, outer, rows, columns, strides=(rows * columns, *strides))


def arguments_of(draw, axes, batch, length, channels):
    history = axes["width"] - 1 + draw(st.integers(0, 20))
    pool = draw(st.sampled_from([axes["dtype"], "fp32"]))
    return {
        **dict.fromkeys(("x", "out"), either_way(draw, axes["dtype"], batch, length, channels)),
        "weight": array("fp32", channels, axes["width"]),
        "states": either_way(draw, pool, 2**33, channels, history),
    }


def test_final_states_are_made_as_long_as_the_initial_ones_or_else_as_short_as_can_be():
    arguments = {"x": array("bf16", 2, 9, 8), "weight": array("fp32", 8, 4)}
    for initial, history in (None, 3), (array("fp32", 2, 8, 7), 7):
        call = call_of("causal_conv", **arguments, initial_states=initial, return_final_states=True)
        assert call.arrays["final_states"][::2] == ((2, 8, history), "bf16")


@every_sample
@given(data=st.data(), batch=batches, length=st.integers(1, 5000), channels=channel_counts)
def test_any_prompts_fit_their_kernel_and_are_covered(
    variants_in, target, compiler, axes, data, batch, length, channels
):
    (built,) = variants_in(target, {"causal_conv": [axes]}, compiler=compiler)
    call = call_of("causal_conv", **arguments_of(data.draw, axes, batch, length, channels))
    launch = plan_conv(call, facts_of(built), 132)
    assert_launchable(launch, built)
    facts, tiles = (
        facts_of(built)[launch.kernel],
        launch.grid - batch * launch.values["start_blocks"],
    )
    assert tiles * facts["tile_tokens"] * facts["tile_channels"] >= batch * length * channels


@every_sample
@given(data=st.data(), batch=batches, tokens=st.integers(1, 9), channels=channel_counts)
def test_any_step_fits_its_kernel_and_is_covered(
    variants_in, target, compiler, axes, data, batch, tokens, channels
):
    (built,) = variants_in(target, {"causal_conv_step": [axes]}, compiler=compiler)
    call = call_of("causal_conv_step", **arguments_of(data.draw, axes, batch, tokens, channels))
    launch = plan_step(call, facts_of(built), 132)
    assert_launchable(launch, built)
    assert math.prod(launch.grid[1:]) >= batch
    assert launch.grid[0] * facts_of(built)[launch.kernel]["block_channels"] >= channels

"""What holds for both operations, and between them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from cubinet_build.harness.gpu import Gpu
from cubinet_build.spec.hooks import load_hooks
from tests.support.paths import TEMPLATES
from tests.support.tensors import captured, to_device, to_host, torch

from ..mamba.device import assert_rows_agree, same_bits
from .device import assert_right, check, run, scattered, upload, written
from .family import FAMILIES, VARIANTS, Case, every_pool, every_variant, make_call

pytestmark = pytest.mark.gpu

SHAPES = {
    "drafts": Case((3,) * 4, accepted=(1, 3, 2, 3)),
    "drafts-along-channels": Case((3,) * 4, accepted=(1, 3, 2, 3), transposed=("states",)),
    "batch": Case((40,) * 4),
    "packed": Case((70, 0, 2, 28), packed=True, transposed=("states",)),
    "along-tokens": Case((70, 0, 2, 28), packed=True, transposed=("x", "out")),
}
every_shape = pytest.mark.parametrize("shape", SHAPES)


@pytest.fixture
def operation(conv, step, shape):
    return step if SHAPES[shape].accepted else conv


def tokens_of(arguments, index):
    return arguments | {name: arguments[name][:, index] for name in ("x", "out")}


@every_pool
@pytest.mark.parametrize("history", [3, 5])
def test_prompts_and_steps_in_a_row_have_the_bits_of_one_prompt(conv, step, pool, history):
    """In one graph, so that they overlap where launches are dependent."""
    call = make_call(Case((40,) * 2, history=history, **pool))
    pieces = upload(call)
    with captured() as graph:
        for index in np.s_[:1], np.s_[1:21], np.s_[21:23]:
            conv(**tokens_of(pieces.arguments, index))
        for index in *range(23, 33), np.s_[33:35], np.s_[35:]:
            step(**tokens_of(pieces.arguments, index))
    graph.replay()
    whole, results = check(conv, call), pieces.results()
    assert all(same_bits(whole[name], results[name]) for name in whole)


@every_pool
@pytest.mark.parametrize("prompt_columns", [6, 3])
def test_rejected_tokens_leave_no_trace(conv, step, pool, prompt_columns):
    """A prompt fills the whole history, or as in vLLM only its first width − 1 columns."""
    call = make_call(Case((20,) * 2, history=6, has_initial=(False, False), **pool))
    whole, arguments = check(conv, call)["out"], upload(call).arguments
    states = arguments["states"][..., :prompt_columns]
    conv(**tokens_of(arguments, np.s_[:5]) | {"states": states})
    del arguments["has_initial_state"], arguments["out"]
    first, last_kept = 5, prompt_columns - 2
    for kept in 2, 1, 4, 3:
        drafts = arguments["x"][:, first : first + 4].clone()
        drafts[:, kept:] = torch.nan
        accepted = to_device(np.full(2, last_kept, np.int32))
        out = step(**arguments | {"x": drafts}, accepted=accepted)
        assert same_bits(to_host(out[:, :kept]), whole[:, first : first + kept])
        first, last_kept = first + kept, kept


@every_shape
def test_every_run_gives_the_same_bits(operation, shape):
    call = make_call(SHAPES[shape])
    first, *others = (run(operation, call) for _ in range(3))
    assert all(same_bits(first[name], other[name]) for other in others for name in first)


@every_shape
def test_a_graph_whose_previous_kernel_writes_every_input(operation, shape, late_copy):
    case = SHAPES[shape]
    changes = {"slots": (5, -1, 0, 2), "accepted": case.accepted and (3, 1, 1, 2), "seed": 1}
    if case.packed:
        changes |= {"lengths": (1, 30, 33, 0), "padding": (0, 36)}
    calls = make_call(case), make_call(replace(case, **changes))
    live = upload(calls[-1])
    staged = live.buffer.clone()
    with captured() as graph:
        late_copy(live.buffer, staged)
        operation(**live.arguments)
    for call in calls:
        live.image = live.image_of(call)
        staged.copy_(to_device(live.image))
        graph.replay()
        assert_right(call, live.results())


@every_shape
def test_each_axis_may_span_four_billion_elements(operation, shape, huge_pool):
    call = make_call(SHAPES[shape])
    memory = huge_pool(upload(call).arguments["x"])
    for name in "x", "out", "weight", "states":
        for axis, size in enumerate(call[name].shape):
            arguments = upload(call).arguments
            strides = list(arguments[name].stride())
            strides[axis] = (2**32 // (size - 1) // 2**16 + 1) * 2**16
            arguments[name] = memory.as_strided(call[name].shape, strides).copy_(arguments[name])
            operation(**arguments)
            assert_right(call, written(arguments))


@every_variant
@pytest.mark.parametrize("family", FAMILIES)
def test_the_checks_of_verify_pass(conv_catalog, family, axes):
    """They pass their arrays through DLPack, without PyTorch."""
    checks = list(load_hooks(TEMPLATES / family).checks(axes, conv_catalog, Gpu()))
    assert checks
    assert_rows_agree(checks)


@st.composite
def random_cases(draw, is_step):
    sequences = draw(st.integers(1, 5))

    def each(values, **options):
        return tuple(draw(st.lists(values, min_size=sequences, max_size=sequences, **options)))

    def some(*names):
        return tuple(draw(st.sets(st.sampled_from(names))))

    fields = draw(st.sampled_from(VARIANTS["causal_conv"])) | {
        "channels": draw(st.integers(1, 150)) * draw(st.sampled_from([8, 8, 1])),
        "bias": draw(st.booleans()),
        "activation": draw(st.sampled_from([None, "silu"])),
        "wide": some("weight", "bias", "states", "initial_states"),
        "transposed": some("states", "initial_states") + ("x", "out") * draw(st.booleans()),
        "slots": each(st.integers(-1, sequences + 2), unique=True),
        "slots_in_order": draw(st.booleans()),
        "seed": draw(st.integers(0, 2**16)),
    }
    length = draw(st.integers(1, 6 if is_step else 70))
    fields["history"] = fields["width"] - 1 + draw(st.integers(0, 3))
    if is_step and draw(st.booleans()):
        fields["history"] += length - 1
        fields["accepted"] = each(st.integers(0, length + 2))
    if not is_step:
        fields["states"] = draw(st.sampled_from(["states", "initial_states", None]))
        fields["has_initial"] = each(st.booleans()) if fields["states"] else None
    if is_step or draw(st.booleans()):
        return Case((length,) * sequences, **fields)
    padding = draw(st.tuples(st.integers(0, 40), st.integers(0, 40)))
    return Case(each(st.integers(0, 70)), packed=True, padding=padding, **fields)


@pytest.mark.parametrize("is_step", [False, True])
@settings(max_examples=60, phases=[Phase.generate])  # a case is short enough to read unshrunk
@given(data=st.data(), unit=st.sampled_from([None, 1, 8]))
def test_random_cases(conv, step, is_step, data, unit):
    case = data.draw(random_cases(is_step))
    layout = {"layout": scattered(case.seed, unit)} if unit else {}
    check(step if is_step else conv, make_call(case), **layout)

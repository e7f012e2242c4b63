"""What holds for both operations, and between them."""

from dataclasses import replace

import pytest

from cubinet_build.harness.accuracy import worst_row_error
from cubinet_build.harness.gpu import Gpu
from cubinet_build.spec.hooks import load_hooks
from tests.support.paths import TEMPLATES
from tests.support.tensors import captured, to_device, to_host, torch

from .device import Upload, assert_right, run, same_bits, written
from .family import (
    FUSED,
    TOKEN_ARRAYS,
    VARIANTS,
    Case,
    every_decay,
    make_drafts,
    make_scan,
    make_step,
)

pytestmark = pytest.mark.gpu

LAYER = {"pool": "fp32", "forgetting": "weak", **FUSED}
STEPS = {"step": make_step, "drafts": make_drafts}
SHAPES = {
    "step": Case((1,) * 3, **LAYER),
    "drafts": Case((4,) * 3, **LAYER),
    "batch": Case((130,) * 3, **LAYER),
    "long": Case((1500,), heads=(1, 2), **LAYER),
    "packed": Case((700, 0, 5, 95), packed=True, **LAYER),
}
every_shape = pytest.mark.parametrize("shape", SHAPES)


@pytest.fixture
def operation(request, arch, shape):
    return request.getfixturevalue("step" if shape in STEPS else "scan")


def make(shape, **fields):
    return STEPS.get(shape, make_scan)(replace(SHAPES[shape], **fields))


def tokens(arguments, piece):
    return arguments | {name: arguments[name][:, piece] for name in TOKEN_ARRAYS}


@every_decay
@pytest.mark.parametrize("prefill", [1, 64, 100])
def test_a_prefill_and_a_step_are_a_longer_prefill(scan, step, prefill, decay):
    call = make("batch", lengths=(prefill + 1,) * 2, decay=decay)
    upload = Upload(call)
    scan(**tokens(upload.arguments, slice(prefill)))
    step(**tokens(upload.arguments, prefill))
    assert_right(call, upload.results())


@every_decay
@pytest.mark.parametrize(("shape", "length"), [("step", 1), ("drafts", 3), ("batch", 20)])
def test_calls_in_a_row_each_see_the_state_that_the_last_one_left(operation, length, decay):
    """They overlap where launches are dependent."""
    call = make("batch", lengths=(12 * length,) * 2, decay=decay)
    upload = Upload(call)
    with captured() as graph:
        for first in range(0, 12 * length, length):
            operation(**tokens(upload.arguments, slice(first, first + length)))
    graph.replay()
    assert_right(call, upload.results())


@every_shape
def test_every_run_gives_the_same_bits_also_on_streams_side_by_side(operation, shape):
    call = make(shape)
    alone = run(operation, call)
    streams, uploads = [torch.cuda.Stream() for _ in range(3)], [Upload(call) for _ in range(3)]
    torch.cuda.synchronize()
    for stream, upload in zip(streams, uploads, strict=True):
        operation(**upload.arguments, stream=stream)
    torch.cuda.synchronize()
    assert all(same_bits(alone[n], array) for u in uploads for n, array in u.results().items())


@every_shape
def test_a_graph_whose_previous_kernel_writes_every_input(operation, shape, late_copy):
    other = {"lengths": (64, 300, 336, 0), "padding": (0, 100), "slots": (5, -1, 0, 2)}
    first, second = make(shape), make(shape, seed=1, **other if shape == "packed" else {})
    upload = Upload(second)
    staged = torch.empty_like(upload.buffer)
    with captured() as graph:
        late_copy(upload.buffer, staged)
        operation(**upload.arguments)
    for call in first, second:
        upload.image = upload.image_of(call)
        staged.copy_(to_device(upload.image))
        graph.replay()
        assert_right(call, upload.results())


@every_decay
@pytest.mark.parametrize("shape", ["step", "drafts", "batch"])
def test_tokens_that_lie_four_billion_elements_apart(operation, shape, decay, huge_pool):
    call = make(
        shape, lengths=(1,) * 257 if shape == "step" else (257,), decay=decay, narrow=("g", "beta")
    )
    arguments = Upload(call).arguments
    memory = huge_pool(arguments["q"])
    for index, name in enumerate(TOKEN_ARRAYS):
        small = arguments[name]
        strides = [*small.stride()]
        strides[small.shape.index(257)] = 2**24
        arguments[name] = memory.as_strided(small.shape, strides, 1024 * index).copy_(small)
    operation(**arguments)
    assert_right(call, written(arguments))


@pytest.mark.parametrize("shape", ["step", "batch"])
def test_slots_beyond_two_and_four_billion_elements(operation, shape, huge_pool):
    call = make(shape, pool="bf16", slots=(4, 0, 2))
    arguments = Upload(call).arguments
    small = arguments["states"]
    pool = huge_pool(small).as_strided((4097, *small.shape[1:]), (2**20, *small.stride()[1:]))
    pool[::1024] = small
    out = operation(**arguments | {"states": pool, "state_slots": 1024 * arguments["state_slots"]})
    assert_right(call, {"out": to_host(out), "states": to_host(pool[::1024])})


@pytest.mark.parametrize("family", VARIANTS)
def test_the_checks_of_verify_pass(bound, family):
    """They pass their arrays through DLPack, without PyTorch."""
    catalog = bound(family).keywords["catalog"]
    checks = load_hooks(TEMPLATES / family).checks(VARIANTS[family][0], catalog, Gpu())
    margins = {label: most - worst_row_error(*pair) for label, *pair, most in checks}
    assert min(margins.values()) >= 0, margins

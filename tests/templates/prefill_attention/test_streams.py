"""Graphs and streams, beside kernels that get in the way."""

import numpy as np
import pytest

import cubinet
from tests.support.tensors import captured

from ..device import finished, upload_together
from .device import RUNNER
from .family import FP8, Case, make_call
from .verdict import assert_right

pytestmark = pytest.mark.gpu

ONE_SHAPE = {"q_heads": 4, "tokens": 515, "capacity": 1536, "pages": 300}


@pytest.mark.parametrize("fields", [{}, {"page_size": None}, FP8], ids=str)
def test_a_graph_whose_previous_kernel_writes_every_input(catalog, late_copy, fields):
    batches = [
        ((1500, 20, 0), (3, 20, 0)),
        ((3, 0, 900), (1, 2, 40)),
        ((0, 0, 0), (0, 0, 0)),
        ((200, 130, 700), (200, 130, 1)),
    ]
    calls = [
        make_call(Case(*batch, scales="device", sinks=True, seed=seed, **ONE_SHAPE, **fields))
        for seed, batch in enumerate(batches)
    ]
    RUNNER.check_replays(catalog, calls, late_copy)


def test_a_graph_of_512_tokens_replays_with_3(catalog):
    live, arguments = upload_together(make_call(Case((500, 12), **ONE_SHAPE)))
    with captured() as graph:
        cubinet.prefill_attention(**arguments, catalog=catalog)
    graph.replay()
    call = make_call(Case((2, 900), (2, 1), **ONE_SHAPE))
    call.out[:] = call.lse_out[:] = np.nan
    live.copy_(upload_together(call)[0])
    graph.replay()
    after = finished(call, arguments)
    assert_right(call, after)
    assert not after.out[3:].any()


def test_layers_of_which_each_feeds_the_next(catalog):
    call = make_call(Case((2000, 150), (5, 150), q_heads=4, scale=2.0))
    RUNNER.check_layers(catalog, call, "q")


@pytest.mark.parametrize("hogged", [0, 0.95])
def test_many_streams_at_once(catalog, hog, hogged):
    """With most SMs held, a kernel's blocks do not all run together."""
    RUNNER.check_streams(catalog, Case((2500, 150), (9, 150), q_heads=4), hog, hogged)

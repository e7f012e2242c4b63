"""Graphs and streams, beside kernels that get in the way."""

import pytest

from .device import RUNNER
from .family import FP8, SMALL, Case, few_and_many_heads, make_call

pytestmark = [pytest.mark.gpu, few_and_many_heads]

ONE_SHAPE = {"capacity": 1536, "pages": 40, "scales": "device"}
# The lengths, and each sequence's queries where those are packed.
BATCHES = [
    ((1500, 20, 0), (3, 2, 0)),
    ((3, 0, 900), (1, 0, 4)),
    ((0, 0, 0), (2, 2, 1)),
    ((200, 130, 700), (0, 5, 0)),
]


@pytest.mark.parametrize("fields", [{}, {"page_size": None}, FP8, {"top_k": 300}], ids=str)
@pytest.mark.parametrize("packed", [False, True])
def test_a_graph_whose_previous_kernel_writes_every_input(
    catalog, late_copy, heads, fields, packed
):
    common = fields | ONE_SHAPE | {"heads": heads}
    calls = [
        make_call(Case(lengths, draft_counts=counts if packed else None, seed=seed, **common))
        for seed, (lengths, counts) in enumerate(BATCHES)
    ]
    RUNNER.check_replays(catalog, calls, late_copy)


def test_layers_of_which_each_feeds_the_next(catalog, heads):
    RUNNER.check_layers(catalog, make_call(Case((2000, 150), heads=heads, scale=0.5)), "q_latent")


@pytest.mark.parametrize("hogged", [0, 0.95])
def test_many_streams_at_once(catalog, hog, heads, hogged):
    """With most SMs held, a kernel's blocks do not all run together."""
    RUNNER.check_streams(catalog, Case((2500, 150), heads=heads, **SMALL), hog, hogged)

"""However work is shared among blocks, the result is right, and its bits repeat."""

import numpy as np
import pytest

import cubinet
from tests.support.tensors import bits, to_device

from ..device import finished, upload
from .device import RUNNER, check
from .family import (
    FP8,
    SMALL,
    Case,
    assert_right,
    every_variant,
    few_and_many_heads,
    make_call,
    variant_case,
)

pytestmark = pytest.mark.gpu


def ragged(count, longest):
    lengths = np.geomspace(1, longest, count).astype(int) - 1
    return tuple(np.random.default_rng(count).permutation(lengths).tolist())


SPLIT = {
    "one row": Case((30_000,), heads=1, **SMALL),
    "16 rows": Case((9000,)),
    "40 rows": Case((5000, 900), heads=20, q_len=2),
    "256 rows": Case((2500,), heads=128, q_len=2),
    "pages of one token": Case((3000, 2000), page_size=1, masked_pages=True),
    "FP8": Case((4000, 900), **FP8),
    "sparse": Case((4000,), top_k=2048, masked_pages=True),
    "packed": Case((3000, 9, 0, 1500), draft_counts=(1, 2, 1, 7)),
    "among short ones": Case((4000, *ragged(150, 40), 3000), page_size=16, **SMALL),
    "batch-invariant": Case((5000, 70), batch_invariant=True),
}


@pytest.mark.parametrize("case", SPLIT.values(), ids=SPLIT)
def test_split_sequences_are_right_and_repeat_their_bits(catalog, case):
    RUNNER.check_repeats(catalog, make_call(case))


@pytest.mark.parametrize("batch", [31, 33, 127, 129, 132, 133, 257, 1025])
@pytest.mark.parametrize("heads", [3, 65])
def test_batches_around_the_sizes_of_the_scheduler(catalog, batch, heads):
    lengths = ragged(batch, 300 if batch < 200 else 30)
    check(catalog, Case(lengths, heads=heads, page_size=16, **SMALL))


@pytest.mark.parametrize("packed", [False, True])
def test_more_sequences_than_a_block_has_threads(catalog, packed):
    lengths, counts = np.random.default_rng(0).choice([0] * 12 + [1, 3], (2, 9000)).tolist()
    queries = {"draft_counts": tuple(counts)} if packed else {}
    check(catalog, Case(tuple(lengths), heads=1, page_size=1, **queries, **SMALL))


@every_variant
@few_and_many_heads
@pytest.mark.parametrize("length", [40, 700])
def test_every_block_goes_through_many_sequences(catalog, axes, heads, length):
    """The batch repeats one sequence, so that the reference need not run on all of it. Splits fall
    anywhere, so the copies differ in their last bits, and only the furthest is compared."""
    call = make_call(variant_case(axes, (length,), heads=heads))
    arguments = upload(call)
    for name in "q_latent", "q_rope", "page_table":
        arguments[name] = arguments[name].expand(700, *arguments[name].shape[1:])
    arguments |= {"seq_lens": to_device(call.seq_lens.repeat(700)), "out": None, "lse_out": None}
    out, lse = cubinet.latent_attention(**arguments, return_lse=True, catalog=catalog)
    furthest = (int((x - x[0]).float().flatten(1).norm(dim=1).argmax()) for x in (out, lse))
    for row in {0, *furthest}:
        own = slice(row, row + 1)
        assert_right(call, finished(call, {"out": out[own], "lse_out": lse[own]}))

    arguments["batch_invariant"] = True
    out = cubinet.latent_attention(**arguments, catalog=catalog)
    assert (bits(out) == bits(out[:1])).all()

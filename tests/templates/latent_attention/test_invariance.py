"""With batch_invariant, a sequence's bits depend on neither the batch nor the table's width."""

from dataclasses import replace

import numpy as np
import pytest

import cubinet
from tests.support.tensors import bits, to_device

from ..device import upload
from ..verdict import assert_same_bits
from .device import check, run
from .family import FP8, SMALL, Case, make_call, reference

pytestmark = pytest.mark.gpu

# Alone, each of the long ones would be split among many more blocks.
LENGTHS = (5000, *range(1, 250, 4), 1300)
COUNTS = tuple(1 + index % 3 for index in range(len(LENGTHS)))
FIELDS = {
    "16 heads": {},
    "FP8": FP8,
    "128 heads": {"heads": 128, **SMALL},
    "three queries": {"heads": 8, "q_len": 3, "page_size": 16, **SMALL},
    "packed": {"draft_counts": COUNTS, **SMALL},
    "packed with a bound": {"draft_counts": COUNTS, "q_len": 3, **SMALL},
    "sparse": {"top_k": 1024, **SMALL},
}


def alone(call, sequence):
    """With a table that is no wider than the sequence needs, and max_q_len no higher."""
    first, end = reference.query_offsets(call)[sequence : sequence + 2].tolist()
    own = slice(sequence, sequence + 1)
    rows = own if call.cu_q_lens is None else slice(first, end)
    changes = {name: getattr(call, name)[rows] for name in ("q_latent", "q_rope", "out", "lse_out")}
    if call.cu_q_lens is not None:
        changes["cu_q_lens"] = np.int32([0, end - first])
        changes["max_q_len"] = call.max_q_len and end - first
    if call.token_indices is not None:
        return replace(call, **changes, token_indices=call.token_indices[first:end])
    pages = -(-call.seq_lens[sequence] // call.latent_cache.shape[1])
    return replace(
        call, **changes, seq_lens=call.seq_lens[own], page_table=call.page_table[own, :pages]
    )


@pytest.mark.parametrize("fields", FIELDS.values(), ids=FIELDS)
def test_a_sequence_alone_and_among_others(catalog, fields):
    call = make_call(Case(LENGTHS, batch_invariant=True, capacity=8192, **fields))
    together = check(catalog, call)
    for sequence in 0, 1, 41, len(LENGTHS) - 1:
        assert_same_bits(alone(together, sequence), run(catalog, alone(call, sequence)))


@pytest.mark.parametrize("heads", [1, 4, 16, 32])
def test_splits_add_up_alike_within_a_range_and_across_ranges(catalog, heads):
    """The ranges are longer than the sequence, so one block has all the splits of some copies."""
    call = make_call(Case((2048,), heads=heads, batch_invariant=True, **SMALL))
    arguments = upload(call)
    for name in "q_latent", "q_rope", "page_table":
        arguments[name] = arguments[name].expand(300, *arguments[name].shape[1:])
    arguments |= {"seq_lens": to_device(call.seq_lens.repeat(300)), "out": None, "lse_out": None}
    for result in cubinet.latent_attention(**arguments, return_lse=True, catalog=catalog):
        assert (bits(result) == bits(result[:1])).all()

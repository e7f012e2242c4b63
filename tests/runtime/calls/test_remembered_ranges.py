"""A `chunk_scan` call's cut does not depend on the calls before it."""

from itertools import product

import pytest

from cubinet._ops.chunk_scan.ranges import Batch, choose_ranges
from cubinet._ops.chunk_scan.remembered import remembering_chooser


@pytest.mark.parametrize("sequences", [1, 2, 3, 70])
def test_a_remembered_cut_is_the_one_that_would_be_chosen(sequences):
    choose = remembering_chooser()
    for is_packed, in_place, is_invariant in product([False, True], repeat=3):
        for length in *range(700), *range(9000, 9200):
            tokens = length if is_packed else sequences * length
            batch = Batch(tokens, sequences, is_packed, in_place, is_invariant, 12, 64, 132, 30)
            assert choose(batch) == choose_ranges(batch)


def test_lengths_of_as_many_chunks_are_cut_once():
    choose = remembering_chooser()
    first, second = (Batch(n, 1, False, False, False, 12, 64, 132, 30) for n in (2000, 2001))
    assert choose(first) is choose(second)

"""With `batch_invariant`, a sequence's bits depend on nothing but the sequence."""

import numpy as np
import pytest

from .device import check, run, same_bits
from .family import FUSED, TOKEN_ARRAYS, Case, make_scan, sequence_spans

pytestmark = pytest.mark.gpu

CASES = {
    "packed": {"lengths": (1000, 0, 37, 1000), "packed": True, "padding": (5, 70), **FUSED},
    "pool": {"lengths": (3000, 1, 130, 0), "packed": True, "pool": "fp32", "heads": (1, 2)},
    "fp16": {"lengths": (700, 900), "packed": True, "dtype": "fp16"},
    "by-channel": {"lengths": (700, 900), "packed": True, "decay": "channel"},
    "more-heads-than-SMs": {"lengths": (70,) * 40},
    "whole-chunks": {"lengths": (1024,) * 2},
}


def rows(call, array):
    """With one axis of tokens."""
    return array if "cu_seq_lens" in call else array.reshape(-1, *array.shape[2:])


@pytest.mark.parametrize("fields", CASES.values(), ids=CASES)
def test_each_sequence_gets_the_bits_that_it_gets_alone(scan, fields):
    call = make_scan(Case(forgetting="weak", initial="fp32", **fields)) | {"batch_invariant": True}
    results = check(scan, call)
    slots = call.get("state_slots", np.s_[:])
    before = call.get("states", call.get("initial_states"))[slots]
    after = results.get("states", results.get("final_states"))[slots]
    layer = {n: call[n] for n in call.keys() - {"cu_seq_lens", "states", "state_slots"}}
    for span, initial, final in zip(sequence_spans(call), before, after, strict=True):
        alone = {name: rows(call, call[name])[None, span] for name in TOKEN_ARRAYS}
        alone |= {"initial_states": initial[None], "return_final_states": True}
        own = run(scan, layer | alone)
        assert same_bits(own["out"][0], rows(call, results["out"])[span])
        assert same_bits(own["final_states"][0], final)

"""Calls whose rounding errors nothing erases, so that the scan must take its slower modes."""

import numpy as np
import pytest

from tests.support.catalogs import variant_name

from .device import run, same_bits
from .family import TOKEN_ARRAYS, VARIANTS, Case, make_scan

LONG = 16384
uncut_and_cut = pytest.mark.parametrize("batch_invariant", [True, False])


def lasting(*lengths, beta=2, log_decay=0, **fields):
    """A call with one β throughout, and log decays that vary around the given one."""
    fields = {"heads": (1, 2), "normalize": True, "narrow": (), "initial": "fp32"} | fields
    call = make_scan(Case(lengths, forgetting="weak", **fields))
    call["g"] *= log_decay / np.nanmean(call["g"])
    call["beta"][:] = beta
    return call


def with_stretches_of_each_mode(**axes):
    """Packed sequences that end within chunks, and change their kind of input every 80 tokens."""
    call = lasting(333, 0, 45, 250, packed=True, padding=(3, 9), log_decay=-1e-3, **axes)
    for start in range(3, 500, 240):
        call["k"][start : start + 80] = call["k"][start]
        call["v"][start : start + 80] *= 0.125  # they add up, and would dwarf the later results
        call["beta"][start + 80 : start + 160] = 0.5
    return call


def every_variant_by(decay):
    variants = [axes for axes in VARIANTS["gated_delta_scan"] if axes["decay"] == decay]
    return pytest.mark.parametrize("axes", variants, ids=variant_name)


def assert_last_sequence_is_invariant(scan, call):
    call = call | {"batch_invariant": True}
    span = slice(*call["cu_seq_lens"][-2:])
    alone = call | {name: call[name][span] for name in TOKEN_ARRAYS}
    alone["cu_seq_lens"] = np.array([0, span.stop - span.start], np.int32)
    alone["initial_states"] = call["initial_states"][-1:]
    together, apart = run(scan, call), run(scan, alone)
    assert same_bits(together["out"][span], apart["out"])
    assert same_bits(together["final_states"][-1:], apart["final_states"])

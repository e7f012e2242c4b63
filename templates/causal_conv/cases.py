"""Random calls of the two convolutions, with NaN wherever a kernel must not look."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .borrowed import scan_cases

DTYPES: dict[str, np.dtype[Any]] = scan_cases.DTYPES
_SPARE_SLOTS = 2

Call = dict[str, Any]


@dataclass(frozen=True)
class Case:
    lengths: tuple[int, ...]  # all the same, unless they are packed
    packed: bool = False
    padding: tuple[int, int] = (0, 0)  # packed tokens before the first sequence and after the last
    channels: int = 72
    width: int = 4
    dtype: str = "bf16"
    bias: bool = True
    activation: str | None = "silu"
    wide: tuple[str, ...] = ()  # the arrays that are fp32 whatever x is
    transposed: tuple[str, ...] = ()  # and those whose last axis but one is the contiguous one
    states: str | None = "states"  # or "initial_states"; without a pool, final states are returned
    history: int | None = None  # by default the least that will do
    slots: tuple[int, ...] | None = None  # by default shuffled
    slots_in_order: bool = False  # no state_slots
    has_initial: tuple[bool, ...] | None = None
    accepted: tuple[int, ...] | None = None
    seed: int = 0


def make_call(case: Case) -> Call:
    """Of `causal_conv`, or of a step with an axis of tokens."""
    rng = np.random.default_rng(case.seed)
    if case.packed:
        tokens: tuple[int, ...] = (sum(case.lengths) + sum(case.padding),)
    else:
        (length,) = set(case.lengths)
        tokens = len(case.lengths), length
    floats = {
        "x": rng.standard_normal((*tokens, case.channels)),
        "weight": 0.5 * rng.standard_normal((case.channels, case.width)),
        "out": np.full((*tokens, case.channels), np.nan),
    }
    if case.bias:
        floats["bias"] = rng.standard_normal(case.channels)
    call: Call = {"activation": case.activation} | _indices(case, rng)
    if case.packed:
        first, last = call["cu_seq_lens"][[0, -1]]
        floats["x"][:first] = floats["x"][last:] = np.nan
    if case.states:
        floats[case.states] = _states(case, call, rng)
    if case.states != "states":
        call["return_final_states"] = True
    for name, array in floats.items():
        call[name] = array.astype(DTYPES["fp32" if name in case.wide else case.dtype])
        if name in case.transposed:
            call[name] = np.ascontiguousarray(call[name].swapaxes(-1, -2)).swapaxes(-1, -2)
    return call


def make_step(case: Case) -> Call:
    """A step of one token has no axis of tokens."""
    call = make_call(replace(case, states="states"))
    if case.lengths[0] == 1:
        call |= {name: call[name][:, 0] for name in ("x", "out")}
    return call


def _indices(case: Case, rng: np.random.Generator) -> Call:
    sequences, call = len(case.lengths), {}
    if case.packed:
        call["cu_seq_lens"] = np.cumsum([case.padding[0], *case.lengths], dtype=np.int32)
    if case.states == "states" and not case.slots_in_order:
        shuffled = rng.permutation(sequences + _SPARE_SLOTS)[:sequences]
        call["state_slots"] = np.array(case.slots or shuffled, np.int32)
    if case.has_initial is not None:
        call["has_initial_state"] = np.array(case.has_initial, bool)
    if case.accepted is not None:
        call["accepted"] = np.array(case.accepted, np.int32)
    return call


def _states(case: Case, indices: Call, rng: np.random.Generator) -> NDArray[np.float64]:
    sequences = len(case.lengths)
    size = sequences + (_SPARE_SLOTS if case.states == "states" else 0)
    history = case.history or case.width - 2 + (case.lengths[0] if case.accepted else 1)
    states = np.full((size, case.channels, history), np.nan)
    for sequence, slot in enumerate(indices.get("state_slots", range(sequences))):
        if 0 <= slot < size and (case.has_initial is None or case.has_initial[sequence]):
            states[slot] = rng.standard_normal((case.channels, history))
            if case.accepted:  # the tokens that were not accepted
                states[slot, :, max(case.width - 2 + case.accepted[sequence], 0) :] = np.nan
    return states

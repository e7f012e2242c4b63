"""Random calls of `chunk_scan` and `scan_step`, with NaN wherever a kernel must not look."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .reference import TOKEN_ARRAYS

DTYPES: dict[str, np.dtype[Any]] = {
    "fp32": np.dtype(np.float32),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "fp16": np.dtype(np.float16),
}
# The range of -A. Steps are near 0.05, so a state lasts for 1 / (0.05 × -A) tokens.
DECAYS = {"weak": (0.001, 0.02), "mixed": (0.02, 16.0), "strong": (50.0, 2000.0)}
_TYPICAL_STEP = 0.05
_SPARE_SLOTS = 2

Call = dict[str, Any]


@dataclass(frozen=True)
class Case:
    lengths: tuple[int, ...]  # all the same, unless they are packed
    packed: bool = False
    padding: tuple[int, int] = (0, 0)  # packed tokens before the first sequence and after the last
    heads: int = 4
    groups: int = 2
    head_dim: int = 64
    state_size: int = 128
    dtype: str = "bf16"
    decay: str = "mixed"
    skip: str | None = None  # D has a value for each "head" or each "channel"
    gate: bool = False
    bias: bool = True
    softplus: bool = True
    limit: tuple[float, float] = (0.0, math.inf)
    narrow: tuple[str, ...] = ("dt",)  # those of dt, A, D and dt_bias that have x's type
    wide: tuple[str, ...] = ()  # those of B and C that are fp32, as only a step takes them
    untied: tuple[str, ...] = ()  # likewise those of dt, A and dt_bias that vary within a head
    initial: str | None = None  # the type of initial_states
    pool: str | None = None  # the type of states; without a pool, the final states are returned
    slots: tuple[int, ...] | None = None  # by default shuffled
    slots_in_order: bool = False  # no state_slots
    has_initial: tuple[bool, ...] | None = None
    seed: int = 0


def make_scan(case: Case) -> Call:
    rng = np.random.default_rng(case.seed)
    call = _inputs(case, rng) | make_states(case, rng)
    if case.packed:
        offsets = np.cumsum([case.padding[0], *case.lengths], dtype=np.int32)
        call["cu_seq_lens"] = offsets
        for name in call.keys() & TOKEN_ARRAYS:
            call[name][: offsets[0]] = call[name][offsets[-1] :] = np.nan
    return call


def make_step(case: Case) -> Call:
    """For a case whose lengths are all 1."""
    call = make_scan(replace(case, pool=case.pool or "fp32"))
    return call | {name: call[name][:, 0] for name in call.keys() & TOKEN_ARRAYS}


def make_drafts(case: Case, accepted: Sequence[int] | None, columns: int | None = None) -> Call:
    """A step whose tokens each have a slot. Only the states that it starts from are not NaN."""
    batch, tokens = len(case.lengths), case.lengths[0]
    call = make_scan(replace(case, pool=case.pool or "fp32", slots_in_order=True))
    starts, columns = call["states"][:batch], columns or tokens
    size = batch * columns + _SPARE_SLOTS
    slots = np.random.default_rng(case.seed).permutation(size)[_SPARE_SLOTS:].reshape(batch, -1)
    call["states"] = np.full((size, *starts.shape[1:]), np.nan, starts.dtype)
    call["states"][slots[range(batch), np.clip(accepted or 1, 1, columns) - 1]] = starts
    call["state_slots"] = slots.astype(np.int32)
    return call | ({"accepted": np.array(accepted, np.int32)} if accepted else {})


def _inputs(case: Case, rng: np.random.Generator) -> Call:
    if case.packed:
        tokens: tuple[int, ...] = (sum(case.lengths) + sum(case.padding),)
    else:
        (length,) = set(case.lengths)
        tokens = len(case.lengths), length

    def normal(*shape: int) -> NDArray[np.float32]:
        return rng.standard_normal(shape, np.float32)

    heads, dim = case.heads, case.head_dim
    steps = _TYPICAL_STEP * np.exp(0.7 * normal(*tokens, heads))
    arrays = {
        "x": normal(*tokens, heads, dim),
        "dt": np.log(np.expm1(steps)) if case.softplus else steps,
        "A": -rng.permutation(np.geomspace(*DECAYS[case.decay], heads)),
        "B": normal(*tokens, case.groups, case.state_size),
        "C": normal(*tokens, case.groups, case.state_size),
        "out": np.full((*tokens, heads, dim), np.nan),
    }
    if case.bias:
        arrays["dt_bias"] = normal(heads) * (1 if case.softplus else _TYPICAL_STEP)
        arrays["dt"] -= arrays["dt_bias"]
    if case.skip:
        arrays["D"] = normal(heads) if case.skip == "head" else normal(heads, dim)
    if case.gate:
        arrays["z"] = 1 + normal(*tokens, heads, dim)
    for name in sorted(arrays.keys() & case.untied):
        axes = (dim, case.state_size) if name == "A" else (dim,)
        tied = arrays[name].reshape(*arrays[name].shape, *[1] * len(axes))
        arrays[name] = tied * rng.uniform(0.8, 1.2, (*arrays[name].shape, *axes))
    wide = {"dt", "A", "D", "dt_bias", *case.wide} - set(case.narrow)
    call = {n: a.astype(DTYPES["fp32" if n in wide else case.dtype]) for n, a in arrays.items()}
    return call | {"dt_softplus": case.softplus, "dt_limit": case.limit}


def make_states(case: Case, rng: np.random.Generator) -> Call:
    sequences = len(case.lengths)
    call: Call = {} if case.pool else {"return_final_states": True}
    if not (dtype := case.pool or case.initial):
        return call

    size = sequences + (_SPARE_SLOTS if case.pool else 0)
    slots = np.arange(sequences)
    if case.pool and not case.slots_in_order:
        slots = rng.permutation(size)[:sequences] if case.slots is None else np.array(case.slots)
        call["state_slots"] = slots.astype(np.int32)
    read = (slots >= 0) & (slots < size)
    if case.has_initial is not None:
        call["has_initial_state"] = np.array(case.has_initial, bool)
        read &= call["has_initial_state"]
    shape = case.heads, case.head_dim, case.state_size
    states = np.full((size, *shape), np.nan, DTYPES[dtype])
    states[slots[read]] = 0.3 * rng.standard_normal((read.sum(), *shape), np.float32)
    return call | {"states" if case.pool else "initial_states": states}

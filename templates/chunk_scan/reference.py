"""Mamba-2's recurrence, token by token in float64: what `chunk_scan` and `scan_step` must give."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Arguments = Mapping[str, Any]  # of either call, by name, with NumPy arrays

TOKEN_ARRAYS = ("x", "dt", "B", "C", "z", "out")


def recurrence(state: Floats, x: Floats, delta: Floats, a: Floats, b: Floats, c: Floats) -> Floats:
    """Advances one sequence's `state` [heads, dim, state] in place, and returns each token's S·C.

    `x` is [tokens, heads, dim], `delta` [tokens, heads], and `b` and `c` [tokens, groups, state].
    `delta` may also have a value for each row of the state, and `a` [heads] one for each element.
    """
    b, c = (np.repeat(array, len(a) // array.shape[1], axis=1) for array in (b, c))
    delta, a = np.atleast_3d(delta), a if a.ndim == 3 else a[:, None, None]
    inputs = delta * x
    y = np.empty_like(x)
    for t in range(len(x)):
        state *= np.exp(delta[t, :, :, None] * a)
        state += np.einsum("hd,hn->hdn", inputs[t], b[t])
        y[t] = np.matmul(state, c[t, :, :, None])[..., 0]
    return y


def expected(call: Arguments) -> dict[str, Floats]:
    """`out`, and `states` or `final_states` where the call writes them."""
    if has_draft_slots(call):
        return _expected_of_drafts(call)
    heads, dim = call["x"].shape[-2:]
    x, b, c = (_by_token(call[name]) for name in ("x", "B", "C"))
    delta, a = _by_token(_step_sizes(call)), call["A"].astype(np.float64)
    skip = call.get("D", np.zeros(heads)).astype(np.float64).reshape(heads, -1)
    spans = list(sequence_spans(call))
    slots = call.get("state_slots", range(len(spans)))
    no_states = np.zeros((len(spans), heads, dim, b.shape[-1]))
    states = call.get("states", call.get("initial_states", no_states)).astype(np.float64)

    out = np.zeros_like(x)
    for sequence, (span, slot) in enumerate(zip(spans, slots, strict=True)):
        if not 0 <= slot < len(states):
            out[span] = 0 if slot < 0 else np.nan
            continue
        if "has_initial_state" in call and not call["has_initial_state"][sequence]:
            states[slot] = 0
        out[span] = recurrence(states[slot], x[span], delta[span], a, b[span], c[span])
        out[span] += skip * x[span]
        if "z" in call:
            z = _by_token(call["z"])[span]
            out[span] *= z * np.exp(-np.logaddexp(0, -z))

    results = {"out": out.reshape(call["x"].shape)}
    if "states" in call:
        results["states"] = states
    if call.get("return_final_states"):
        results["final_states"] = states
    return results


def has_draft_slots(call: Arguments) -> bool:
    return np.ndim(call.get("state_slots", ())) == 2


def start_slot(call: Arguments, sequence: int, tokens: int) -> int:
    """Of a sequence of drafts: negative for padding, and beyond the pool for any other fault."""
    slots, beyond = call["state_slots"][sequence].tolist(), len(call["states"])
    column = int(call["accepted"][sequence]) - 1 if "accepted" in call else 0
    has_column = 0 <= column < len(slots)
    start: int = slots[column if has_column else 0]
    return start if start < 0 or (has_column and max(slots[:tokens]) < beyond) else beyond


def _expected_of_drafts(call: Arguments) -> dict[str, Floats]:
    """One token of one sequence at a time, each as a step on a pool of one state."""
    states, out = call["states"].astype(np.float64), np.empty(call["x"].shape)
    arrays = {
        name: call[name] if out.ndim == 4 else call[name][:, None]
        for name in call.keys() & TOKEN_ARRAYS
    }
    batch, tokens, heads, dim = arrays["x"].shape
    for sequence, results in enumerate(out.reshape(batch, tokens, heads, dim)):
        start = start_slot(call, sequence, tokens)
        if not 0 <= start < len(states):
            results[:] = 0 if start < 0 else np.nan
            continue
        step = {"states": states[[start]], "state_slots": np.zeros(1, int)}
        for t, slot in enumerate(call["state_slots"][sequence, :tokens]):
            token = {name: array[[sequence], t] for name, array in arrays.items()}
            step |= expected({**call, **step, **token})
            results[t] = step["out"][0]
            if slot >= 0:
                states[slot] = step["states"][0]
    return {"out": out, "states": states}


def sequence_spans(call: Arguments) -> Iterator[slice]:
    """Each sequence's tokens, counted through the whole batch."""
    *axes, _, _ = call["x"].shape
    if "cu_seq_lens" in call:
        offsets = np.clip(call["cu_seq_lens"], 0, axes[-1])
    else:
        offsets = np.arange(axes[0] + 1) * (axes[1] if len(axes) == 2 else 1)
    return (slice(start, max(start, end)) for start, end in pairwise(offsets.tolist()))


def _by_token(array: NDArray[Any]) -> Floats:
    return array.astype(np.float64).reshape(-1, *array.shape[-2:])


def _step_sizes(call: Arguments) -> Floats:
    """Shaped like x, but perhaps with one value for all of a head's rows."""
    delta: Floats = call["dt"].astype(np.float64)
    if delta.ndim < call["x"].ndim:
        delta = delta[..., None]
    if "dt_bias" in call:
        delta = delta + call["dt_bias"].astype(np.float64).reshape(delta.shape[-2], -1)
    if call.get("dt_softplus"):
        with np.errstate(invalid="ignore"):  # padding holds NaN
            delta = np.logaddexp(0, delta)
    least, most = call.get("dt_limit", (0, np.inf))
    return np.clip(delta, float(least), float(most))

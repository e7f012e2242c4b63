"""The gated delta rule, token by token in float64: what its scan and its step must give."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .borrowed import mamba_reference

Floats = NDArray[np.float64]
Arguments = Mapping[str, Any]  # of either call, by name, with NumPy arrays

TOKEN_ARRAYS = ("q", "k", "v", "g", "beta", "out")
NORM_EPSILON = 1e-6


class Tokens(NamedTuple):
    """After the gates, the normalisation and the scale. Each is [tokens, value_heads, …]."""

    q: Floats
    k: Floats
    v: Floats
    decay: Floats  # the last axis has one element, or key_dim
    beta: Floats  # the last axis has one element

    def part(self, span: slice) -> "Tokens":
        return Tokens(*(array[span] for array in self))


def recurrence(state: Floats, tokens: Tokens) -> Floats:
    """Advances one sequence's `state` [heads, value_dim, key_dim] in place; returns each S·q."""
    out = np.empty_like(tokens.v)
    for t, (q, k, v, decay, beta) in enumerate(zip(*tokens, strict=True)):
        state *= decay[:, None]
        recalled = np.matmul(state, k[..., None])[..., 0]
        state += np.einsum("hv,hk->hvk", beta * (v - recalled), k)
        out[t] = np.matmul(state, q[..., None])[..., 0]
    return out


def expected(call: Arguments) -> dict[str, Floats]:
    """`out`, and `states` or `final_states` where the call writes them."""
    if mamba_reference.has_draft_slots(call):
        return _expected_of_drafts(call)
    tokens, spans = gated_tokens(call), list(sequence_spans(call))
    slots = call.get("state_slots", range(len(spans)))
    no_states = np.zeros((len(spans), *tokens.v.shape[1:], tokens.k.shape[-1]))
    states = call.get("states", call.get("initial_states", no_states)).astype(np.float64)

    out = np.zeros_like(tokens.v)
    for sequence, (span, slot) in enumerate(zip(spans, slots, strict=True)):
        if not 0 <= slot < len(states):
            out[span] = 0 if slot < 0 else np.nan
            continue
        if "has_initial_state" in call and not call["has_initial_state"][sequence]:
            states[slot] = 0
        out[span] = recurrence(states[slot], tokens.part(span))

    results = {"out": out.reshape(call["v"].shape)}
    if "states" in call:
        results["states"] = states
    if call.get("return_final_states") or "final_states" in call:
        results["final_states"] = states
    return results


def _expected_of_drafts(call: Arguments) -> dict[str, Floats]:
    """Of a step whose sequences have a slot for the state after each token."""
    tokens, states = gated_tokens(call), call["states"].astype(np.float64)
    out = np.zeros_like(tokens.v)
    for sequence, span in enumerate(sequence_spans(call)):
        targets = call["state_slots"][sequence, : span.stop - span.start]
        start = mamba_reference.start_slot(call, sequence, len(targets))
        if not 0 <= start < len(states):
            out[span] = 0 if start < 0 else np.nan
            continue
        state = states[start].copy()
        for t, slot in enumerate(targets, span.start):
            out[t] = recurrence(state, tokens.part(slice(t, t + 1)))[0]
            if slot >= 0:
                states[slot] = state
    return {"out": out.reshape(call["v"].shape), "states": states}


def sequence_spans(call: Arguments) -> Iterator[slice]:
    """Each sequence's tokens, counted through the whole batch."""
    yield from mamba_reference.sequence_spans({**call, "x": call["v"]})


@np.errstate(invalid="ignore")  # padding holds NaN
def gated_tokens(call: Arguments) -> Tokens:
    def by_token(name: str) -> Floats:
        array: Floats = call[name].astype(np.float64)
        if array.ndim < call["v"].ndim:
            array = array[..., None]
        array = array.reshape(-1, *array.shape[-2:])
        return np.repeat(array, heads // array.shape[1], axis=1)

    def by_head(name: str) -> Floats:
        array: Floats = call.get(name, np.zeros(heads)).astype(np.float64)
        return array.reshape(heads, -1)

    heads = call["v"].shape[-2]
    q, k, v, g, beta = map(by_token, ("q", "k", "v", "g", "beta"))
    if call.get("normalize_qk"):
        q, k = (x / np.sqrt((x**2).sum(-1, keepdims=True) + NORM_EPSILON) for x in (q, k))
    if "A_log" in call:
        g = -np.exp(by_head("A_log")) * np.logaddexp(0, g + by_head("dt_bias"))
    if call.get("beta_sigmoid"):
        beta = np.exp(-np.logaddexp(0, -beta))
    scale = q.shape[-1] ** -0.5 if call.get("scale") is None else call["scale"]
    return Tokens(scale * q, k, v, np.exp(g), beta)

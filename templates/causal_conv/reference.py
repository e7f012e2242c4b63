"""The causal convolution in float64: what `causal_conv` and `causal_conv_step` must give."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .borrowed import scan_reference

Floats = NDArray[np.float64]
Arguments = Mapping[str, Any]  # of either call, by name, with NumPy arrays


def convolve(inputs: Floats, call: Arguments) -> Floats:
    """The results of all but the first width − 1 of `inputs` [tokens, channels]."""
    taps = call["weight"].astype(np.float64).T
    tokens = len(inputs) - (len(taps) - 1)
    with np.errstate(invalid="ignore"):  # the inputs may hold infinities
        y: Floats = np.sum([tap * inputs[k : k + tokens] for k, tap in enumerate(taps)], axis=0)
        if "bias" in call:
            y += call["bias"].astype(np.float64)
        return y * np.exp(-np.logaddexp(0, -y)) if call.get("activation") == "silu" else y


def expected(call: Arguments) -> dict[str, Floats]:
    """`out`, and `states` or `final_states` where the call writes them."""
    channels, width = call["weight"].shape
    x = call["x"].astype(np.float64).reshape(-1, channels)
    spans = _sequence_spans(call)
    slots = call.get("state_slots", range(len(spans)))
    history = call["final_states"].shape[-1] if "final_states" in call else width - 1
    no_states = np.zeros((len(spans), channels, history))
    states = call.get("states", call.get("initial_states", no_states)).astype(np.float64)
    history = states.shape[-1]

    out = np.zeros_like(x)
    for sequence, (span, slot) in enumerate(zip(spans, slots, strict=True)):
        # The columns that count as the past, and how many the call leaves.
        past, left = history, history
        if "accepted" in call:
            past, left = width - 2 + int(call["accepted"][sequence]), width - 2 + len(x[span])
        if not (0 <= slot < len(states) and width - 1 <= past <= history):
            out[span] = 0 if slot < 0 else np.nan
            continue
        if "has_initial_state" in call and not call["has_initial_state"][sequence]:
            states[slot] = 0
        inputs = np.concatenate([states[slot, :, :past].T, x[span]])
        out[span] = convolve(inputs[past - (width - 1) :], call)
        states[slot, :, :left] = inputs[len(inputs) - left :].T

    results = {"out": out.reshape(call["x"].shape)}
    if "states" in call:
        results["states"] = states
    if call.get("return_final_states") or "final_states" in call:
        results["final_states"] = states
    return results


def _sequence_spans(call: Arguments) -> list[slice]:
    """As in a scan of heads of one channel. An offset below an earlier one counts as that one."""
    scan = {"x": call["x"][..., None]}
    if "cu_seq_lens" in call:
        scan["cu_seq_lens"] = np.maximum.accumulate(call["cu_seq_lens"])
    return list(scan_reference.sequence_spans(scan))

"""Times one contender on one case of the scan or the step, and checks its result and states."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any
from unittest import mock

import torch
from msgspec.structs import replace

import cubinet
from cubinet._loader import launch as _launch
from cubinet._loader import scratch as _scratch
from cubinet_build.harness.timing import Launch, time_launches

from . import exact, mamba_peers
from .arena import Arena, Unsupported, as_tensors, judged, time_allocating_calls
from .results import FLASHINFER, MAMBA_SSM, OURS, Outcome

_STEP_PEERS = {MAMBA_SSM: mamba_peers.mamba_ssm_step, FLASHINFER: mamba_peers.flashinfer_step}


class ScanArena(Arena):
    peers = (MAMBA_SSM,)

    def _measure(self, contender: str) -> Outcome:
        if contender == OURS:
            return self._measure_ours()
        outcomes = [self._measure_mamba_ssm(size) for size in mamba_peers.CHUNK_SIZES]
        return min(outcomes, key=lambda o: (o.status != "ok", o.microseconds or math.inf))

    def _eager_call(self, contender: str, inputs: Any) -> Launch:
        """Both allocate their results."""
        tensors = as_tensors(inputs)
        if contender == MAMBA_SSM:
            return mamba_peers.mamba_ssm_scan(tensors, mamba_peers.CHUNK_SIZES[0])
        for name in ("out", "states", "has_initial_state"):
            del tensors[name]
        return partial(
            cubinet.chunk_scan, **tensors, return_final_states=True, catalog=self._catalog
        )

    def _measure_ours(self) -> Outcome:
        launches = [
            partial(self._workload.launch, inputs, "plain", self._catalog, self._gpu.stream)
            for inputs in self._input_sets
        ]
        with mock.patch.object(_launch, "ready_scratch", wraps=_scratch.ready_scratch) as asked:
            launches[0]()
        scratch = max((call.args[-1] for call in asked.call_args_list), default=0)
        checked = as_tensors(self._input_sets[-1])
        written = [checked[name].fill_(torch.nan) for name in ("out", "states")]
        outcome = _judged(time_launches(self._gpu, launches), written, self._exact)
        return replace(outcome, scratch_bytes=scratch)

    def _measure_mamba_ssm(self, chunk_size: int) -> Outcome:
        calls = [mamba_peers.mamba_ssm_scan(as_tensors(s), chunk_size) for s in self._input_sets]
        microseconds, returned = time_allocating_calls(self._gpu, calls)
        outcome = _judged(microseconds, returned, self._exact)
        detail = outcome.detail or f"chunks of {chunk_size}"
        return replace(outcome, scratch_bytes=_transient_bytes(calls[0]), detail=detail)

    @cached_property
    def _exact(self) -> tuple[torch.Tensor, torch.Tensor]:
        tensors = as_tensors(self._input_sets[-1])
        return exact.scan(tensors, torch.zeros_like(tensors["states"]))


class StepArena(Arena):
    peers = tuple(_STEP_PEERS)

    def _measure(self, contender: str) -> Outcome:
        """The timed launches advance the states many times, so one more call is checked."""
        calls = [self._eager_call(contender, inputs) for inputs in self._input_sets]
        microseconds, _ = time_allocating_calls(self._gpu, calls)

        tensors = as_tensors(self._input_sets[-1])
        leading = self._workload.batch, self._workload.tokens
        states, slots = tensors["states"].normal_(), tensors["state_slots"].long().view(leading)
        columns = tensors["accepted"].long() - 1 if "accepted" in tensors else 0
        starts = slots[torch.arange(len(slots)), columns]
        tensors["out"].fill_(torch.nan)

        def by_token(array: Any) -> Any:
            return array if self._workload.tokens > 1 else array[:, None]

        inputs = {name: by_token(tensors[name]) for name in ("x", "dt", "B", "C")}
        expected = exact.scan(tensors | inputs, states[starts])
        out = by_token(calls[-1]())
        return _judged(microseconds, (out, states[slots[:, -1]]), expected)

    def _eager_call(self, contender: str, inputs: Any) -> Launch:
        tensors = as_tensors(inputs)
        if contender == OURS:
            return partial(cubinet.scan_step, **tensors, catalog=self._catalog)
        if self._workload.tokens > 1:
            raise Unsupported("it is compared only on steps of one token")
        return _STEP_PEERS[contender](tensors)


def _judged(microseconds: float, results: Sequence[Any], expected: Sequence[Any]) -> Outcome:
    """Both are the result and the states, whose rows are those of one head."""
    return judged(microseconds, *map(exact.worst_token_error, results, expected))


def _transient_bytes(call: Callable[[], Any]) -> int:
    """The most that PyTorch held during the call, beyond the results."""
    torch.cuda.reset_peak_memory_stats()
    _results = call()
    return int(torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated())

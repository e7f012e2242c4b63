"""Times one contender on one case of the gated delta rule, and checks its result and states."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch

import cubinet

from . import delta_exact, delta_peers
from .arena import Arena, as_tensors, judged, time_allocating_calls
from .exact import worst_token_error
from .results import FLA, OURS, VLLM, Outcome


class DeltaScanArena(Arena):
    peers = (FLA,)

    def _measure(self, contender: str) -> Outcome:
        calls = [self._eager_call(contender, inputs) for inputs in self._input_sets]
        for name in "out", "final_states":
            as_tensors(self._input_sets[-1])[name].fill_(torch.nan)
        microseconds, (out, states) = time_allocating_calls(self._gpu, calls)
        exact_out, exact_states = self._exact
        return judged(
            microseconds,
            worst_token_error(out.view(1, *exact_out.shape), exact_out[None]),
            worst_token_error(states, exact_states),
        )

    def _eager_call(self, contender: str, inputs: Any) -> Callable[[], Any]:
        tensors = as_tensors(inputs)
        if contender == OURS:
            return partial(cubinet.gated_delta_scan, **tensors, catalog=self._catalog)
        return delta_peers.fla_scan(tensors, self._long_offsets)

    @cached_property
    def _long_offsets(self) -> Any:
        return as_tensors(self._input_sets[-1])["cu_seq_lens"].long()

    @cached_property
    def _exact(self) -> tuple[torch.Tensor, torch.Tensor]:
        return delta_exact.scan(as_tensors(self._input_sets[-1]))


class DeltaStepArena(Arena):
    peers = (VLLM,)

    def _measure(self, contender: str) -> Outcome:
        """The timed launches advance the states many times, so one more call is checked."""
        calls = [self._eager_call(contender, inputs) for inputs in self._input_sets]
        microseconds, _ = time_allocating_calls(self._gpu, calls)

        tensors = as_tensors(self._input_sets[-1])
        tensors["states"].normal_()
        tensors["out"].fill_(torch.nan)
        exact_out, exact_states = delta_exact.step(tensors)
        out = calls[-1]().view(exact_out.shape)
        states = tensors["states"][tensors["state_slots"].long().flatten()]
        return judged(
            microseconds,
            worst_token_error(out, exact_out),
            worst_token_error(states, exact_states.flatten(0, 1)),
        )

    def _eager_call(self, contender: str, inputs: Any) -> Callable[[], Any]:
        tensors = as_tensors(inputs)
        if contender == OURS:
            return partial(cubinet.gated_delta_step, **tensors, catalog=self._catalog)
        return delta_peers.vllm_step(tensors)

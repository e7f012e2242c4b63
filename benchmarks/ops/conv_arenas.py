"""Times one contender on one case of the convolution or its step, and checks all that it writes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

import torch

import cubinet

from . import conv_peers, exact
from .arena import Arena, Tensors, as_tensors, judged, time_allocating_calls
from .conv_peers import Convolve
from .results import CONV, CONV_STEP, FLA, VLLM, Outcome


class ConvArena(Arena):
    peers = VLLM, FLA

    _operation: ClassVar[str] = CONV
    _binders: ClassVar[Mapping[str, Callable[[Tensors], Convolve]]] = {
        VLLM: conv_peers.vllm_conv,
        FLA: conv_peers.fla_conv,
    }

    def _measure(self, contender: str) -> Outcome:
        """The timed launches fill the states with x, so one more call is checked, on new ones."""
        calls = [self._eager_call(contender, inputs) for inputs in self._input_sets]
        microseconds, _ = time_allocating_calls(self._gpu, calls)

        tensors = as_tensors(self._input_sets[-1])
        tensors["states"].normal_()
        tensors["out"].fill_(torch.nan)
        exact_out, exact_states = exact.convolution(tensors)
        out, states = self._bind(contender, tensors)()
        if states is tensors["states"]:
            states = states[tensors["state_slots"].long()]
        states, rows = states[..., -exact_states.shape[-1] :], (1, -1, exact_out.shape[-1])
        return judged(
            microseconds,
            exact.worst_token_error(out.reshape(rows), exact_out.view(rows)),
            exact.worst_token_error(states[None], exact_states[None]),
        )

    def _eager_call(self, contender: str, inputs: Any) -> Convolve:
        return self._bind(contender, as_tensors(inputs))

    def _bind(self, contender: str, tensors: Tensors) -> Convolve:
        if contender in self._binders:
            return self._binders[contender](tensors)
        ours = partial(getattr(cubinet, self._operation), **tensors, catalog=self._catalog)
        return lambda: (ours(), tensors["states"])


class ConvStepArena(ConvArena):
    _operation = CONV_STEP
    _binders: ClassVar = {VLLM: conv_peers.vllm_step, FLA: conv_peers.fla_step}

"""Times one contender on one case of latent attention, and checks what its timed launches wrote."""

from functools import cached_property, partial
from typing import Any

import torch

import cubinet
from cubinet_build.harness.timing import Launch, time_launches

from . import exact, flash_attention, flash_mla
from .arena import Arena, Bind, Tensors, as_tensors, judged
from .results import BATCH_INVARIANT, FA3, FLASH_MLA, Outcome

_PEERS = {FLASH_MLA: flash_mla.latent, FA3: flash_attention.latent}


class LatentArena(Arena):
    peers = tuple(_PEERS)

    def _measure(self, contender: str) -> Outcome:
        tensor_sets = list(map(as_tensors, self._input_sets))
        launches = list(map(self._bind(contender, tensor_sets[0]), tensor_sets))
        out = tensor_sets[-1]["out"].fill_(torch.nan)  # or the last contender's result would pass
        microseconds = time_launches(self._gpu, launches)
        return judged(microseconds, exact.worst_token_error(out, self._exact))

    def _eager_call(self, contender: str, inputs: Any) -> Launch:
        tensors = as_tensors(inputs)
        return self._bind(contender, tensors)(tensors)

    def _bind(self, contender: str, example: Tensors) -> Bind:
        if contender in _PEERS:
            return _PEERS[contender](self._workload, example)
        is_invariant = contender == BATCH_INVARIANT
        return lambda tensors: partial(
            cubinet.latent_attention, **tensors, batch_invariant=is_invariant, catalog=self._catalog
        )

    @cached_property
    def _exact(self) -> torch.Tensor:
        return exact.latent_attention(as_tensors(self._input_sets[-1]))

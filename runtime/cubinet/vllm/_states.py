"""A step's sequences as recurrent layers see them: prompts to scan, and steps with their drafts.

vLLM's slot 0 is padding, and cubinet's is −1. So every slot here is vLLM's less one, and indexes a
pool without its first state.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.model_executor.layers.mamba.abstract import get_mamba_num_speculative_blocks
from vllm.utils.torch_utils import async_tensor_h2d
from vllm.v1.attention.backend import AttentionBackend, AttentionMetadataBuilder
from vllm.v1.attention.backends.gdn_attn import GDNAttentionMetadataBuilder
from vllm.v1.attention.backends.utils import mamba_get_block_table_tensor

from .. import _ops
from . import NAME
from ._startup import check_layers

Recurrence = tuple[Callable[..., Any], Callable[..., Any]]  # its scan and its step


@dataclass
class Prompts:
    """Packed sequences, which are scanned. Steps that lie among them are masked by their slots."""

    rows: slice
    sequences: dict[str, Any]  # cu_seq_lens, state_slots and has_initial_state

    def take(self, array: Tensor) -> Tensor:
        return array[self.rows]

    def put(self, array: Tensor, taken: Tensor) -> None:
        """Nothing is left to do, since `take` gave a view."""

    def convolve(self, pool: Tensor, x: Tensor, weight: Tensor, **options: Any) -> Tensor:
        states = pool[..., : weight.shape[1] - 1]  # any further columns are for drafts
        return _ops.causal_conv(x, weight, states=states, **self.sequences, **options)

    def recur(self, recurrence: Recurrence, pool: Tensor, **arguments: Any) -> None:
        recurrence[0](states=pool, **self.sequences, **arguments)


@dataclass
class Steps:
    """The batch's first sequences, with as many tokens each."""

    tokens: int
    slots: Tensor  # [sequences]
    draft_slots: Tensor  # [sequences, 1 + most drafts], or `slots` without speculation
    accepted: Tensor | None  # [sequences]

    def take(self, array: Tensor) -> Tensor:
        """From [rows, …] to [sequences, tokens, …]."""
        return array[: self.slots.shape[0] * self.tokens].unflatten(0, (-1, self.tokens))

    def put(self, array: Tensor, taken: Tensor) -> None:
        """Nothing is left to do, since `take` gave a view."""

    def convolve(self, pool: Tensor, x: Tensor, weight: Tensor, **options: Any) -> Tensor:
        return _ops.causal_conv_step(
            pool, x, weight, state_slots=self.slots, accepted=self.accepted, **options
        )

    def recur(self, recurrence: Recurrence, pool: Tensor, **arguments: Any) -> None:
        recurrence[1](pool, state_slots=self.draft_slots, accepted=self.accepted, **arguments)


@dataclass
class RaggedSteps(Steps):
    """Any of the batch's sequences, each filled up to `tokens` with copies of its last one.

    The copies count as drafts that are never accepted.
    """

    rows: Tensor  # [sequences × tokens]: where each token comes from
    real: Tensor  # which of those are no copies
    real_rows: Tensor  # rows[real]

    def take(self, array: Tensor) -> Tensor:
        return array.index_select(0, self.rows).unflatten(0, (-1, self.tokens))

    def put(self, array: Tensor, taken: Tensor) -> None:
        array.index_copy_(0, self.real_rows, taken.flatten(0, 1).index_select(0, self.real))


@dataclass
class StateBatch:
    parts: list[Prompts | Steps]  # prompts first: they write zeros to the steps among them


class StateBuilder(GDNAttentionMetadataBuilder):
    """vLLM tells only builders of its own classes how many drafts were accepted, hence the base."""

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        AttentionMetadataBuilder.__init__(self, kv_cache_spec, layer_names, vllm_config, device)
        self._drafts = get_mamba_num_speculative_blocks(vllm_config)
        self._init_reorder_batch_threshold(1, self._drafts > 0)
        # A graph holds these addresses.
        most, int32 = vllm_config.scheduler_config.max_num_seqs, {"dtype": torch.int32}
        self._slots = torch.empty(most, device=device, **int32)
        self._draft_slots = torch.empty(most, 1 + self._drafts, device=device, **int32)
        self._accepted = torch.empty(most, device=device, **int32)
        check_layers(vllm_config, layer_names)

    @classmethod
    def get_varlen_cudagraph_max_query_len(cls, vllm_config: Any, kv_cache_spec: Any) -> None:
        """Ragged drafts are planned on the host."""

    def build_for_cudagraph_capture(self, common_attn_metadata: Any) -> StateBatch:
        common = common_attn_metadata
        self._refill(common, None)
        return StateBatch([self._leading_steps(common.num_reqs, common.max_query_len)])

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: Any,
        num_accepted_tokens: Tensor | None = None,
        num_decode_draft_tokens_cpu: Tensor | None = None,
        fast_build: bool = False,
    ) -> StateBatch:
        """It reads only the host's copies of the lengths, so it never waits for the device."""
        common = common_attn_metadata
        self._refill(common, num_accepted_tokens)
        starts = common.query_start_loc_cpu[: common.num_reqs + 1].numpy()
        lengths = np.diff(starts)
        if num_decode_draft_tokens_cpu is not None:  # only a step resumes after an accepted draft
            is_step = num_decode_draft_tokens_cpu[: common.num_reqs].numpy() >= 0
        else:  # a scan of one token is as good, so later ones go with the prompts
            has_state = common.seq_lens_cpu_upper_bound[: common.num_reqs].numpy() > lengths
            is_step = np.logical_and.accumulate(has_state & (lengths == 1))

        parts: list[Prompts | Steps] = []
        if len(prompts := np.flatnonzero(~is_step & (lengths > 0))):
            parts.append(self._prompts(common, starts, is_step, prompts[0], prompts[-1] + 1))
        if len(steps := np.flatnonzero(is_step)):
            parts.append(self._steps(steps, starts[steps], lengths[steps]))
        return StateBatch(parts)

    def _refill(self, common: Any, accepted: Tensor | None) -> None:
        """For every sequence, whatever its kind: vLLM may replay a graph on a dummy batch."""
        count = common.num_reqs
        table = mamba_get_block_table_tensor(
            common.block_table_tensor[:count],
            common.seq_lens[:count],
            self.kv_cache_spec,
            self.vllm_config.cache_config.enable_prefix_caching,
            self._drafts,
        )
        torch.sub(table[:, 0], 1, out=self._slots[:count])
        if self._drafts:
            torch.sub(table[:, : 1 + self._drafts], 1, out=self._draft_slots[:count])
            if accepted is None:
                self._accepted[:count].fill_(1)
            else:
                self._accepted[:count].copy_(accepted[:count])

    def _prompts(self, common: Any, starts: Any, is_step: Any, first: int, end: int) -> Prompts:
        slots = self._slots[first:end]
        if is_step[first:end].any():
            slots = slots.masked_fill(async_tensor_h2d(is_step[first:end], self.device), -1)
        sequences = {
            "cu_seq_lens": common.query_start_loc[first : end + 1] - int(starts[first]),
            "state_slots": slots,
            "has_initial_state": common.compute_num_computed_tokens()[first:end] > 0,
        }
        return Prompts(slice(int(starts[first]), int(starts[end])), sequences)

    def _leading_steps(self, count: int, tokens: int) -> Steps:
        slots = self._slots[:count]
        if not self._drafts:
            return Steps(tokens, slots, slots, None)
        return Steps(tokens, slots, self._draft_slots[:count], self._accepted[:count])

    def _steps(self, sequences: Any, starts: Any, lengths: Any) -> Steps:
        count, tokens = len(sequences), int(lengths.max())
        if sequences[-1] == count - 1 and lengths.min() == tokens:
            return self._leading_steps(count, tokens)
        places = np.arange(tokens)
        rows = (starts[:, None] + np.minimum(places, lengths[:, None] - 1)).ravel()
        real = np.flatnonzero(places < lengths[:, None])
        indices = sequences, rows, real, rows[real]
        on_device = async_tensor_h2d(np.concatenate(indices), self.device, torch.int64)
        chosen, *gathers = on_device.split([*map(len, indices)])
        states = (each[chosen] for each in (self._slots, self._draft_slots, self._accepted))
        return RaggedSteps(tokens, *states, *gathers)


class StateBackend(AttentionBackend):
    @staticmethod
    def get_name() -> str:
        return NAME

    @staticmethod
    def get_builder_cls() -> type[StateBuilder]:
        return StateBuilder

    @classmethod
    def is_ssm(cls) -> bool:
        return True

"""The convolutions of vLLM 0.36 and flash-linear-attention 0.6.2.

Each function returns the bare call, which gives the result and the states that it wrote: the case's
pool, or else a state for each sequence. What a peer works out from the lengths is not timed.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from .arena import Tensors, Unsupported, peer_module

Convolve = Callable[[], tuple[Any, Any]]

_VLLM = "vllm.model_executor.layers.mamba.ops.causal_conv1d"
_FLA = "fla.modules.causal_conv1d"
_VLLM_TOKENS, _FLA_TOKENS = 8, 64  # of a block


def vllm_conv(tensors: Tensors) -> Convolve:
    """The call allocates its result."""
    sequences, chunks = _chunks(tensors, _VLLM_TOKENS).T.int().contiguous()
    lists = {"batch_ptr": sequences, "token_chunk_offset_ptr": chunks}
    counts = {"tot": len(chunks), "mlist_len": len(chunks), "mlist": None, "offsetlist": None}
    convolve = partial(
        peer_module(_VLLM).causal_conv1d_fn,
        tensors["x"].T,
        *(tensors[name] for name in ("weight", "bias", "states", "cu_seq_lens", "state_slots")),
        has_initial_state=tensors["has_initial_state"],
        activation=tensors["activation"],
        null_block_id=None,  # slot 0 is in use
        metadata=SimpleNamespace(nums_dict={_VLLM_TOKENS: counts | lists}, **lists),
    )
    return lambda: (convolve().T, tensors["states"])


def vllm_step(tensors: Tensors) -> Convolve:
    if tensors["states"].dtype != tensors["x"].dtype:
        raise Unsupported("it would convert x to the states' type, in a kernel of its own")
    update = partial(
        peer_module(_VLLM).causal_conv1d_update,
        tensors["x"].movedim(-1, 1),
        *(tensors[name] for name in ("states", "weight", "bias", "activation")),
        conv_state_indices=tensors["state_slots"],
        num_accepted_tokens=tensors.get("accepted"),
        null_block_id=None,
        out=tensors["out"].movedim(-1, 1),
    )
    return lambda: (update().movedim(1, -1), tensors["states"])


def fla_conv(tensors: Tensors) -> Convolve:
    """The call allocates its result and the final states."""
    return partial(
        peer_module(_FLA).causal_conv1d,
        tensors["x"][None],
        **{name: tensors[name] for name in ("weight", "bias", "activation")},
        initial_state=_fla_states(tensors),
        output_final_state=True,
        cu_seqlens=tensors["cu_seq_lens"].long(),
        chunk_indices=_chunks(tensors, _FLA_TOKENS),
    )


def fla_step(tensors: Tensors) -> Convolve:
    """The call allocates its result."""
    if "accepted" in tensors:
        raise Unsupported("it takes one token, and no drafts")
    return partial(
        peer_module(_FLA).causal_conv1d_update,
        tensors["x"],
        _fla_states(tensors),
        **{name: tensors[name] for name in ("weight", "bias", "activation")},
    )


def _fla_states(tensors: Tensors) -> torch.Tensor:
    """It has no slots, and keeps `width` columns, contiguous. The oldest is never used."""
    states = tensors["states"][tensors["state_slots"].long()]
    return torch.nn.functional.pad(states, (1, 0)).contiguous()


def _chunks(tensors: Tensors, tokens: int) -> torch.Tensor:
    """For each chunk of that many tokens, its sequence and its number there."""
    lengths = tensors["cu_seq_lens"].diff().tolist()
    pairs = [(i, c) for i, length in enumerate(lengths) for c in range(-(-length // tokens))]
    return torch.tensor(pairs, device=tensors["x"].device)

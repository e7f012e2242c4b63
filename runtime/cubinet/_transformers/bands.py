"""A prompt's mask in the terms of `prefill_attention`: a band about the diagonal, less padding.

To recognise that in a mask's values would make the host wait. So the band is read from the rules
that the mask was made of, and is kept on the mask. One that a model or a user made, derived or
changed has none.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils

from .._arrays.torch_internals import version_of
from .pages import Visible

Rule = Callable[
    ..., Any
]  # from a sequence, a head, a query and a key to whether one sees the other

# The rules are closures. All that one factory makes have the same code.
_KINDS = {
    masking_utils.and_masks().__code__: "all of",
    masking_utils.causal_mask_function.__code__: "causal",
    masking_utils.bidirectional_mask_function.__code__: "bidirectional",
    masking_utils.sliding_window_overlay(1).__code__: "window",
    masking_utils.sliding_window_bidirectional_overlay(1).__code__: "distance",
    masking_utils.chunked_overlay(1, None).__code__: "chunks",
    masking_utils.packed_sequence_mask_function(None).__code__: "packed",
}
if _remap := getattr(masking_utils, "remap_positions_for_packed_sequence", None):  # not in 5.17
    _KINDS[_remap(None, None).__code__] = "by position"


@dataclass(frozen=True)
class Band:
    causal: bool
    window: int | None = None
    seq_lens: Tensor | None = None  # where the last query is not the last key
    sees: Tensor | None = None  # [batch, keys], false for padding; it comes with seq_lens
    cu_q_lens: Tensor | None = None  # of sequences that share the rows of the batch
    visible: dict[torch.Size, Visible] = field(default_factory=dict)  # `sees`, by the keys' shape


def attach(mask: Tensor, band: Band) -> None:
    mask._cubinet_band = band, version_of(mask)


def band_of(mask: Tensor) -> Band | None:
    band, version = getattr(mask, "_cubinet_band", (None, None))
    return band if band is not None and version == version_of(mask) else None


def describe(
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Rule = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    use_vmap: bool = False,
    device: torch.device | str = "cpu",
    **others: Any,
) -> Band | None:
    """Takes the arguments of transformers' `sdpa_mask`. `use_vmap` marks a model's own rules."""
    rules = None if use_vmap else _rules(mask_function)
    if rules is None or (attention_mask is not None and attention_mask.dtype != torch.bool):
        return None
    # The number of keys up to the last query. A static cache keeps its offset on the device.
    length = q_offset + (q_length - kv_offset)
    ends_with_keys = not isinstance(length, Tensor) and length == kv_length
    if "chunks" in rules and kv_offset + kv_length <= rules["chunks"]["chunk_size"]:
        del rules["chunks"]  # all tokens lie in the first

    causal, window = "causal" in rules, None
    if causal and rules.keys() <= {"causal", "window", "packed"}:
        if not isinstance(length, Tensor) and not 0 <= length <= kv_length:
            return None
        window = rules["window"]["sliding_window"] if "window" in rules else None
    elif rules.keys() == {"bidirectional", "distance"} and ends_with_keys:
        window = rules["distance"]["sliding_window"] + 1
    elif rules.keys() == {"bidirectional"}:
        length, ends_with_keys = kv_length, True
    else:
        return None
    if window is not None and window < 1:
        return None

    if "packed" in rules:
        numbers = rules["packed"]["packed_sequence_mask"]
        is_whole = ends_with_keys and kv_offset == 0 and kv_length == q_length
        if not is_whole or attention_mask is not None or numbers.shape != (batch_size, q_length):
            return None
        return Band(causal, window, cu_q_lens=_offsets(numbers))
    if attention_mask is None and ends_with_keys:
        return Band(causal, window)
    seq_lens = torch.zeros(batch_size, dtype=torch.int32, device=device).add_(length)
    sees = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    if sees is not None:
        sees = sees[:batch_size, kv_offset : kv_offset + kv_length].clone()
    return Band(causal, window, seq_lens, sees)


def _rules(rule: Rule) -> dict[str, dict[str, Any]] | None:
    """The variables of each kind of rule that must hold, or None unless all are known."""
    kind = _KINDS.get(getattr(rule, "__code__", None))
    if kind is None:
        return None
    cells = (cell.cell_contents for cell in rule.__closure__ or ())
    variables = dict(zip(rule.__code__.co_freevars, cells, strict=True))
    if kind == "by position":  # within a packed sequence, that keeps distances, but not chunks
        inner = _rules(variables["mask_function"])
        return None if inner is None or "chunks" in inner else inner
    if kind != "all of":
        return {kind: variables}
    found: dict[str, dict[str, Any]] = {}
    for part in map(_rules, variables["mask_functions"]):
        if part is None or found.keys() & part.keys():
            return None
        found |= part
    return found


def _offsets(numbers: Tensor) -> Tensor:
    """From each token's sequence, counted within its row. Only the device knows how many there
    are, so the offsets have room for one a token, and those left over are empty."""
    rows, length = numbers.shape
    everywhere = torch.arange(rows * length + 1, device=numbers.device)
    counts = numbers[:, -1:] + 1
    ascending = numbers + (counts.cumsum(0) - counts)
    return torch.searchsorted(ascending.flatten(), everywhere, out_int32=True)

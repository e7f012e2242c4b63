"""A language model as the families' `model_needs` hooks see it. docs/families.md describes it.

This package knows what layers a Hugging Face config describes. Which kernels run them is for the
families to say.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cubinet._format.spellings import AxisValue

from ...errors import clipped

ATTENTION = "attention"
LATENT = "latent attention"
MAMBA_2 = "Mamba-2"
GATED_DELTA = "gated delta rule"
SHORT_CONVOLUTION = "convolution"

# A role is one job of a layer, which a kernel does.
PREFILL, DECODE, CONVOLUTION, DRAFT, BEAM = "prefill", "decode", "convolution", "draft", "beam"
INDEXER = "indexer"  # chooses the tokens that each query of sparse attention sees
ROLES = (PREFILL, DECODE, CONVOLUTION, INDEXER, DRAFT, BEAM)
ATTENTION_ROLES = (PREFILL, DECODE, DRAFT, BEAM)
# Beams share a KV cache but not a state, so to a recurrent layer they are ordinary sequences.
RECURRENT_ROLES = (PREFILL, DECODE, DRAFT)
CONVOLVING_ROLES = (PREFILL, DECODE, CONVOLUTION, DRAFT)


@dataclass(frozen=True)
class Layer:
    """A kind of layer that mixes tokens. Only the kinds named above have all their sizes."""

    kind: str
    roles: tuple[str, ...]
    heads: int = 0
    groups: int = 0  # KV heads, Mamba's groups, or the delta rule's key heads
    head_dim: int = 0  # of keys, where values have a size of their own
    state_size: int = 0
    value_dim: int = 0
    # What latent attention caches. A prompt expands those to keys and values.
    latent_dim: int = 0
    rope_dim: int = 0
    decay: str = ""  # the delta rule has one for each "head", or for each key "channel"
    conv_width: int = 0

    def __str__(self) -> str:
        kind, joint, feature = clipped(self.kind).partition(" with ")
        return f"{kind} layers{joint}{feature}"


@dataclass(frozen=True)
class Model:
    config: Mapping[str, Any]  # of the text decoder
    layers: tuple[Layer, ...]  # each distinct one
    dtype: AxisValue | None
    tp: int = 1
    page_size: AxisValue | None = None
    cache_dtype: AxisValue | None = None  # None for that of the model
    drafts: bool = False
    beams: bool = False
    engine: str | None = None

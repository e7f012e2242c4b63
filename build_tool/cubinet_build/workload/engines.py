"""The conventions by which a serving engine decides what a model needs.

Naming an engine only chooses variants. It does not make that engine call cubinet.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cubinet._format.spellings import AxisValue

from .models import BEAM, DECODE, DRAFT, PREFILL


@dataclass(frozen=True)
class Engine:
    """The defaults are for a program of the user's own, which may do anything."""

    name: str | None = None
    page_size: AxisValue | None = None  # unless another is given; None for the family's default
    hybrid_page_size: AxisValue | None = None  # the same where there are recurrent layers too
    only_values: Mapping[str, AxisValue] = field(default_factory=dict)  # by option
    is_always_paged: bool = False
    follows_declared_cache: bool | None = None  # a checkpoint's FP8 cache; None if it may or not
    scales_sparse_latents: bool = False  # keeps scales inside each FP8 token, which no family reads
    caches_expanded: tuple[str, ...] = ()  # model types whose latent attention it runs as plain
    repeats_kv_heads: bool = True  # where there are fewer than GPUs
    runs_as: Mapping[str, str] = field(default_factory=dict)  # roles that it does with another's


ENGINES = {
    str(engine.name): engine
    for engine in (
        # cubinet.transformers, which passes the cache as pages of one token.
        Engine(
            "transformers",
            page_size=1,
            hybrid_page_size=1,
            only_values={"page_size": 1, "cache_dtype": "same"},
            follows_declared_cache=False,
            repeats_kv_heads=False,
            runs_as={DRAFT: PREFILL, BEAM: DECODE},
        ),
        # cubinet.vllm. vLLM enlarges a hybrid's pages until one is as large as a recurrent state.
        Engine(
            "vllm",
            page_size=64,
            hybrid_page_size="any",
            is_always_paged=True,
            follows_declared_cache=True,
            scales_sparse_latents=True,
            caches_expanded=("minicpm3",),
            runs_as={BEAM: DECODE},
        ),
    )
}

"""How a model will be run: the options, and the model under each combination of them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from cubinet._format.spellings import AxisValue

from ..errors import BuildError, clipped
from .engines import Engine
from .models import (
    ATTENTION,
    BEAM,
    DRAFT,
    GATED_DELTA,
    INDEXER,
    MAMBA_2,
    ROLES,
    SHORT_CONVOLUTION,
    Layer,
    Model,
)

_SERVED_DTYPES = ("bf16", "fp16")
_FP8 = "fp8_e4m3"
_RECURRENT = (MAMBA_2, GATED_DELTA, SHORT_CONVOLUTION)


@dataclass(frozen=True)
class Serving:
    """No value means the default."""

    tp: int = 1
    dtypes: tuple[AxisValue, ...] = ()
    page_sizes: tuple[AxisValue, ...] = ()
    cache_dtypes: tuple[AxisValue, ...] = ()
    drafts: bool = False
    beams: bool = False
    roles: tuple[str, ...] = ()  # narrows the claim to these
    engine: Engine = field(default_factory=Engine)
    in_block: bool = False  # of a matrix, which no option can change

    def spelling(self, key: str, value: str = "") -> str:
        """A setting as the user would write it, for advice."""
        if self.in_block:
            return f'`{key} = "{value}"`' if value else f"`{key}`"
        return f"--{key.replace('_', '-')} {value}".rstrip()

    def counts(self, role: str) -> bool:
        """Whether the role is part of the proof."""
        if role in (DRAFT, BEAM):
            return role in self.roles or (self.drafts if role == DRAFT else self.beams)
        return role in (self.roles or ROLES)


def as_served(model: Model, name: str, serving: Serving, notes: list[str]) -> Iterator[Model]:
    """The model under each combination of the options."""
    engine = serving.engine
    dtypes = [dtype for dtype in serving.dtypes if dtype != "auto"]
    if not dtypes or "auto" in serving.dtypes:
        dtypes += _own_dtypes(model, name, serving, notes)
    cache_dtypes = [dtype for dtype in serving.cache_dtypes if dtype != "auto"]
    if not cache_dtypes or "auto" in serving.cache_dtypes:
        cache_dtypes += _own_cache_dtypes(model, name, serving, notes)
    if engine.scales_sparse_latents and _FP8 in cache_dtypes and _is_sparse(model):
        raise BuildError(
            f"{name} cannot be served with an FP8 cache in {engine.name}'s layout, whose rows of "
            "656 bytes hold their own scales"
        )
    if model.config.get("model_type") in engine.caches_expanded:
        plain = (Layer(ATTENTION, x.roles, x.heads, x.heads, x.head_dim) for x in model.layers)
        model = replace(model, layers=tuple(plain))
    recurrent = any(layer.kind in _RECURRENT for layer in model.layers)
    page_sizes = serving.page_sizes or [engine.hybrid_page_size if recurrent else engine.page_size]
    unused = {role for role in (DRAFT, BEAM) if not serving.counts(role)}
    layers = tuple(
        replace(layer, roles=tuple(role for role in layer.roles if role not in unused))
        for layer in model.layers
    )
    for dtype, page_size, cache_dtype in itertools.product(dtypes, page_sizes, cache_dtypes):
        yield replace(
            model,
            layers=layers,
            dtype=dtype,
            page_size=page_size,
            cache_dtype=None if cache_dtype in ("same", dtype) else cache_dtype,
            drafts=serving.counts(DRAFT),
            beams=serving.counts(BEAM),
            engine=engine.name,
        )


def _is_sparse(model: Model) -> bool:
    return any(INDEXER in layer.roles for layer in model.layers)


def _own_dtypes(model: Model, name: str, serving: Serving, notes: list[str]) -> Sequence[AxisValue]:
    if model.dtype and model.dtype in _SERVED_DTYPES:
        return [model.dtype]
    stated = f"is saved in {clipped(model.dtype)}" if model.dtype else "states no dtype"
    setting = serving.spelling("dtype")
    notes.append(f"{name} {stated}, so both bf16 and fp16 count; {setting} picks one")
    return _SERVED_DTYPES


def _own_cache_dtypes(
    model: Model, name: str, serving: Serving, notes: list[str]
) -> Sequence[AxisValue]:
    engine, setting = serving.engine, serving.spelling("cache_dtype")
    if model.cache_dtype == _FP8 and engine.follows_declared_cache is not None:
        return [_FP8 if engine.follows_declared_cache else "same"]
    if model.cache_dtype == _FP8:
        notes.append(
            f"{name} declares an FP8 KV cache, so both {_FP8} and the model's type count; "
            f"{setting} picks one"
        )
        return ["same", _FP8]
    if model.cache_dtype:
        notes.append(
            f"{name} declares a KV cache of {clipped(model.cache_dtype)}, which is not counted; "
            f"{setting} says what the server uses"
        )
    return ["same"]

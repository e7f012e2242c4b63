"""Seeded inputs: new tokens for shuffled slots of a poisoned cache."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from . import decode
from .reference import Array, Call


@dataclass(frozen=True)
class Case:
    tokens: int = 37
    kv_heads: int | None = 2  # None: no such axis, as in latent caches
    head_dim: int = 128
    value_dim: int | None = None  # None: as head_dim
    page_size: int = 16
    dtype: str = "bf16"
    cache_dtype: str = "same"
    slot_dtype: Literal["int32", "int64"] = "int32"
    scales: Literal["host", "device", "per_head"] | None = None
    padding: bool = False  # every third token has a slot that is negative or out of range
    seed: int = 0


def make_call(case: Case) -> Call:
    rng = np.random.default_rng(case.seed)
    dtype = decode.cases.DTYPES[case.dtype]
    cache_dtype = dtype if case.cache_dtype == "same" else decode.cases.DTYPES[case.cache_dtype]
    pages = case.tokens // case.page_size + 2
    room = pages * case.page_size
    slots = rng.permutation(room)[: case.tokens].astype(case.slot_dtype)
    if case.padding:
        slots[::3] = np.resize(absent_slots(room, case.slot_dtype), len(slots[::3]))

    head_axis = () if case.kv_heads is None else (case.kv_heads,)
    heads = [(*head_axis, dim) for dim in (case.head_dim, case.value_dim or case.head_dim)]
    k_cache, v_cache = (
        decode.cases.poison((pages, case.page_size, *shape), cache_dtype) for shape in heads
    )
    new_k, new_v = (
        rng.standard_normal((case.tokens, *shape), np.float32).astype(dtype) for shape in heads
    )
    typical_scale = decode.cases.TYPICAL_SCALES[case.cache_dtype]
    k_scale, v_scale = (decode.cases.random_scale(case, rng, typical_scale) for _ in "kv")
    return Call(k_cache, v_cache, new_k, new_v, slots, k_scale, v_scale)


def absent_slots(room: int, dtype: str) -> Array:
    """In 64 bits, some would be in range if they were cut to 32."""
    limits = np.iinfo(dtype)
    wide = [2**32, 2**32 + 1, -(2**32)] if dtype == "int64" else []
    return np.array([-1, room, *wide, limits.min, limits.max, -2], dtype)


def feature_cases(axes: Mapping[str, Any]) -> dict[str, Case]:
    """Small cases that together use every feature of a variant."""
    plain = Case(**axes)
    latent = replace(plain, kv_heads=None, head_dim=512, value_dim=64)
    cases = {
        "plain": plain,
        "padding and host scales": replace(plain, padding=True, scales="host"),
        "64-bit slots": replace(plain, slot_dtype="int64", padding=True, scales="device"),
        "a scale for each of 20 heads": replace(plain, kv_heads=20, scales="per_head"),
        "narrower values and odd pages": replace(plain, head_dim=192, value_dim=128, page_size=3),
        "latents": latent,
        "latents with padding and scales": replace(latent, padding=True, scales="device"),
    }
    return {label: replace(case, seed=seed) for seed, (label, case) in enumerate(cases.items())}

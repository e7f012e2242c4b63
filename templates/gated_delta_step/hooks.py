"""What `cubinet verify --run` and `cubinet bench` run for this family."""

from collections.abc import Iterator, Mapping
from typing import Any

import cubinet

from .benchmarks import benchmarks
from .models import model_needs
from .scan_modules import cases, comparisons

__all__ = ["benchmarks", "checks", "model_needs"]

# How a call is made, its tokens, and the other fields of its case.
_FEATURES: dict[str, tuple[Any, int, dict[str, Any]]] = {
    "plain": (cases.make_step, 1, {"slots_in_order": True}),
    "every argument": (cases.make_step, 1, {"narrow": ("g", "A_log"), "scale": 1, **cases.FUSED}),
    "invalid slots": (cases.make_step, 1, {"slots": (-1, 4, 5)}),
    "drafts": (cases.make_drafts, 5, cases.FUSED),
}


def checks(axes: Mapping[str, Any], catalog: cubinet.Catalog, gpu: Any) -> Iterator[Any]:
    calls = {
        f"{feature}, {pool} pool": make(cases.Case((tokens,) * 3, pool=pool, **axes, **fields))
        for feature, (make, tokens, fields) in _FEATURES.items()
        for pool in cases.DTYPES
    }
    yield from comparisons.checked_calls(cubinet.gated_delta_step, calls, catalog, gpu)

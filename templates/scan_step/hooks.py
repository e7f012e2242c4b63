"""What `cubinet verify --run` and `cubinet bench` run for this family."""

from collections.abc import Iterator, Mapping
from typing import Any

import cubinet

from .benchmarks import benchmarks
from .models import model_needs
from .scan_modules import cases, comparisons

__all__ = ["benchmarks", "checks", "model_needs"]

_FEATURES: dict[str, dict[str, Any]] = {
    "plain": {"bias": False, "softplus": False, "slots_in_order": True},
    "every argument": {
        "skip": "channel",
        "gate": True,
        "limit": (0.03, 0.08),
        "narrow": ("A", "D"),
    },
    "invalid slots": {"skip": "head", "slots": (-1, 4, 5)},
    "general": {"wide": ("B", "C"), "untied": ("dt", "A", "dt_bias")},
}


def checks(axes: Mapping[str, Any], catalog: cubinet.Catalog, gpu: Any) -> Iterator[Any]:
    calls = {
        f"{feature}, {pool} pool": cases.make_step(
            cases.Case((1,) * 3, pool=pool, **axes, **fields)
        )
        for feature, fields in _FEATURES.items()
        for pool in cases.DTYPES
    }
    for pool in cases.DTYPES:
        drafts = cases.Case((3,) * 3, pool=pool, gate=True, **axes)
        calls[f"drafts, {pool} pool"] = cases.make_drafts(drafts, accepted=(3, 0, 1))
    yield from comparisons.checked_calls(cubinet.scan_step, calls, catalog, gpu)

"""What `cubinet verify --run` and `cubinet bench` run for this family."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import cubinet

from .benchmarks import benchmarks
from .conv_modules import cases, comparisons
from .models import model_needs

__all__ = ["benchmarks", "checks", "model_needs"]

_CASES = {
    "one token": cases.Case((1,) * 3, channels=1032, slots_in_order=True),
    "long history": cases.Case((2,) * 3, history=7, bias=False, activation=None),
    "drafts": cases.Case((5,) * 3, accepted=(5, 1, 3)),
    "odd channels": cases.Case((2,) * 3, channels=67, accepted=(2, 1, 2)),
    "invalid slots and counts": cases.Case((2,) * 3, slots=(-1, 4, 5), accepted=(0, 3, 1)),
}
_POOLS = {"": (), " of fp32": ("states", "weight")}
_CONTIGUOUS_AXES = {"history": (), "channels": ("states",)}


def checks(axes: Mapping[str, Any], catalog: cubinet.Catalog, gpu: Any) -> Iterator[Any]:
    calls = {
        f"{feature}, pool{pool} along {axis}": cases.make_step(
            replace(_CASES[feature], wide=_POOLS[pool], transposed=_CONTIGUOUS_AXES[axis], **axes)
        )
        for feature, pool, axis in product(_CASES, _POOLS, _CONTIGUOUS_AXES)
    }
    yield from comparisons.checked_calls(cubinet.causal_conv_step, calls, catalog, gpu)

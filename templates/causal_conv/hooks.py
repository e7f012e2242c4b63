"""What `cubinet verify --run` and `cubinet bench` run for this family."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import cubinet

from .benchmarks import benchmarks
from .cases import Case, make_call
from .comparisons import Comparison, checked_calls
from .models import model_needs

__all__ = ["benchmarks", "checks", "model_needs"]

_PACKED = Case(
    (1, 2, 0, 5, 150),
    packed=True,
    padding=(3, 7),
    history=5,
    has_initial=(True, True, True, False, True),
)
_CASES = {
    "batch": Case((70, 70), channels=1032, transposed=("states",)),
    "packed": replace(_PACKED, wide=("weight", "bias", "states")),
    "contiguous tokens": replace(_PACKED, transposed=("x", "out")),
    "odd channels": Case((40,), channels=67, bias=False, activation=None),
    "invalid slots": Case((20,) * 3, slots=(-1, 4, 5)),
}


def checks(axes: Mapping[str, Any], catalog: cubinet.Catalog, gpu: Any) -> Iterator[Comparison]:
    calls = {feature: make_call(replace(case, **axes)) for feature, case in _CASES.items()}
    return checked_calls(cubinet.causal_conv, calls, catalog, gpu)

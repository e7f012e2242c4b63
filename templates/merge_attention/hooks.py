"""What `cubinet verify --run` and `cubinet bench` run for this family."""

from collections.abc import Iterator, Mapping
from typing import Any

import cubinet

from . import decode
from .benchmarks import benchmarks
from .cases import feature_cases, make_call
from .comparisons import comparisons
from .models import model_needs

__all__ = ["benchmarks", "checks", "model_needs"]


def checks(axes: Mapping[str, Any], catalog: cubinet.Catalog, gpu: Any) -> Iterator[Any]:
    calls = {feature: make_call(case) for feature, case in feature_cases(axes).items()}
    yield from decode.running.checked_calls(
        cubinet.merge_attention, comparisons, calls, catalog, gpu
    )

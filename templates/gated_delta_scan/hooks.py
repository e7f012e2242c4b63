"""What `cubinet verify --run` and `cubinet bench` run for this family."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import cubinet

from .benchmarks import benchmarks
from .cases import FUSED, Case, make_scan
from .comparisons import Comparison, checked_calls
from .models import model_needs

__all__ = ["benchmarks", "checks", "model_needs"]

_CASES = {
    "batch": Case((130, 130)),
    "one long sequence": Case((1100,), heads=(1, 2), forgetting="weak", pool="fp32"),
    "packed": Case(
        (1, 64, 0, 129),
        packed=True,
        padding=(0, 7),
        heads=(2, 6),
        narrow=("g", "A_log", "dt_bias"),
        pool="bf16",
        has_initial=(True, False, True, True),
        **FUSED,
    ),
    "invalid slots": Case((70,) * 3, forgetting="strong", pool="fp16", slots=(-1, 4, 5)),
}


def checks(axes: Mapping[str, Any], catalog: cubinet.Catalog, gpu: Any) -> Iterator[Comparison]:
    # Only PyTorch and CuPy callers can have the final states returned.
    calls = {
        feature: make_scan(replace(case, **axes)) | {"return_final_states": False}
        for feature, case in _CASES.items()
    }
    return checked_calls(cubinet.gated_delta_scan, calls, catalog, gpu)

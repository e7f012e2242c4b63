"""What `cubinet verify --run` and `cubinet bench` run for this family."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import cubinet

from .benchmarks import benchmarks
from .cases import make_call
from .comparisons import Comparison, comparisons
from .features import feature_cases, invalid_call
from .models import model_needs
from .reference import Call

__all__ = ["benchmarks", "checks", "model_needs"]


def checks(axes: Mapping[str, Any], catalog: cubinet.Catalog, gpu: Any) -> Iterator[Comparison]:
    calls = {feature: make_call(case) for feature, case in feature_cases(axes).items()}
    calls["invalid sequences"] = invalid_call(axes)
    for feature, call in calls.items():
        for label, result, reference, tolerance in comparisons(call, run(call, catalog, gpu)):
            yield f"{feature}: {label}", result, reference, tolerance


def run(call: Call, catalog: cubinet.Catalog, gpu: Any) -> Call:
    arguments: dict[str, Any] = {
        name: gpu.array(value) if isinstance(value, np.ndarray) else value
        for name, value in vars(call).items()
    }
    cubinet.decode_attention(**arguments, stream=gpu.stream, catalog=catalog)
    written = ["out", "k_cache", "v_cache"] + ["lse_out"] * (call.lse_out is not None)
    return replace(call, **{name: arguments[name].numpy() for name in written})

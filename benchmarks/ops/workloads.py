"""The benchmark cases, which lie with their families."""

from pathlib import Path
from typing import Any

from cubinet_build.spec.hooks import load_module

_TEMPLATES = Path(__file__).parents[2] / "templates"


def workloads_of(family: str) -> dict[str, Any]:
    return {w.name: w for w in _module(family).benchmarks()}


def new_workload(family: str, name: str, group: str, **fields: Any) -> Any:
    """`fields` are those of a case in the family's workloads.toml."""
    return _module(family).Workload(name, group, **fields)


def _module(family: str) -> Any:
    return load_module(_TEMPLATES / family, "benchmarks")

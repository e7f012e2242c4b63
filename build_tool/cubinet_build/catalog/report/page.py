"""Fills the page's template. All text that comes from a file is escaped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from cubinet._format.manifest import KernelInfo, Manifest, Variant
from cubinet._format.manifest_file import ManifestIndex
from cubinet._format.selection import target_of
from cubinet._format.spellings import format_axes, version_text
from cubinet._format.targets import Target

from ..budgets import cubin_bytes
from ..listing import counted, purposes, size_text
from .bench_file import Bench, Mean, Timing, read_bench
from .grid import coverage_grid, natural_order, served_gpus
from .occupancy import SM_LIMITS, Occupancy, occupancy

_MOST_TICKS = 8


@dataclass(frozen=True)
class Chart:
    family: str
    device: str
    timings: list[Timing]
    means: list[Mean]
    ticks: list[float]  # multiples of the limit's time; the last is the full width


def render_page(
    index: ManifestIndex, damaged: Sequence[Variant], bench_files: Sequence[Path]
) -> str:
    variants = tuple(sorted(index.variants(), key=lambda variant: natural_order(variant.name)))
    manifest = Manifest(index.matrix, index.families, variants)
    gpus = served_gpus(variants)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"size": size_text, "axes": format_axes, "counted": counted}
    return environment.get_template("page.html.j2").render(
        digest=index.digest,
        purposes=purposes(manifest),
        damaged=dict.fromkeys(variant.name for variant in damaged),
        variants=variants,
        size=cubin_bytes(variants),
        compilers=sorted({variant.compiler for variant in variants}),
        drivers=[*map(version_text, sorted({variant.least_driver for variant in variants}))],
        gpus=[str(Target(*gpu)) for gpu in gpus],
        grids=[coverage_grid(index, family, gpus) for family in index.families],
        parts=_parts(manifest),
        occupancy=_occupancy,
        charts=[chart for path in bench_files for chart in _charts(read_bench(path))],
    )


def _parts(manifest: Manifest) -> list[tuple[str, str, int, int]]:
    """The count and the bytes of each family's variants for each target."""
    groups: dict[tuple[str, str], list[Variant]] = {}
    for variant in manifest.variants:
        groups.setdefault((variant.family, variant.arch), []).append(variant)
    return [
        (family, arch, len(group), cubin_bytes(group)) for (family, arch), group in groups.items()
    ]


def _occupancy(variant: Variant, kernel: KernelInfo) -> Occupancy | None:
    capability = target_of(variant.arch).capability
    return occupancy(kernel, capability) if capability in SM_LIMITS else None


def _charts(bench: Bench) -> list[Chart]:
    charts = []
    for family in dict.fromkeys(timing.family for timing in bench.timings):
        timings = [timing for timing in bench.timings if timing.family == family]
        means = [mean for mean in bench.geometric_means if mean.family == family]
        longest = max(1.0, *(timing.ratio or 0 for timing in timings))
        step = 0.5 if longest <= _MOST_TICKS / 2 else math.ceil(longest / _MOST_TICKS)
        ticks = [step * count for count in range(math.ceil(longest / step) + 1)]
        charts.append(Chart(family, bench.device, timings, means, ticks))
    return charts

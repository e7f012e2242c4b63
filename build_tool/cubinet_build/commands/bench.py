"""The `cubinet bench` command."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import click

import cubinet
from cubinet._format.manifest_file import CatalogPath, ManifestIndex

from ..catalog.listing import counted
from ..errors import UsageError, not_among
from ..harness.bench import (
    PLAIN,
    Benchmark,
    Mean,
    Timing,
    family_benchmarks,
    geometric_means,
    matches,
    time_benchmarks,
)
from ..harness.floor import floor_kernel
from ..harness.gpu import Gpu
from ..spec.matrix import family_folders
from .options import FOLDER_OR_WHEEL, templates_option

_JSON_FORMAT = 1
_ROW = "{:36}{:>7}{:>10}{:>9}{:>7}{:>9}{:>9}{:>9}"


@click.command()
@click.argument("catalog", metavar="[DIR|WHEEL]", type=FOLDER_OR_WHEEL, default="artifacts")
@click.option(
    "--case",
    "patterns",
    metavar="TEXT",
    multiple=True,
    help="Only cases that have this in their name or match it as a glob. May be repeated.",
)
@click.option(
    "--form",
    "forms",
    metavar="NAME",
    multiple=True,
    help="Also time each case in this form, such as append or batch_invariant. May be repeated.",
)
@templates_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON, and the table to stderr.")
def bench(
    catalog: CatalogPath,
    patterns: tuple[str, ...],
    forms: tuple[str, ...],
    templates: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Time a catalog's kernels on this GPU, beside the limits of its memory and tensor cores.

    The catalog is ./artifacts by default.
    """
    folders, index = family_folders(templates), ManifestIndex(catalog)
    families = [name for name in index.families if name in folders]
    benchmarks = _choose(
        {name: family_benchmarks(folders[name]) for name in families}, patterns, forms
    )
    gpu = Gpu()
    opened = cubinet.Catalog(catalog, index)
    floor = floor_kernel(opened)

    peak = gpu.peak_flops
    rate = f"at most {peak / 1e12:.0f} TFLOP/s" if peak else "the limit is the memory floor alone"
    click.echo(f"{gpu.name}: {rate}", err=as_json)
    click.echo(
        _ROW.format("case", "MB", "floor µs", "µs", "GB/s", "÷ floor", "TFLOP/s", "÷ limit"),
        err=as_json,
    )
    timings: list[Timing] = []
    for timing in time_benchmarks(benchmarks, forms, opened, floor, gpu):
        timings.append(timing)
        click.echo(_timing_row(timing), err=as_json)
    means = geometric_means(timings)
    for line in (*_mean_rows(means), *_missing_lines(timings)):
        click.echo(line, err=as_json)

    if as_json:
        report = {
            "format": _JSON_FORMAT,
            "device": gpu.name,
            "peak_teraflops_per_second": peak and peak / 1e12,
            "timings": [asdict(timing) for timing in timings],
            "geometric_means": [asdict(mean) for mean in means],
        }
        click.echo(json.dumps(report, indent=2))
    if not gpu.is_usable():
        raise click.ClickException("a kernel's fault spoilt the context, so no later case was run")
    if not means or any(timing.status == "failed" for timing in timings):
        sys.exit(1)


def _choose(
    benchmarks: Mapping[str, Sequence[Benchmark]], patterns: Sequence[str], forms: Sequence[str]
) -> dict[str, list[Benchmark]]:
    cases = [case for of_family in benchmarks.values() for case in of_family]
    if not cases:
        raise click.ClickException(
            "no family in the catalog has benchmark cases; for your own, give --templates"
        )
    names = [case.name for case in cases]
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in names):
            raise UsageError(f"--case: {not_among(pattern, 'part of a name', names)}")
    known_forms = dict.fromkeys([PLAIN, *(form for case in cases for form in case.forms)])
    for form in forms:
        if form not in known_forms:
            raise UsageError(f"--form: {not_among(form, 'a form', known_forms)}")
    return {
        family: [case for case in of_family if matches(case.name, patterns)]
        for family, of_family in benchmarks.items()
    }


def _timing_row(timing: Timing) -> str:
    label = timing.case if timing.form == PLAIN else f"  with {timing.form}"
    if timing.status != "timed":
        reason = "not in the catalog" if timing.status == "missing" else f"failed: {timing.detail}"
        return f"{label:36}  {reason}"
    return _ROW.format(
        label,
        f"{timing.bytes / 1e6:.0f}",
        f"{timing.floor_microseconds:.1f}",
        f"{timing.microseconds:.1f}",
        f"{timing.gigabytes_per_second:.0f}",
        f"{timing.floor_ratio:.2f}",
        "–" if timing.flops is None else f"{timing.teraflops_per_second:.1f}",
        f"{timing.limit_ratio:.2f}",
    )


def _mean_rows(means: Sequence[Mean]) -> Iterator[str]:
    if means:
        yield "\ngeometric means"
    for mean in means:
        form = "" if mean.form == PLAIN else f" with {mean.form}"
        label = f"{mean.family}, {mean.group or 'all'}{form} ({counted(mean.cases, 'case')})"
        yield f"{label:69}{mean.floor_ratio:9.2f}{mean.limit_ratio:18.2f}"


def _missing_lines(timings: Iterable[Timing]) -> Iterator[str]:
    remedies = dict.fromkeys(timing.detail for timing in timings if timing.status == "missing")
    if remedies:
        yield "\nTo add what the catalog lacks:"
        yield from (f"  {remedy}" for remedy in remedies)

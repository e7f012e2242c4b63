"""What to say when no variant serves a request: what comes nearest, and what to build."""

import itertools
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._errors import KernelNotFound
from .manifest import Family, variant_name
from .manifest_file import CatalogPath, ManifestIndex
from .selection import (
    Request,
    allowed_values,
    distance,
    interface_differs,
    matching,
    obstacle_to,
    target_of,
)
from .spellings import AxisValue, format_axes
from .targets import Target, targets_for

CUDA_13 = 13_000  # as cuDriverGetVersion counts
_NEAREST_SHOWN = 3


@dataclass(frozen=True)
class Remedy:
    """A variant that can be built, and that would serve a request."""

    axes: Mapping[str, AxisValue]
    target: Target


def miss(index: ManifestIndex, folder: CatalogPath, request: Request) -> KernelNotFound:
    if other_interface := interface_miss(index, folder, request):
        return other_interface
    lines = [f"the catalog in {folder} has no {request.name}.", *_nearest(index, request)]
    remedy = find_remedy(index.families.get(request.family), request)
    if isinstance(remedy, str):
        return KernelNotFound("\n".join([*lines, f"None can be built: {remedy}."]))
    if needs_cuda_12(request.driver):
        lines.append(
            "This driver runs only what CUDA 12 compiles. Upgrade it to 580 or later, "
            "or build with `pip install 'cubinet[cu12]'`."
        )
    command = _add_command(folder, request, remedy)
    return KernelNotFound("\n".join([*lines, "To add it:", f"  {command}"]), command)


def miss_of_all(
    index: ManifestIndex, folder: CatalogPath, requests: Sequence[Request]
) -> KernelNotFound:
    """One error for the misses of one device, with one command that mends them all."""
    requests = [*{request.name: request for request in requests}.values()]
    additions: dict[Target, list[str]] = {}
    for request in requests:
        remedy = find_remedy(index.families.get(request.family), request)
        if isinstance(remedy, str) or interface_differs(index, request):  # adding would not help
            return miss(index, folder, request)
        options = additions.setdefault(remedy.target, ["--arch", remedy.target.spelling])
        options += "--add", addition(request.family, remedy.axes)
    cuda_12 = needs_cuda_12(requests[0].driver)
    command = " && ".join(build_command(folder, *o, cuda_12=cuda_12) for o in additions.values())
    lines = [f"the catalog in {folder} lacks:", *(f"  {request.name}" for request in requests)]
    return KernelNotFound("\n".join([*lines, "To add them:", f"  {command}"]), command)


def interface_miss(
    index: ManifestIndex, folder: CatalogPath, request: Request
) -> KernelNotFound | None:
    """The miss of a request for another interface than the catalog's family has, or else None."""
    if request.interface is None or not interface_differs(index, request):
        return None
    held = index.families[request.family].interface
    command = rebuild_command(folder)
    cause = (
        f"the catalog in {folder} has interface {held} of {request.family}, "
        f"and this cubinet launches interface {request.interface}."
    )
    advice = "Upgrade cubinet, or build" if held > request.interface else "Build"
    lines = [cause, f"{advice} the same variants again with this one:", f"  {command}"]
    return KernelNotFound("\n".join(lines), command)


def find_remedy(
    family: Family | None, request: Request, target: Target | None = None
) -> Remedy | str:
    """What to build, for `target` or else the best one for the device; or why nothing can be."""
    archs = family.archs if family else ()
    targets = target.candidates(archs) if target else [*targets_for(request.capability)]
    if not targets:
        return f"this release of cubinet has no target for {Target(*request.capability)}"
    if family is None:
        return Remedy(request.axes, targets[0])
    if family.archs:
        targets = [candidate for candidate in targets if str(candidate) in family.archs]
        if not targets:
            return f"{request.family} builds only for {', '.join(family.archs)}"
    least = target_of(family.least_arch).capability
    if not (targets := [candidate for candidate in targets if candidate.capability >= least]):
        return f"{request.family} needs {family.least_arch} or later"

    choices = {}
    for name, axis in family.axes.items():
        choices[name] = [v for v in axis.serving(request.axes[name]) if axis.find(v) is not None]
        if not choices[name]:
            return f"{name} must be one of {allowed_values(axis)}"
    reasons = []
    for candidate, values in itertools.product(targets, itertools.product(*choices.values())):
        axes = dict(zip(choices, values, strict=True))
        reason = family.why_excluded(axes, str(candidate))
        if reason is None:
            return Remedy(axes, candidate)
        reasons.append(reason)
    return reasons[0]


def build_command(catalog: CatalogPath, *options: str, cuda_12: bool) -> str:
    compiler = ("--compiler", "nvrtc") if cuda_12 else ()
    return f"{_changing(catalog, 'build -o')} {shlex.join([*options, *compiler])}"


def rebuild_command(catalog: CatalogPath) -> str:
    return _changing(catalog, "rebuild")


def addition(family: str, axes: Mapping[str, object]) -> str:
    """What `--add` takes."""
    return f"{family}:{format_axes(axes)}".removesuffix(":")


def needs_cuda_12(driver: int | None) -> bool:
    return driver is not None and driver < CUDA_13


def _add_command(catalog: CatalogPath, request: Request, remedy: Remedy) -> str:
    options = "--arch", remedy.target.spelling, "--add", addition(request.family, remedy.axes)
    return build_command(catalog, *options, cuda_12=needs_cuda_12(request.driver))


def _changing(catalog: CatalogPath, command: str) -> str:
    """A shell's line that runs `command` on the catalog's folder. A wheel is first copied into
    one, with --keep so that several such lines add up."""
    if isinstance(catalog, Path):
        return f"cubinet {command} {shlex.quote(str(catalog))}"
    copy = Path(Path(str(catalog)).stem.removesuffix("-py3-none-any") + "-mended")
    merge = shlex.join(["cubinet", "merge", str(catalog), "-o", str(copy), "--keep"])
    return f"{merge} && {_changing(copy, command)}"


def _nearest(index: ManifestIndex, request: Request) -> list[str]:
    combinations = index.combinations(request.family)
    if not combinations:
        return [f"Its families are: {', '.join(index.families) or 'none'}."]
    if variants := list(matching(index, request)):
        return ["Nearest:", *(f"  {v.name} {obstacle_to(v, request)}" for v in variants)]
    combinations.sort(key=lambda axes: distance(axes, request.axes))
    lines = ["Nearest:"]
    for axes in combinations[:_NEAREST_SHOWN]:
        archs = ", ".join(variant.arch for variant in index.find(request.family, axes))
        lines.append(f"  {variant_name(request.family, axes, archs)}")
    return lines

"""Which variant serves a request."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from .._errors import ArgumentError
from .manifest import Axis, Family, Variant, variant_name
from .manifest_file import ManifestIndex
from .spellings import AxisValue, canonical_value, format_value, version_text
from .targets import Capability, Target, read_target

_MOST_VALUES_SHOWN = 40


@dataclass(frozen=True)
class Request:
    family: str
    axes: Mapping[str, AxisValue]  # from `complete_axes`
    capability: Capability
    shared_limit: int
    driver: int | None  # None where any will do
    interface: int | None = None  # that the caller launches; None where any will do

    @property
    def name(self) -> str:
        return variant_name(self.family, self.axes, Target(*self.capability))


def complete_axes(
    families: Mapping[str, Family], family: str, axes: Mapping[str, object]
) -> dict[str, AxisValue]:
    """Every axis of the family, spelt as the catalog spells it, with defaults filled in."""
    if not isinstance(axes, Mapping):
        raise ArgumentError(f"axes must be a mapping from names to values, not {axes!r}")
    if family not in families:
        return {name: canonical_value(value) for name, value in axes.items()}
    declared = families[family].axes
    for name in axes:
        if name not in declared:
            known = ", ".join(declared) or "none"
            raise ArgumentError(f"{family} has no axis {name!r}; its axes are: {known}")
    complete = {}
    for name, axis in declared.items():
        if name in axes:
            value = axis.find(axes[name])
            complete[name] = canonical_value(axes[name]) if value is None else value
        elif axis.default is not None:
            complete[name] = axis.default
        else:
            raise ArgumentError(f"{family} needs a value for {name}: one of {allowed_values(axis)}")
    return complete


def select(index: ManifestIndex, request: Request) -> Variant | None:
    """The runnable variant with the fewest wildcards and, among those, the closest target."""
    if interface_differs(index, request):
        return None
    runnable = (v for v in matching(index, request) if not obstacle_to(v, request))

    def rank(variant: Variant) -> tuple[int, tuple[int, int]]:
        return -distance(variant.axes, request.axes), target_of(variant.arch).specificity

    return max(runnable, key=rank, default=None)


def interface_differs(index: ManifestIndex, request: Request) -> bool:
    """Whether the catalog's family takes other parameters than the caller would pass."""
    family = index.families.get(request.family)
    return family is not None and request.interface not in (None, family.interface)


def obstacle(
    variant: Variant, capability: Capability, shared_limit: int, driver: int | None
) -> str | None:
    """Why such a device cannot run the variant; None if it can."""
    if not target_of(variant.arch).runs_on(capability):
        return f"does not run on {Target(*capability)}"
    if variant.total_shared_bytes > shared_limit:
        return (
            f"needs {variant.total_shared_bytes} bytes of shared memory, "
            f"and {Target(*capability)} has {shared_limit}"
        )
    if driver is not None and variant.least_driver > driver:
        return (
            f"needs a driver for CUDA {version_text(variant.least_driver)}, "
            f"and this one is for CUDA {version_text(driver)}"
        )
    return None


def matching(index: ManifestIndex, request: Request) -> Iterator[Variant]:
    """The variants, for any target, whose axes serve the request."""
    if request.family not in index.families:
        return
    declared = index.families[request.family].axes
    choices = [declared[name].serving(value) for name, value in request.axes.items()]
    for values in itertools.product(*choices):
        yield from index.find(request.family, dict(zip(request.axes, values, strict=True)))


def obstacle_to(variant: Variant, request: Request) -> str | None:
    return obstacle(variant, request.capability, request.shared_limit, request.driver)


def distance(axes: Mapping[str, AxisValue], asked: Mapping[str, AxisValue]) -> int:
    return sum(axes.get(name) != value for name, value in asked.items())


def target_of(arch: str) -> Target:
    target = read_target(arch)
    assert target is not None  # checked when the manifest was read
    return target


def allowed_values(axis: Axis) -> str:
    more = ", ..." if len(axis.values) > _MOST_VALUES_SHOWN else ""
    return ", ".join(map(format_value, axis.values[:_MOST_VALUES_SHOWN])) + more

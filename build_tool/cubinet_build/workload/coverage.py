"""Whether a catalog serves a workload, by the selection code that the runtime will use."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from cubinet import CatalogError, KernelNotFound
from cubinet._format.manifest import variant_name
from cubinet._format.manifest_file import ManifestIndex, read_cubin
from cubinet._format.misses import add_command, find_remedy, interface_miss
from cubinet._format.selection import matching, obstacle_to, select
from cubinet._format.targets import Capability, Target

from ..errors import BuildError
from ..spec.matrix import Families
from .needs import Demand, Need
from .roles import LayerRole


@dataclass(frozen=True)
class Verdict:
    status: Literal["covered", "missing", "damaged", "skipped"]
    request: str
    detail: str
    command: tuple[str, ...] = ()  # that fills the gap


@dataclass(frozen=True)
class Coverage:
    verdicts: list[Verdict]
    proved: list[LayerRole]
    unproved: dict[LayerRole, str]  # each with the reason


def check_coverage(
    folder: Path,
    demand: Demand,
    targets: Sequence[Target],
    driver: int | None,
    families: Families,
) -> Coverage:
    """`targets` and `driver`, if given, stand in for those that a trace recorded."""
    index = ManifestIndex(folder)
    verdicts = []
    unproved = {pair: pair.detail for pair in demand.layer_roles if not pair.counted}
    for need in demand.needs:
        need = replace(need, driver=driver or need.driver)
        chosen: list[Capability | None] = [target.capability for target in targets]
        for capability in chosen or [need.capability]:
            assert capability  # only a trace may come without targets
            verdicts.append(verdict := _verdict(folder, index, need, capability, families))
            for pair in need.serves if verdict.status != "covered" else ():
                unproved.setdefault(pair, f"a variant of {need.family} is {verdict.status}")
    proved = [pair for pair in demand.layer_roles if pair not in unproved]
    return Coverage(list(dict.fromkeys(verdicts)), proved, unproved)


def _verdict(
    folder: Path, index: ManifestIndex, need: Need, capability: Capability, families: Families
) -> Verdict:
    if miss := _other_interface(folder, index, need, capability, families):
        gap = _gap(folder, index, need, capability, families, "")
        if gap.status == "skipped":
            return gap
        cause = str(miss).splitlines()[0].removesuffix(".")
        return Verdict("missing", gap.request, cause, tuple(shlex.split(miss.command or "")))
    try:
        request = need.request(index.families, capability)
    except BuildError as error:  # the catalog's family is older or newer than the request
        return _gap(folder, index, need, capability, families, str(error))
    variant = select(index, request)
    if variant is None:
        obstacles = (f"{v.arch} {obstacle_to(v, request)}" for v in matching(index, request))
        reason = "; ".join(obstacles) or "no variant has these axes"
        return _gap(folder, index, need, capability, families, reason)
    try:
        read_cubin(folder, variant, index.families[variant.family].interface)
    except CatalogError as error:
        return Verdict("damaged", request.name, str(error))
    wildcards = "".join(f", {n}={v}" for n, v in variant.axes.items() if v != request.axes[n])
    return Verdict("covered", request.name, f"by {variant.arch}{wildcards}")


def _other_interface(
    folder: Path, index: ManifestIndex, need: Need, capability: Capability, families: Families
) -> KernelNotFound | None:
    """The runtime's miss, if the catalog's family has another interface than today's templates."""
    if need.family not in families.folders:
        return None
    interface = families.get(need.family, need.origin).interface
    # The axes stay as they were asked for, since those of another interface may differ.
    return interface_miss(index, folder, replace(need.request({}, capability), interface=interface))


def _gap(
    folder: Path,
    index: ManifestIndex,
    need: Need,
    capability: Capability,
    families: Families,
    reason: str,
) -> Verdict:
    """What can be built is up to the family as it is today, if its templates are within reach."""
    described = index.families
    if need.family in families.folders:
        described = {need.family: families.get(need.family, need.origin).record}
    name = variant_name(need.family, need.axes, Target(*capability))
    try:
        if need.family not in described:
            raise BuildError(f"there is no family {need.family}; one of your own needs --templates")
        request = need.request(described, capability)
        name, remedy = request.name, find_remedy(described[need.family], request)
    except BuildError as error:
        remedy = str(error)
    if isinstance(remedy, str):
        status: Literal["skipped", "missing"] = "skipped" if need.optional else "missing"
        return Verdict(status, name, f"none can be built: {remedy}")
    return Verdict("missing", name, reason, tuple(add_command(folder, request, remedy)))

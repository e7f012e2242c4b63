"""Whether a catalog serves a workload, by the selection code that the runtime will use."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from cubinet._format.manifest import variant_name
from cubinet._format.manifest_file import CatalogPath, ManifestIndex
from cubinet._format.misses import Remedy, find_remedy, interface_miss, needs_cuda_12
from cubinet._format.selection import matching, obstacle_to, select, target_of
from cubinet._format.spellings import AxisValue
from cubinet._format.targets import Capability, Fastest, Target

from ..catalog.verification import damage
from ..errors import BuildError
from ..spec.matrix import Families
from .needs import Demand, Need
from .roles import LayerRole

Status = Literal["covered", "missing", "damaged", "skipped"]


@dataclass(frozen=True)
class Verdict:
    status: Status
    origin: str
    family: str
    axes: Mapping[str, AxisValue]
    arch: str  # the GPU
    detail: str
    remedy: Remedy | None = None  # what fills the gap
    cuda_12: bool = False  # the driver runs nothing newer

    @property
    def request(self) -> str:
        return variant_name(self.family, self.axes, self.arch)

    @property
    def is_gap(self) -> bool:
        return self.status in ("missing", "damaged")


@dataclass(frozen=True)
class Coverage:
    digest: str  # of the manifest that it is about
    verdicts: list[Verdict]
    proved: list[LayerRole]
    unproved: dict[LayerRole, str]  # each with the reason
    refusals: dict[str, str]

    @property
    def passed(self) -> bool:
        return not self.refusals and not any(verdict.is_gap for verdict in self.verdicts)


def check_coverage(
    catalog: CatalogPath, demand: Demand, driver: int | None, families: Families
) -> Coverage:
    """`driver`, if given, stands in for the one that a trace recorded."""
    judge = _Judge(catalog, ManifestIndex(catalog), families)
    verdicts: dict[tuple[str, ...], Verdict] = {}
    unproved = {pair: pair.detail for pair in demand.layer_roles if not pair.counted}
    for need in demand.needs:
        need = replace(need, driver=driver or need.driver)
        for capability, target in need.devices:
            verdict = judge.verdict(need, capability, target)
            verdicts[verdict.status, verdict.origin, verdict.request, verdict.detail] = verdict
            for pair in need.serves if verdict.status != "covered" else ():
                unproved.setdefault(pair, f"a variant of {need.family} is {verdict.status}")
    proved = [pair for pair in demand.layer_roles if pair not in unproved]
    refusals = {origin: str(error) for origin, error in demand.refusals.items()}
    return Coverage(judge.index.digest, [*verdicts.values()], proved, unproved, refusals)


@dataclass(frozen=True)
class _Judge:
    catalog: CatalogPath
    index: ManifestIndex
    families: Families
    _damage: dict[str, str | None] = field(default_factory=dict)  # models share most variants

    def verdict(self, need: Need, capability: Capability, target: Target | None) -> Verdict:
        if cause := self._other_interface(need, capability):
            return self._gap(need, capability, target, cause)
        try:
            request = need.request(self.index.families, capability)
        except BuildError as error:  # the catalog's family is older or newer than the request
            return self._gap(need, capability, target, str(error))
        variant = select(self.index, request)
        if variant is None:
            near = (f"{v.arch} {obstacle_to(v, request)}" for v in matching(self.index, request))
            reason = "; ".join(near) or "no variant has these axes"
            return self._gap(need, capability, target, reason)
        if variant.name not in self._damage:
            self._damage[variant.name] = damage(self.catalog, variant, self.index.families)
        if problem := self._damage[variant.name]:
            again = Remedy(variant.axes, target_of(variant.arch))
            return _verdict("damaged", need, request.axes, capability, problem, again)
        wildcards = "".join(f", {n}={v}" for n, v in variant.axes.items() if v != request.axes[n])
        return _verdict("covered", need, request.axes, capability, f"by {variant.arch}{wildcards}")

    def _other_interface(self, need: Need, capability: Capability) -> str:
        """The runtime's words, if the family has another interface than today's templates."""
        if need.family not in self.families.folders:
            return ""
        interface = self.families.get(need.family, need.origin).interface
        # The axes stay as they were asked for, since those of another interface may differ.
        request = replace(need.request({}, capability), interface=interface)
        miss = interface_miss(self.index, self.catalog, request)
        return str(miss).splitlines()[0].removesuffix(".") if miss else ""

    def _gap(
        self, need: Need, capability: Capability, target: Target | None, reason: str
    ) -> Verdict:
        """What can be built is up to the family as it is today, if its templates are in reach."""
        exact = None if isinstance(target, Fastest) else target  # a GPU takes any that it runs
        described, axes = self.index.families, need.axes
        if need.family in self.families.folders:
            described = {need.family: self.families.get(need.family, need.origin).record}
        try:
            if need.family not in described:
                raise BuildError(
                    f"there is no family {need.family}; one of your own needs --templates"
                )
            request = need.request(described, capability)
            axes, remedy = request.axes, find_remedy(described[need.family], request, exact)
        except BuildError as error:
            remedy = str(error)
        if isinstance(remedy, str):
            status: Status = "skipped" if need.optional else "missing"
            return _verdict(status, need, axes, capability, f"none can be built: {remedy}")
        return _verdict("missing", need, axes, capability, reason, remedy)


def _verdict(
    status: Status,
    need: Need,
    axes: Mapping[str, AxisValue],
    capability: Capability,
    detail: str,
    remedy: Remedy | None = None,
) -> Verdict:
    arch, cuda_12 = str(Target(*capability)), needs_cuda_12(need.driver)
    return Verdict(status, need.origin, need.family, axes, arch, detail, remedy, cuda_12)

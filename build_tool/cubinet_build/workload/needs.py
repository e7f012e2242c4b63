"""A workload is some models and traces. This turns it into the requests that it will make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cubinet import ArgumentError, Error
from cubinet._format.manifest import Family
from cubinet._format.selection import Request, complete_axes
from cubinet._format.spellings import AxisValue
from cubinet._format.targets import Capability, Target, shared_limit

from ..catalog.record import Purpose
from ..errors import BuildError, UsageError, itemized
from ..spec.matrix import Families
from .claims import family_claims
from .deployments import Deployment, gpu_names, labelled
from .models.reading import read_model
from .roles import LayerRole, layer_roles
from .serving import as_served
from .splitting import check_split
from .trace import read_trace


@dataclass(frozen=True)
class Workload:
    deployments: Sequence[Deployment] = ()
    traces: Sequence[Path] = ()

    def __bool__(self) -> bool:
        return bool(self.deployments or self.traces)


@dataclass(frozen=True)
class Need:
    family: str
    axes: Mapping[str, AxisValue]
    origin: str  # the model, the trace or the block, for messages
    targets: tuple[Target, ...] = ()
    recorded_on: Capability | None = None  # a trace's GPU, which counts if there is no target
    driver: int | None = None
    optional: bool = False  # the program only asked, was told no, and carried on
    serves: tuple[LayerRole, ...] = ()

    @property
    def devices(self) -> list[tuple[Capability, Target | None]]:
        """Its GPUs, each with what was asked to be built for it."""
        if self.recorded_on and not self.targets:
            return [(self.recorded_on, None)]
        return [(target.capability, target) for target in self.targets]

    def request(self, families: Mapping[str, Family], capability: Capability) -> Request:
        """As the runtime would make it. Axes that the family does not have are a BuildError."""
        try:
            axes = complete_axes(families, self.family, self.axes)
        except ArgumentError as error:
            raise BuildError(str(error)) from None
        return Request(self.family, axes, capability, shared_limit(capability), self.driver)


@dataclass(frozen=True)
class Demand:
    needs: list[Need] = field(default_factory=list)
    # Of the models, with those that --roles leaves out.
    layer_roles: list[LayerRole] = field(default_factory=list)
    purposes: list[Purpose] = field(default_factory=list)
    # The models and traces that cannot be read or served, each with the reason.
    refusals: dict[str, Error] = field(default_factory=dict)


def read_workload(
    workload: Workload, families: Families, notes: list[str], archs: Sequence[Target] = ()
) -> Demand:
    """Goes on past what it must refuse. `archs` stand in for the GPUs that traces recorded."""
    demand = Demand()
    for name, deployment in labelled(workload.deployments):
        try:
            _add_model(demand, name, deployment, families, notes)
        except (BuildError, UsageError) as error:
            demand.refusals[name] = error
        except OSError as error:
            demand.refusals[name] = BuildError(f"{error.filename}: {error.strerror}")
    for path in dict.fromkeys(workload.traces):
        try:
            _add_trace(demand, path, archs)
        except BuildError as error:
            demand.refusals[str(path)] = error
    return demand


def whole_demand(
    workload: Workload, families: Families, notes: list[str], archs: Sequence[Target]
) -> Demand:
    """For a build. The notes name the family of each layer's roles, or say they are left out."""
    demand = read_workload(workload, families, notes, archs)
    if len(demand.refusals) == 1:
        raise next(iter(demand.refusals.values()))
    if demand.refusals:
        reasons = (str(error).replace("\n", "\n  ") for error in demand.refusals.values())
        heading = f"nothing was built, because {len(demand.refusals)} workloads were refused:"
        raise BuildError(itemized(heading, reasons))
    notes += (f"{pair.name}: {pair.detail}" for pair in demand.layer_roles)
    return demand


def _add_trace(demand: Demand, path: Path, archs: Sequence[Target]) -> None:
    requests = read_trace(path)
    for r in requests:
        optional = r.query and not r.found
        need = Need(r.family, r.axes, str(path), tuple(archs), r.capability, r.driver, optional)
        demand.needs.append(need)
    gpus = gpu_names(archs or [Target(*request.capability) for request in requests])
    demand.purposes.append(Purpose(trace=path.name, archs=gpus))


def _add_model(
    demand: Demand, name: str, deployment: Deployment, families: Families, notes: list[str]
) -> None:
    serving = deployment.serving
    saved = read_model(deployment.model, serving.tp, notes, deployment.folder)
    check_split(name, saved, serving)
    models = as_served(saved, name, serving, notes)
    cases = [(model, family_claims(name, model, families)) for model in models]
    pairs = layer_roles(name, cases, serving)
    for _, claims in cases:
        for claim in claims:
            # A variant is left out only when its claim shows that no counted role wants it.
            wanted = [p for p in pairs if p.counted and p.role in claim.roles]
            serves = tuple(pair for pair in wanted if pair.layer == claim.layer)
            if serves or not claim.roles or (wanted and claim.layer is None):
                need = Need(claim.family, claim.axes, name, deployment.targets, serves=serves)
                demand.needs.append(need)
    demand.layer_roles.extend(pairs)
    demand.purposes.append(deployment.purpose)

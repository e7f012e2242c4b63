"""A workload is some models and traces. This turns it into the requests that it will make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cubinet import ArgumentError
from cubinet._format.manifest import Family
from cubinet._format.selection import Request, complete_axes
from cubinet._format.spellings import AxisValue
from cubinet._format.targets import Capability, shared_limit

from ..errors import BuildError
from ..spec.matrix import Families
from .claims import family_claims
from .models.reading import read_model
from .roles import LayerRole, layer_roles
from .serving import Serving, as_served
from .trace import read_trace


@dataclass(frozen=True)
class Workload:
    models: Sequence[str] = ()
    traces: Sequence[Path] = ()
    serving: Serving = field(default_factory=Serving)

    def __bool__(self) -> bool:
        return bool(self.models or self.traces)


@dataclass(frozen=True)
class Need:
    family: str
    axes: Mapping[str, AxisValue]
    origin: str  # the model or the trace, for messages
    capability: Capability | None = None  # where a trace was recorded
    driver: int | None = None
    optional: bool = False  # the program only asked, was told no, and carried on
    serves: tuple[LayerRole, ...] = ()

    def request(self, families: Mapping[str, Family], capability: Capability) -> Request:
        """As the runtime would make it. Axes that the family does not have are a BuildError."""
        try:
            axes = complete_axes(families, self.family, self.axes)
        except ArgumentError as error:
            raise BuildError(str(error)) from None
        return Request(self.family, axes, capability, shared_limit(capability), self.driver)


@dataclass(frozen=True)
class Demand:
    needs: list[Need]
    layer_roles: list[LayerRole]  # of the models, with those that --roles leaves out


def read_workload(workload: Workload, families: Families, notes: list[str]) -> Demand:
    demand = Demand([], [])
    for name in dict.fromkeys(workload.models):
        of_model = _model_demand(name, workload.serving, families, notes)
        demand.needs.extend(of_model.needs)
        demand.layer_roles.extend(of_model.layer_roles)
    for path in workload.traces:
        demand.needs.extend(
            Need(r.family, r.axes, str(path), r.capability, r.driver, r.query and not r.found)
            for r in read_trace(path)
        )
    return demand


def workload_needs(workload: Workload, families: Families, notes: list[str]) -> list[Need]:
    """For a build. The notes name the family of each layer's roles, or say they are left out."""
    demand = read_workload(workload, families, notes)
    notes += (f"{pair.name}: {pair.detail}" for pair in demand.layer_roles)
    return demand.needs


def _model_demand(name: str, serving: Serving, families: Families, notes: list[str]) -> Demand:
    models = as_served(read_model(name, serving.tp, notes), name, serving, notes)
    cases = [(model, family_claims(model, families)) for model in models]
    pairs = layer_roles(name, cases, serving)
    needs = []
    for _, claims in cases:
        for claim in claims:
            # A variant is left out only when its claim shows that no counted role wants it.
            wanted = [p for p in pairs if p.counted and p.role in claim.roles]
            serves = tuple(pair for pair in wanted if pair.layer == claim.layer)
            if serves or not claim.roles or (wanted and claim.layer is None):
                needs.append(Need(claim.family, claim.axes, name, serves=serves))
    return Demand(needs, pairs)

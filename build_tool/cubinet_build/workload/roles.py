"""A model needs each role of each of its layers. This finds which families have them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cubinet._format.spellings import format_axes

from ..errors import BuildError, abridged, itemized
from .claims import Claim
from .models import BEAM, DRAFT, Layer, Model
from .serving import Serving

# One combination of the options, with the families' claims on it. All have the same layers.
Case = tuple[Model, Sequence[Claim]]


@dataclass(frozen=True)
class LayerRole:
    """A (layer, role) pair of a model."""

    name: str  # for messages
    origin: str  # the model
    layer: Layer
    role: str
    counted: bool  # false if --roles leaves it out
    families: tuple[str, ...]  # empty unless it is counted and has a family in every case
    detail: str  # which they are, or why there is none


def layer_roles(name: str, cases: Sequence[Case], serving: Serving) -> list[LayerRole]:
    """Refuses a layer that no family runs at all, and a counted role that has no family."""
    for model, claims in cases:
        unserved = [layer for layer in model.layers if not any(c.runs(layer) for c in claims)]
        if unserved:
            layers = abridged([_describe(layer, model) for layer in unserved], " or its ")
            raise BuildError(f"{name} cannot be served: no family runs its {layers}")
    pairs = list(_pairs(name, cases, serving))
    if not any(pair.counted for pair in pairs):
        held = ", ".join(dict.fromkeys(pair.role for pair in pairs))
        setting = serving.spelling("roles")
        raise BuildError(f"{setting} leaves nothing of {name} to prove: its roles are {held}")
    if left_over := [pair for pair in pairs if pair.counted and not pair.families]:
        extent = "in the roles that were asked for" if serving.roles else "whole"
        lines = (f"{pair.name}: {pair.detail}" for pair in left_over)
        heading = f"{name} cannot be served {extent}:"
        raise BuildError(itemized(heading, lines, *_narrower_claim(pairs, left_over, serving)))
    return pairs


def _narrower_claim(
    pairs: Sequence[LayerRole], left_over: Sequence[LayerRole], serving: Serving
) -> Iterator[str]:
    """The option that would succeed, if --roles alone can do that."""
    lacking = {pair.role for pair in left_over}
    served = dict.fromkeys(p.role for p in pairs if p.counted and p.role not in lacking)
    if served and not lacking & {DRAFT, BEAM}:
        yield f"If other kernels do that work, give {serving.spelling('roles', ','.join(served))}"


def _pairs(name: str, cases: Sequence[Case], serving: Serving) -> Iterator[LayerRole]:
    model, _ = cases[0]
    for layer in model.layers:
        for role in layer.roles:
            families: tuple[str, ...] = ()
            if not serving.counts(role):
                detail = f"{serving.spelling('roles')} leaves it out"
            elif not (detail := _why_no_family(layer, role, cases)):
                players = (c.family for _, claims in cases for c in claims if c.plays(layer, role))
                families = tuple(dict.fromkeys(players))
                detail = f"by {' and '.join(families)}"
            subject = f"{role} in the {_describe(layer, model)} of {name}"
            yield LayerRole(subject, name, layer, role, serving.counts(role), families, detail)


def _why_no_family(layer: Layer, role: str, cases: Sequence[Case]) -> str:
    """Empty if every case has a family for the role."""
    players = (c for _, claims in cases for c in claims if c.plays(layer, role))
    if obstacle := next((c.obstacle for c in players if c.obstacle), ""):
        return obstacle
    lacking = [case for case in cases if not any(c.plays(layer, role) for c in case[1])]
    if not lacking:
        return ""
    model, claims = lacking[0]
    reason = "no family has this role"
    if len(lacking) < len(cases):
        options = {name: getattr(model, name) for name in ("dtype", "page_size", "cache_dtype")}
        reason += f" with {format_axes({name: v for name, v in options.items() if v})}"
    if vague := dict.fromkeys(c.family for c in claims if c.layer == layer and not c.roles):
        reason += f"; model_needs names no role in {', '.join(vague)}"
    return reason


def _describe(layer: Layer, model: Model) -> str:
    """With its sizes, where those tell it from the model's other layers."""
    if sum(other.kind == layer.kind for other in model.layers) == 1:
        return str(layer)
    return f"{layer} ({layer.heads} heads of {layer.head_dim} in {layer.groups} groups)"

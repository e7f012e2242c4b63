"""What the families' `model_needs` hooks say that they can do for a model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cubinet._format.selection import allowed_values
from cubinet._format.spellings import AxisValue, canonical_value

from ..errors import BuildError, clipped, not_among
from ..spec.hooks import describe_failure, load_hooks
from ..spec.matrix import Families
from .models import ROLES, Layer, Model


@dataclass(frozen=True)
class Claim:
    """A variant, the layer that it runs, and the roles that it plays there."""

    family: str
    axes: Mapping[str, AxisValue]
    layer: Layer | None
    roles: tuple[str, ...]
    obstacle: str = ""  # why the family has no such variant, on any GPU

    def plays(self, layer: Layer, role: str) -> bool:
        return self.layer == layer and role in self.roles

    def runs(self, layer: Layer) -> bool:
        """In one of the layer's roles, or without saying in which."""
        return self.layer == layer and (not self.roles or any(r in self.roles for r in layer.roles))


def family_claims(name: str, model: Model, families: Families) -> list[Claim]:
    claims: list[Claim] = []
    for family, folder in families.folders.items():
        try:
            claims += _claims(family, folder, model)
        except Exception as error:  # a hook is code, and may raise anything
            failure = f"{folder / 'hooks.py'}: {describe_failure(error)}"
            raise BuildError(f"model_needs failed for {name}: {failure}") from None
    return [replace(claim, obstacle=_obstacle(claim, families)) for claim in claims]


def _obstacle(claim: Claim, families: Families) -> str:
    for name, axis in families.get(claim.family, "model_needs").record.axes.items():
        value = claim.axes.get(name)
        if value is not None and all(axis.find(each) is None for each in axis.serving(value)):
            return (
                f"it needs {claim.family} with {name}={clipped(value)}, "
                f"but {name} must be one of {allowed_values(axis)}"
            )
    return ""


def _claims(family: str, folder: Path, model: Model) -> Iterator[Claim]:
    hook = getattr(load_hooks(folder), "model_needs", None)
    for layer, axes, *roles in hook(model) if hook else ():
        for role in roles:
            if role not in ROLES:
                raise ValueError(not_among(role, "a role", ROLES))
        given = {axis: canonical_value(v) for axis, v in axes.items() if v is not None}
        yield Claim(family, given, layer, tuple(roles))

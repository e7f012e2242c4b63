"""A deployment is a model, how it is served, and its GPUs. A matrix has them as `[[model]]`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from cubinet._format.spellings import AxisValue
from cubinet._format.targets import Target

from ..catalog.listing import settings_text
from ..catalog.record import Purpose
from ..errors import BuildError
from ..files import Table, convert, listed
from ..spec.archs import choose_targets
from ..spec.matrix import Families, Matrix, model_tables
from .models.source import portable_name
from .serving import Serving
from .settings import read_serving

MAX_DEPLOYMENTS = 1000

_Gpus = Annotated[int, msgspec.Meta(ge=1)]


class _ModelTable(msgspec.Struct):
    name: list[str] | str
    archs: Any = None
    engine: str | None = None
    tp: list[_Gpus] | _Gpus = 1
    dtype: list[str] | str = []
    page_size: list[int | str] | int | str = []
    cache_dtype: list[str] | str = []
    drafts: bool = False
    beams: bool = False
    roles: list[str] | str = []


@dataclass(frozen=True)
class Deployment:
    model: str  # as it was written
    serving: Serving = field(default_factory=Serving)
    targets: tuple[Target, ...] = ()  # empty for those of the matrix or of --arch
    where: str = "--model"  # names it in errors
    folder: Path = Path()  # where a relative path starts

    @property
    def purpose(self) -> Purpose:
        serving = self.serving
        return Purpose(
            model=portable_name(self.model, self.folder),
            archs=gpu_names(self.targets),
            engine=serving.engine.name,
            tp=serving.tp,
            dtype=_sorted(serving.dtypes),
            page_size=_sorted(serving.page_sizes),
            cache_dtype=_sorted(serving.cache_dtypes),
            drafts=serving.drafts,
            beams=serving.beams,
            roles=tuple(sorted(serving.roles)),
        )


def gpu_names(targets: Sequence[Target]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(Target(*target.capability)) for target in targets))


def labelled(deployments: Sequence[Deployment]) -> Iterator[tuple[str, Deployment]]:
    """The distinct ones, by the model's name, with the settings if it is served in two ways."""
    distinct = {(d.model, d.folder, d.targets, d.purpose): d for d in deployments}.values()
    ways = Counter(deployment.model for deployment in distinct)
    for deployment in distinct:
        name = deployment.model
        if ways[name] > 1:
            purpose = deployment.purpose
            name += f" ({' '.join(filter(None, [*purpose.archs, settings_text(purpose)]))})"
        yield name, deployment


def matrix_deployments(matrix: Matrix, families: Families) -> list[Deployment]:
    deployments: list[Deployment] = []
    for table, where in model_tables(matrix, families):
        for deployment in _block(table, where, matrix.path.parent):
            deployments.append(deployment)
            if len(deployments) > MAX_DEPLOYMENTS:
                raise BuildError(f"{where}: a file may have {MAX_DEPLOYMENTS:,} deployments")
    return deployments


def _block(table: Table, where: str, folder: Path) -> Iterator[Deployment]:
    """One for each name and each tp."""
    settings = msgspec.structs.asdict(convert(table, _ModelTable, where))
    if empty := next((key for key, value in table.items() if value == []), None):
        raise BuildError(f"{where}: {empty}: the list is empty")
    names, archs, sizes = (settings.pop(key) for key in ("name", "archs", "tp"))
    targets = () if archs is None else choose_targets(archs, f"{where}: archs")
    for tp in listed(sizes):
        serving = read_serving(lambda key: f"{where}: {key}", tp=tp, **settings)
        serving = replace(serving, in_block=True)
        yield from (Deployment(name, serving, targets, where, folder) for name in listed(names))


def _sorted(values: Sequence[AxisValue]) -> tuple[AxisValue, ...]:
    return tuple(sorted(values, key=lambda value: (isinstance(value, str), value)))

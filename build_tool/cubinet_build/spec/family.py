"""Finding families, and reading their `family.toml`. docs/families.md defines the format."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import msgspec

from cubinet._format.manifest import PARAMETER_BYTES, Axis, Exclusion, Family
from cubinet._format.spellings import AxisValue, canonical_value
from cubinet._format.targets import Target

from ..errors import BuildError, not_among
from ..files import Table, convert, listed, read_toml
from .archs import exact_targets
from .builtin_files import BUILTIN_TEMPLATES

FORMAT = 1
FAMILY_FILE = "family.toml"
TEMPLATE_FILE = "kernel.cu.j2"

# These mean something else in a matrix file, in `--only` or in a template.
RESERVED_FAMILIES = ("archs", "budgets", "build", "format", "include")
RESERVED_AXES = ("arch", "archs", "arguments", "family", "fields", "parameters", "shared_limit")

# Names and values go into C++, paths and commands as they are, so they are kept plain.
IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")
_PLAIN_VALUE = re.compile(r"[A-Za-z0-9_.+-]{1,100}")


class _FamilyTable(msgspec.Struct):
    kernels: list[Table] | Table
    format: int = FORMAT
    description: str = ""
    interface: Annotated[int, msgspec.Meta(ge=1, lt=1 << 31)] = 1
    least_arch: str | int | float = "sm_75"
    archs: Any = None
    axes: Table = {}
    invalid: list[Table] | Table = []
    flags: list[str] = []
    allow_spills: bool = False
    allow_excess_shared: bool = False


class _AxisTable(msgspec.Struct):
    values: Annotated[list[AxisValue], msgspec.Meta(min_length=1)]
    default: AxisValue | None = None
    wildcard: str | None = None


class _InvalidTable(msgspec.Struct):
    when: Annotated[Table, msgspec.Meta(min_length=1)]
    reason: str


class _KernelsTable(msgspec.Struct):
    name: str | None = None
    names: list[str] = []
    optional: bool = False
    parameters: dict[str, str] | str = {}


@dataclass(frozen=True)
class Signature:
    """A kernel as it is declared: its parameters' types by name, in order."""

    parameters: Mapping[str, str]
    optional: bool


@dataclass(frozen=True)
class AxisSource:
    axis: Axis

    def choose(self, spellings: object, where: str) -> tuple[AxisValue, ...]:
        """The values that a spelling, or a list of them, means."""
        chosen = []
        for spelling in listed(spellings):
            if (value := self.axis.find(spelling)) is None:
                problem = not_among(spelling, "a value of this axis", self.axis.values)
                wildcard = self.axis.wildcard
                hint = f' ("{wildcard}" serves every integer)' if wildcard else ""
                raise BuildError(f"{where}: {problem}{hint}")
            chosen.append(value)
        if not chosen:
            raise BuildError(f"{where}: the list is empty")
        return tuple(dict.fromkeys(chosen))


@dataclass(frozen=True, eq=False)
class FamilySource:
    """A family as the build knows it. `record` is the part that goes into a catalog."""

    folder: Path
    name: str
    interface: int
    least_arch: Target
    archs: tuple[Target, ...]  # empty for all from `least_arch` on
    axes: Mapping[str, AxisSource]
    exclusions: tuple[Exclusion, ...]
    kernels: Mapping[str, Signature]
    flags: tuple[str, ...]
    allow_spills: bool
    allow_excess_shared: bool

    @cached_property
    def record(self) -> Family:
        axes = {name: source.axis for name, source in self.axes.items()}
        archs = tuple(map(str, self.archs))
        return Family(self.interface, axes, str(self.least_arch), archs, self.exclusions)

    def target_for(self, axes: Mapping[str, AxisValue], asked: Target) -> Target | str:
        """What to build when a GPU or a target is asked for, or why nothing can be."""
        candidates = asked.candidates(self.record.archs)
        reasons = [self._why_invalid(axes, target) for target in candidates]
        return candidates[reasons.index(None)] if None in reasons else str(reasons[0])

    def _why_invalid(self, axes: Mapping[str, AxisValue], target: Target) -> str | None:
        if self.archs and target not in self.archs:
            return f"the family builds only for {', '.join(map(str, self.archs))}"
        if target.capability < self.least_arch.capability:
            return f"the family needs {self.least_arch} or newer"
        return self.record.why_excluded(axes, str(target))


def find_families(template_folders: Iterable[Path]) -> dict[str, Path]:
    """Each family's folder. Of two with one name the earlier wins, and the built-in come last."""
    found: dict[str, Path] = {}
    for folder in (*template_folders, BUILTIN_TEMPLATES):
        for family in families_in(folder):
            found.setdefault(family.resolve().name, family)
    return found


def families_in(folder: Path) -> list[Path]:
    if (folder / FAMILY_FILE).is_file():
        return [folder]
    families = sorted(file.parent for file in folder.glob(f"*/{FAMILY_FILE}"))
    if not families:
        raise BuildError(f"{folder} holds no family: no {FAMILY_FILE} is in it or one level down")
    return families


def read_family(folder: Path) -> FamilySource:
    path = folder / FAMILY_FILE
    document = read_toml(path)
    check_format(document, FORMAT, path)
    table = convert(document, _FamilyTable, str(path))
    axes = {
        check_name(name, f"{path}: [axes]", RESERVED_AXES): _axis(axis, f"{path}: [axes.{name}]")
        for name, axis in table.axes.items()
    }
    archs = () if table.archs is None else exact_targets(table.archs, f"{path}: archs")
    (least_arch,) = exact_targets(table.least_arch, f"{path}: least_arch")
    return FamilySource(
        folder=folder,
        name=check_name(folder.resolve().name, f"the folder {folder}", RESERVED_FAMILIES),
        interface=table.interface,
        least_arch=max(least_arch, min(archs, default=least_arch)),
        archs=archs,
        axes=axes,
        exclusions=tuple(
            _exclusion(entry, axes, f"{path}: [[invalid]]") for entry in listed(table.invalid)
        ),
        kernels=_kernels(listed(table.kernels), f"{path}: [[kernels]]"),
        flags=tuple(table.flags),
        allow_spills=table.allow_spills,
        allow_excess_shared=table.allow_excess_shared,
    )


def check_format(document: Table, newest: int, path: Path) -> None:
    version = document.get("format", newest)
    if type(version) is not int or version < 1:
        raise BuildError(f"{path}: format must be a number such as {newest}, not {version!r}")
    if version > newest:
        raise BuildError(
            f"{path} has format {version}, and this cubinet reads up to {newest}; upgrade cubinet"
        )


def check_name(name: str, where: str, reserved: Iterable[str] = ()) -> str:
    if not IDENTIFIER.fullmatch(name):
        raise BuildError(f"{where}: {name!r} is not a name of letters, digits and underscores")
    if name in reserved:
        raise BuildError(f"{where}: the name {name!r} is reserved")
    return name


def _axis(entry: object, where: str) -> AxisSource:
    table = convert(entry, _AxisTable, where)
    for value in table.values:
        if not _PLAIN_VALUE.fullmatch(str(value)):
            raise BuildError(f"{where}: {value!r} may hold only letters, digits and _ . + -")
    bare = AxisSource(Axis(tuple(table.values)))
    if len({canonical_value(value) for value in table.values}) < len(table.values):
        raise BuildError(f"{where}: two of the values mean the same")
    default, wildcard = (
        None if spelling is None else bare.choose(spelling, f"{where} {key}")[0]
        for key, spelling in (("default", table.default), ("wildcard", table.wildcard))
    )
    return AxisSource(Axis(bare.axis.values, default, wildcard))


def _exclusion(entry: Table, axes: Mapping[str, AxisSource], where: str) -> Exclusion:
    table = convert(entry, _InvalidTable, where)
    when: dict[str, tuple[AxisValue, ...]] = {}
    for name, spellings in table.when.items():
        if name == "arch":
            when[name] = tuple(map(str, exact_targets(spellings, f"{where} arch")))
        elif name in axes:
            when[name] = axes[name].choose(spellings, f"{where} {name}")
        else:
            raise BuildError(f"{where}: {not_among(name, 'an axis', [*axes, 'arch'])}")
    return Exclusion(when, table.reason)


def _kernels(entries: Iterable[Table], where: str) -> dict[str, Signature]:
    kernels: dict[str, Signature] = {}
    for entry in entries:
        table = convert(entry, _KernelsTable, where)
        names = table.names if table.name is None else [table.name, *table.names]
        if not names:
            raise BuildError(f"{where}: give `name` or `names`")
        parameters = {
            check_name(name, f"{where} parameters"): _type(kind, f"{where} parameters.{name}")
            for name, kind in _parameter_table(table.parameters, where).items()
        }
        signature = Signature(parameters, table.optional)
        for name in names:
            if name in kernels:
                raise BuildError(f"{where}: {name} is declared twice")
            kernels[check_name(name, where)] = signature
    if not kernels:
        raise BuildError(f"{where}: a family needs at least one kernel")
    return kernels


def _parameter_table(given: dict[str, str] | str, where: str) -> dict[str, str]:
    """A kernel of the shared headers declares its parameters in a file beside them."""
    if isinstance(given, dict):
        return given
    include = BUILTIN_TEMPLATES / "include"
    files = {path.relative_to(include).as_posix(): path for path in include.rglob("*.toml")}
    if given not in files:
        raise BuildError(f"{where} parameters: {not_among(given, 'a file of parameters', files)}")
    return read_toml(files[given])


def _type(spelling: str, where: str) -> str:
    kind = " ".join(spelling.split()).replace(" *", "*")
    if kind not in PARAMETER_BYTES:
        raise BuildError(f"{where}: {not_among(spelling, 'a type', PARAMETER_BYTES)}")
    return kind

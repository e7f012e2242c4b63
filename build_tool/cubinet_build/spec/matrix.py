"""Reading a matrix file. docs/building.md defines the format."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from cubinet._format.spellings import AxisValue
from cubinet._format.targets import Target

from ..errors import BuildError, not_among
from ..files import Table, convert, listed, read_toml
from .archs import check_targets, choose_targets
from .budgets import Budgets, read_budgets
from .builtin_files import BUILTIN_MATRIX, MATRIX_NAME
from .family import (
    FamilySource,
    check_format,
    find_families,
    read_family,
)

FORMAT = 1
MODEL = "model"
_SETTINGS = ("archs", "build", "budgets", "format")


class _BuildTable(msgspec.Struct):
    templates: list[str] | str = []
    include: list[str] | str = []
    flags: list[str] = []


@dataclass(frozen=True)
class Block:
    """The product of some values of each of a family's axes, and of some targets."""

    family: FamilySource
    axes: Mapping[str, tuple[AxisValue, ...]]
    targets: tuple[Target, ...]  # empty for those of the whole matrix
    where: str  # names the block in errors

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values())) * len(self.targets)


@dataclass(frozen=True)
class Matrix:
    path: Path
    archs: object  # as written, or None
    templates: tuple[Path, ...]
    include: tuple[Path, ...]
    flags: tuple[str, ...]
    budgets: Budgets
    tables: Table  # the blocks as written, under their family or MODEL

    @cached_property
    def targets(self) -> tuple[Target, ...]:
        """Worked out only when they are needed, because "native" needs a GPU."""
        return () if self.archs is None else choose_targets(self.archs, f"{self.path}: archs")


class Families:
    """The families within reach, each read when it is first needed."""

    def __init__(self, template_folders: Iterable[Path]) -> None:
        self.folders = find_families(template_folders)
        self._read: dict[str, FamilySource] = {}

    def get(self, name: str, where: str, other_keys: Iterable[str] = ()) -> FamilySource:
        if name not in self.folders:
            problem = not_among(name, "a known family", [*self.folders, *other_keys])
            raise BuildError(f"{where}: {problem}. A family of your own needs --templates DIR")
        if name not in self._read:
            self._read[name] = read_family(self.folders[name])
        return self._read[name]


def default_matrix(template_folders: Iterable[Path] = ()) -> Path:
    candidates = (folder / MATRIX_NAME for folder in (Path(), *template_folders))
    return next((path for path in candidates if path.exists()), BUILTIN_MATRIX)


def local_families(template_folders: Iterable[Path]) -> Families:
    """The families that `cubinet build` would see here, for commands that need their hooks."""
    local = read_matrix(Path(MATRIX_NAME)).templates if Path(MATRIX_NAME).is_file() else ()
    return Families([*template_folders, *local])


def family_folders(template_folders: Iterable[Path]) -> dict[str, Path]:
    return local_families(template_folders).folders


def read_matrix(path: Path) -> Matrix:
    document = read_toml(path)
    check_format(document, FORMAT, path)
    build = convert(document.get("build", {}), _BuildTable, f"{path}: [build]")
    if "archs" in document:
        check_targets(document["archs"], f"{path}: archs")

    def folders(key: str, names: list[str] | str) -> tuple[Path, ...]:
        found = tuple(path.parent / os.path.expanduser(name) for name in listed(names))
        for folder in found:
            if not folder.is_dir():
                raise BuildError(f"{path}: [build] {key}: {folder} is not a folder")
        return found

    return Matrix(
        path=path,
        archs=document.get("archs"),
        templates=folders("templates", build.templates),
        include=folders("include", build.include),
        flags=tuple(build.flags),
        budgets=read_budgets(document.get("budgets", {}), path),
        tables={key: value for key, value in document.items() if key not in _SETTINGS},
    )


def check_budgets(matrix: Matrix, families: Families) -> None:
    """A limit on a misspelt family would hold nothing back."""
    for name in matrix.budgets.families:
        families.get(name, f"{matrix.path}: [budgets.{name}]")


def matrix_blocks(matrix: Matrix, families: Families) -> list[Block]:
    """Those of its families."""
    if not matrix.tables:
        raise BuildError(
            f"{matrix.path} names no family or model; add a block, which starts [[FAMILY]] or "
            f"[[{MODEL}]]"
        )
    blocks: list[Block] = []
    for name in matrix.tables:
        if name != MODEL or MODEL in families.folders:
            family = families.get(name, str(matrix.path), (*_SETTINGS, MODEL))
            blocks += (make_block(family, table, where) for table, where in _tables(matrix, name))
    return blocks


def model_tables(matrix: Matrix, families: Families) -> list[tuple[Table, str]]:
    """Its `[[model]]` blocks, each with its name for errors. A family of that name keeps them."""
    return _tables(matrix, MODEL) if MODEL in matrix.tables.keys() - families.folders else []


def _tables(matrix: Matrix, name: str) -> list[tuple[Table, str]]:
    tables = listed(matrix.tables[name])
    if not tables or not all(isinstance(table, dict) for table in tables):
        raise BuildError(f"{matrix.path}: {name} must be a block, which starts [[{name}]]")
    where = f"{matrix.path}: [[{name}]]"
    return [
        (table, f"{where} number {number}" if len(tables) > 1 else where)
        for number, table in enumerate(tables, 1)
    ]


def make_block(family: FamilySource, table: Mapping[str, object], where: str) -> Block:
    for key in table:
        if key not in family.axes and key != "archs":
            raise BuildError(f"{where}: {not_among(key, 'an axis', [*family.axes, 'archs'])}")
    axes = {}
    for name, source in family.axes.items():
        spellings = table.get(name, source.axis.default)
        if spellings is None:
            raise BuildError(f"{where}: {name} has no default, so it must be given")
        axes[name] = source.choose(spellings, f"{where}: {name}")
    targets = choose_targets(table["archs"], f"{where}: archs") if "archs" in table else ()
    return Block(family, axes, targets, where)

"""How `--add`, `--arch` and `--only` make and narrow the blocks of a matrix."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TypeVar

from cubinet._format.spellings import AxisValue, same_value
from cubinet._format.targets import Target

from ..errors import BuildError, UsageError, not_among
from ..spec.archs import common_targets
from ..spec.matrix import Block, Families, Matrix, make_block
from ..workload.deployments import Deployment

Targeted = TypeVar("Targeted", Block, Deployment)


def added_block(text: str, families: Families) -> Block:
    name, _, axes = map(str.strip, text.partition(":"))
    where = f"--add {text}"
    # An unknown name is the command line's fault, but a broken family.toml is not.
    with nullcontext() if name in families.folders else _blaming_the_command_line():
        family = families.get(name, where)
    with _blaming_the_command_line():
        return make_block(family, _assignments(axes, where), where)


def with_targets(
    blocks: Sequence[Targeted],
    matrix: Matrix,
    chosen: tuple[Target, ...],
    notes: list[str],
    held: tuple[Target, ...] = (),
) -> Iterator[Targeted]:
    """`chosen` replaces the matrix's targets, and narrows those that a block names itself.

    `held` are those of a catalog that is added to. They only replace the matrix's.
    """
    for block in blocks:
        own = common_targets(block.targets, chosen) if chosen else block.targets
        if block.targets and not own:
            notes.append(f"left out {block.where}: its own archs are not among those of --arch")
        elif targets := own or chosen or held or matrix.targets:
            yield replace(block, targets=targets)
        else:
            raise BuildError(
                f'{matrix.path}: archs is missing; write archs = ["sm_90"] above the first '
                "table, or pass --arch"
            )


def filtered(blocks: list[Block], only: Sequence[str]) -> list[Block]:
    """Keeps what matches one value of every axis named. A family without the axis is kept."""
    with _blaming_the_command_line():
        return _filtered(blocks, only)


def _filtered(blocks: list[Block], only: Sequence[str]) -> list[Block]:
    for name, spellings in _assignments(",".join(only), "--only").items():
        known = {axis: None for block in blocks for axis in block.axes}
        if name not in known and name != "family":
            raise BuildError(f"--only: {not_among(name, 'an axis here', [*known, 'family'])}")
        wanted: set[AxisValue] = set()
        present = {value: None for block in blocks for value in _values(block, name)}
        for spelling in spellings:
            matches = {value for value in present if same_value(value, spelling)}
            if not matches:
                raise BuildError(f"--only {name}: {not_among(spelling, 'in the matrix', present)}")
            wanted |= matches
        blocks = [block for block in _narrowed(blocks, name, wanted) if block.size]
    return blocks


def _narrowed(blocks: list[Block], name: str, wanted: set[AxisValue]) -> Iterator[Block]:
    for block in blocks:
        values = tuple(value for value in _values(block, name) if value in wanted)
        if name in block.axes:
            yield replace(block, axes={**block.axes, name: values})
        elif name != "family" or values:
            yield block


def _values(block: Block, name: str) -> tuple[AxisValue, ...]:
    return (block.family.name,) if name == "family" else block.axes.get(name, ())


def _assignments(text: str, where: str) -> dict[str, list[str]]:
    """Reads "a=1,2,b=3" as {"a": ["1", "2"], "b": ["3"]}."""
    values: dict[str, list[str]] = {}
    name = ""
    for item in filter(str.strip, text.split(",")):
        before, equals, value = item.rpartition("=")
        name = before.strip() if equals else name
        if not name:
            raise BuildError(f"{where}: {item!r} is not of the form AXIS=VALUE")
        values.setdefault(name, []).append(value.strip())
    return values


@contextmanager
def _blaming_the_command_line() -> Iterator[None]:
    try:
        yield
    except BuildError as error:
        raise UsageError(str(error)) from None

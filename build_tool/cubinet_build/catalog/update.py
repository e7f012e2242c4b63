"""What becomes of the variants that a folder holds when a build or a merge writes to it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

import msgspec

from cubinet import CatalogError
from cubinet._format.manifest import MANIFEST_NAME, Family, Manifest, Variant
from cubinet._format.manifest_file import read_manifest
from cubinet._format.misses import rebuild_command

from ..errors import BuildError, itemized
from . import budgets
from .listing import counted
from .record import Record, read_record, record_json

Identity = tuple[object, ...]  # as `Variant.identity` gives it


class Policy(Enum):
    """For the held variants that a command does not write itself."""

    KEEP = auto()
    REPLACE = auto()
    REFUSE = auto()  # the command stops if there are any


@dataclass(frozen=True)
class Update:
    manifest: Manifest
    dropped: int


def read_held(folder: Path, policy: Policy) -> Manifest | None:
    """The folder's catalog, if it has one. Only REPLACE passes over one that cannot be read."""
    if not (folder / MANIFEST_NAME).exists():
        return None
    try:
        held = read_manifest(folder)
    except CatalogError as error:
        if policy is Policy.REPLACE:
            return None
        raise BuildError(f"{error}\nTo overwrite it, pass --replace.") from None
    return held if held.variants else None


def left_over(
    held: Manifest, families: Mapping[str, Family], written: Collection[Identity]
) -> list[Variant]:
    """The held variants that are not among those `written`, whose `families` may have new axes."""

    def identity(variant: Variant) -> Identity:
        axes = families[variant.family].axes if variant.family in families else {}
        defaults = {name: axis.default for name, axis in axes.items() if axis.default is not None}
        return replace(variant, axes={**defaults, **variant.axes}).identity

    return [variant for variant in held.variants if identity(variant) not in written]


def same_interface(one: Family, other: Family) -> bool:
    """Whether the variants of both can stand under one entry of a manifest."""
    return one.interface == other.interface and one.axes.keys() == other.axes.keys()


def refusal(folder: Path, variants: Sequence[Variant]) -> str:
    return itemized(
        f"{folder} holds {counted(len(variants), 'variant')} that this would drop:",
        (variant.name for variant in variants),
        "Pass --keep to keep what the folder holds, or --replace to drop it.",
    )


def updated(
    folder: Path, new: Manifest, policy: Policy, unwanted: Collection[Identity] = ()
) -> Update:
    """The manifest that the folder should have once `new` is written. KEEP drops the `unwanted`."""
    update = _combined(folder, new, policy, unwanted)
    budgets.enforce(update.manifest, read_record(update.manifest).budgets)
    return update


def _combined(
    folder: Path, new: Manifest, policy: Policy, unwanted: Collection[Identity]
) -> Update:
    held = read_held(folder, policy)
    if held is None:
        return Update(new, 0)
    rest = left_over(held, new.families, {variant.identity for variant in new.variants})
    if policy is Policy.REFUSE and rest:
        raise BuildError(refusal(folder, rest))
    if policy is not Policy.KEEP:
        return Update(new, len(rest))

    kept = [variant for variant in rest if variant.identity not in unwanted]
    _refuse_two_interfaces(folder, held, new, {variant.family for variant in kept})
    families = {v.family: held.families[v.family] for v in kept} | dict(new.families)
    record = _combined_record(read_record(held), read_record(new), families, new.families)
    return Update(Manifest(record, families, (*kept, *new.variants)), len(rest) - len(kept))


def _combined_record(
    held: Record, new: Record, families: Mapping[str, Family], written: Collection[str]
) -> dict[str, Any]:
    """A family that is only kept also keeps its own budget, unless it is given another."""
    blocks = tuple(
        block
        for block in held.blocks
        if block.family in families and block.axes.keys() == families[block.family].axes.keys()
    )
    own = {f: own for f, own in held.budgets.families.items() if f in families and f not in written}
    all_budgets = msgspec.structs.replace(new.budgets, families=own | new.budgets.families)
    return record_json(
        msgspec.structs.replace(new, budgets=all_budgets), Record(blocks, built_for=held.built_for)
    )


def _refuse_two_interfaces(
    folder: Path, held: Manifest, new: Manifest, kept_families: Iterable[str]
) -> None:
    for name in sorted(kept_families):
        old = held.families[name]
        if not same_interface(old, family := new.families.get(name, old)):
            difference = (
                f"interface {old.interface}, and the new ones have {family.interface}"
                if old.interface != family.interface
                else "other axes than the new ones"
            )
            raise BuildError(
                f"the variants of {name} in {folder} have {difference}, so they cannot be kept. "
                f"Run `{rebuild_command(folder)}` first, or pass --replace"
            )

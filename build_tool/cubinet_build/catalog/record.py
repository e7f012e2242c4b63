"""The matrix as a catalog records it: canonical, and with no folder of this machine."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import msgspec

from cubinet import CatalogError
from cubinet._format.manifest import Manifest, Variant
from cubinet._format.spellings import AxisValue

from ..spec.budgets import Budgets


class BlockRecord(msgspec.Struct, frozen=True, dict=True):
    family: str
    archs: tuple[str, ...]
    axes: dict[str, tuple[AxisValue, ...]]

    @property
    def is_one_variant(self) -> bool:
        return all(len(values) == 1 for values in (self.archs, *self.axes.values()))

    def includes(self, other: "BlockRecord") -> bool:
        return (
            self.family == other.family
            and self.axes.keys() == other.axes.keys()
            and set(other.archs) <= set(self.archs)
            and all(values <= self._sets[name] for name, values in other._sets.items())
        )

    @cached_property
    def _sets(self) -> dict[str, frozenset[AxisValue]]:
        return {name: frozenset(values) for name, values in self.axes.items()}


class Purpose(msgspec.Struct, frozen=True, omit_defaults=True):
    """A model as it is served, or a trace, that the catalog was built for."""

    model: str = ""
    trace: str = ""
    archs: tuple[str, ...] = ()  # GPUs, not targets
    engine: str | None = None
    tp: int = 1
    dtype: tuple[AxisValue, ...] = ()
    page_size: tuple[AxisValue, ...] = ()
    cache_dtype: tuple[AxisValue, ...] = ()
    drafts: bool = False
    beams: bool = False
    roles: tuple[str, ...] = ()


class Record(msgspec.Struct, frozen=True):
    blocks: tuple[BlockRecord, ...] = ()
    flags: tuple[str, ...] = ()
    budgets: Budgets = Budgets()
    built_for: tuple[Purpose, ...] = ()

    def includes(self, variant: Variant) -> bool:
        alone = BlockRecord(
            variant.family, (variant.arch,), {name: (v,) for name, v in variant.axes.items()}
        )
        return any(block.includes(alone) for block in self.blocks)


def read_record(manifest: Manifest) -> Record:
    try:
        return msgspec.convert(manifest.matrix, Record)
    except msgspec.ValidationError as error:
        raise CatalogError(f"the catalog's record of its matrix is damaged: {error}") from None


def record_json(record: Record, *others: Record) -> dict[str, Any]:
    """The record with the others' blocks and purposes. Order and repeats make no difference."""
    records = (*others, record)
    blocks = {msgspec.json.encode(b, order="sorted"): b for r in records for b in r.blocks}
    # Building a part of a catalog again must not change its manifest.
    large = [block for block in blocks.values() if not block.is_one_variant]
    distinct = tuple(
        block
        for block in (blocks[text] for text in sorted(blocks))
        if not any(other.includes(block) and not block.includes(other) for other in large)
    )
    purposes = _distinct(purpose for r in records for purpose in r.built_for)
    whole = msgspec.structs.replace(record, blocks=distinct, built_for=purposes)
    document: dict[str, Any] = msgspec.to_builtins(whole)
    if not purposes:
        del document["built_for"]
    return document


def _distinct(purposes: Iterable[Purpose]) -> tuple[Purpose, ...]:
    """Those that differ only in their GPUs become one."""
    archs: dict[Purpose, set[str]] = {}
    for purpose in purposes:
        archs.setdefault(msgspec.structs.replace(purpose, archs=()), set()).update(purpose.archs)
    return tuple(
        msgspec.structs.replace(purpose, archs=tuple(sorted(archs[purpose])))
        for purpose in sorted(archs, key=msgspec.json.encode)
    )

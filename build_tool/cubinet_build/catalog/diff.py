"""What differs between two catalogs, and which of the differences are regressions."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from cubinet._format.manifest import KernelInfo, Variant
from cubinet._format.manifest_file import CatalogPath, read_manifest
from cubinet._format.spellings import format_value

from .budgets import cubin_bytes
from .diff_changes import Change, changed_keys, same_kernels
from .diff_families import FamilyChange, family_changes
from .verification import damaged_cubins

_MEASURES = ("size", "registers", "shared", "spills", "stack", "driver")  # more is worse
REGRESSIONS = ("removed", "interface", "damaged", *_MEASURES)


@dataclass(frozen=True)
class Changed:
    variant: Variant  # the new one
    changes: tuple[Change, ...]


@dataclass(frozen=True)
class Difference:
    families: tuple[FamilyChange, ...]
    added: tuple[Variant, ...]
    removed: tuple[Variant, ...]
    changed: tuple[Changed, ...]
    unchanged: int
    old_bytes: int
    new_bytes: int
    old_damage: list[tuple[Variant, str]]  # each with what is wrong with its cubin
    new_damage: list[tuple[Variant, str]]


def compare(old_catalog: CatalogPath, new_catalog: CatalogPath) -> Difference:
    old, new = read_manifest(old_catalog), read_manifest(new_catalog)
    before, after = ({v.identity: v for v in m.variants} for m in (old, new))
    both = [(before[key], after[key]) for key in after if key in before]
    differing = [(a, b) for a, b in both if a != b]
    changed = tuple(Changed(b, _changes(a, b)) for a, b in differing)
    return Difference(
        families=family_changes(old, new, differing),
        added=tuple(after[key] for key in after if key not in before),
        removed=tuple(before[key] for key in before if key not in after),
        changed=changed,
        unchanged=len(both) - len(changed),
        old_bytes=cubin_bytes(old.variants),
        new_bytes=cubin_bytes(new.variants),
        old_damage=damaged_cubins(old_catalog, old),
        new_damage=damaged_cubins(new_catalog, new),
    )


def regressions(difference: Difference, kinds: Collection[str], size_percent: float) -> list[str]:
    found = [f"{variant.name}: removed" for variant in difference.removed if "removed" in kinds]
    if "damaged" in kinds:
        found += [f"{variant.name}: damaged" for variant, _ in difference.new_damage]
    if "interface" in kinds:
        found += [f"{f.family}: {f.change}" for f in difference.families if f.breaks_callers]
    for changed in difference.changed:
        for change in changed.changes:
            if change.measure in kinds:
                allowance = size_percent if change.measure == "size" else 0
                if (int(change.new) - int(change.old)) * 100 > int(change.old) * allowance:
                    found.append(f"{changed.variant.name}: {change}")
    return found


def _changes(old: Variant, new: Variant) -> tuple[Change, ...]:
    changes = tuple(change for change in _pairs(old, new) if change.old != change.new)
    return changes or (Change("digest", None, old.digest[:12], new.digest[:12]),)


def _pairs(old: Variant, new: Variant) -> Iterator[Change]:
    yield Change("size", None, old.size, new.size)
    yield Change("compiler", None, old.compiler, new.compiler)
    yield Change("driver", None, old.least_driver, new.least_driver)
    before, after = ({k.name: _measures(k) for k in variant.kernels} for variant in (old, new))
    yield Change("kernels", None, ", ".join(before), ", ".join(after))
    for name, measures in after.items():
        for measure, value in measures.items():
            # A kernel that is new is held to the most that any of the old ones used.
            peers = [before[name]] if name in before else before.values()
            yield Change(measure, name, max(peer[measure] for peer in peers), value)
    for one, other in same_kernels(old, new):
        yield from changed_keys(other.name, _launch(one), _launch(other))


def _measures(kernel: KernelInfo) -> dict[str, int]:
    return {
        "registers": kernel.registers,
        "shared": kernel.total_shared_bytes,
        "spills": kernel.spill_bytes,
        "stack": kernel.stack_bytes,
        "threads": kernel.threads,
    }


def _launch(kernel: KernelInfo) -> dict[str, int | str]:
    return {
        "cluster": "x".join(map(str, kernel.cluster)),
        "scratch": kernel.scratch_bytes,
        "dependent_launch": format_value(kernel.dependent_launch),
        **{f"fact {name}": value for name, value in kernel.facts.items()},
    }

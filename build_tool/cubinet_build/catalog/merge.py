"""Joining catalogs that were built apart. Their order makes no difference to the result."""

import shlex
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from cubinet._format.manifest import Family, Manifest, Variant
from cubinet._format.manifest_file import CatalogPath, read_cubin, read_manifest

from ..errors import BuildError, itemized
from . import folder as catalog_folder
from .budgets import joined, limits_text
from .record import read_record, record_json
from .update import Policy, Update, read_held, updated


def merge_catalogs(folders: Sequence[CatalogPath], output: Path, policy: Policy) -> Update:
    manifests = {folder: read_manifest(folder) for folder in folders}
    held = read_held(output, policy) if policy is Policy.KEEP else None
    # The parts replace held variants, but a family has one set of flags and one budget.
    parts = {output: held, **manifests} if held else manifests
    _refuse_conflicts(parts, manifests)
    sources = {v.identity: (folder, v) for folder, m in manifests.items() for v in m.variants}
    first, *others = map(read_record, manifests.values())
    budgets = joined([(read_record(part).budgets, part.families) for part in parts.values()])
    merged = Manifest(
        record_json(msgspec.structs.replace(first, budgets=budgets), *others),
        {name: family for m in manifests.values() for name, family in m.families.items()},
        tuple(variant for _, variant in sources.values()),
    )
    updated(output, merged, policy)  # refuses before any cubin is copied
    with catalog_folder.writing(output):
        for folder, variant in sources.values():
            cubin = read_cubin(folder, variant, merged.families[variant.family].interface)
            catalog_folder.write_cubin(output, variant, cubin)
        return catalog_folder.write_manifest(output, merged, policy)


def _refuse_conflicts(parts: Mapping[CatalogPath, Manifest], given: Container[CatalogPath]) -> None:
    first_seen: dict[object, tuple[CatalogPath, Any]] = {}
    conflicts = []
    for folder, manifest in parts.items():
        record = read_record(manifest)
        claims: dict[object, Any] = {"the matrix's flags": shlex.join(record.flags) or "none"}
        for name, family in manifest.families.items():
            limits = dict(sorted(record.budgets.of(name).items()))
            claims[f"the budgets of {name}"] = limits_text(limits)
            if folder in given:
                claims[f"the family.toml of {name}"] = family
        if folder in given:
            claims |= {variant.identity: variant for variant in manifest.variants}
        for subject, claim in claims.items():
            other_folder, other = first_seen.setdefault(subject, (folder, claim))
            if other != claim:
                what = _difference(subject, other, claim)
                conflicts.append(f"{other_folder} and {folder} differ in {what}")
    if conflicts:
        raise BuildError(itemized("nothing was merged, because of conflicts:", conflicts))


def _difference(subject: object, one: Any, other: Any) -> str:
    """The subject, with both values where they are short."""
    if isinstance(one, Variant):
        subject, one, other = one.name, one.compiler, other.compiler
    elif isinstance(one, Family):
        one, other = f"interface {one.interface}", f"interface {other.interface}"
    return str(subject) if one == other else f"{subject} ({one} against {other})"

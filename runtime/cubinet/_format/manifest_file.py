"""Reading and writing a catalog's files. docs/catalog-format.md defines the format."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, asdict, fields
from functools import cached_property
from typing import IO, Any, Literal, Protocol, TypeVar

from .._errors import ArgumentError, CatalogError
from .cubin_label import contradiction
from .manifest import (
    FORMAT,
    MANIFEST_NAME,
    PARAMETER_BYTES,
    Axis,
    Exclusion,
    Family,
    KernelInfo,
    Manifest,
    Parameter,
    Variant,
)
from .spellings import AxisValue
from .targets import read_target

MAX_MANIFEST_BYTES = 64 << 20
MAX_PARAMETER_BYTES = 32_764  # the driver's limit on a kernel's parameters
_DIGEST = re.compile(r"[0-9a-f]{64}")
_KERNEL_DEFAULTS = {f.name: f.default for f in fields(KernelInfo) if f.default is not MISSING}
_KERNEL_COUNTS = [f.name for f in fields(KernelInfo) if f.type is int]
# The keys that differ from cubin to cubin. A kernel's other keys are its launch.
_OWN_KEYS = ("name", "registers", "spill_bytes", "stack_bytes")

Json = dict[str, Any]
T = TypeVar("T")


class CatalogPath(Protocol):
    """What reading a catalog takes of a `Path`, so that the build tool can read one in a wheel."""

    def __truediv__(self, name: str, /) -> "CatalogPath": ...

    def open(self, mode: Literal["rb"], /) -> IO[bytes]: ...


class ManifestIndex:
    """An opened manifest. A variant is checked and built only when it is asked for, so that a
    catalog of thousands opens at the speed of the JSON parser."""

    def __init__(self, folder: CatalogPath, digest: str | None = None) -> None:
        self._path = folder / MANIFEST_NAME
        content = _manifest_content(folder)
        self.digest = hashlib.sha256(content).hexdigest()
        self.check_pin(digest)
        with self._reading():
            document = _document(self._path, content)
            self.matrix: Json = _get(document, "matrix", dict)
            families = _get(document, "families", dict)
            self.families = {name: _family(entry) for name, entry in families.items()}
            self._signatures = [_signature(rows) for rows in _get(document, "signatures", list)]
            self._fact_sets = [_facts(entry) for entry in _get(document, "fact_sets", list)]
            self._launches: list[Json] = _get(document, "launches", list)
            self._entries: list[Json] = _get(document, "variants", list)

    def check_pin(self, digest: object) -> None:
        """Refuses a manifest of another digest. None pins nothing."""
        if digest is None:
            return
        pinned = str(digest).strip().lower().removeprefix("sha256:")
        if not _DIGEST.fullmatch(pinned):
            raise ArgumentError(
                f"digest must be a SHA-256 in 64 hexadecimal digits, not {digest!r}"
            )
        if self.digest != pinned:
            raise CatalogError(
                f"{self._path} is not the pinned one: its digest is {self.digest}, not {pinned}"
            )

    def manifest(self) -> Manifest:
        return Manifest(self.matrix, self.families, self.variants())

    def variants(self) -> tuple[Variant, ...]:
        with self._reading():
            return tuple(map(self._variant, self._entries))

    def find(self, family: str, axes: Mapping[str, AxisValue]) -> list[Variant]:
        """The variants, one a target, that have exactly these axes."""
        with self._reading():
            entries = self._by_axes.get(family, {}).get(frozenset(axes.items()), ())
            return [self._variant(entry) for entry in entries]

    def combinations(self, family: str) -> list[dict[str, AxisValue]]:
        """The axes for which the family has a variant."""
        with self._reading():
            return [entries[0]["axes"] for entries in self._by_axes.get(family, {}).values()]

    @cached_property
    def _by_axes(self) -> dict[str, dict[frozenset[tuple[str, AxisValue]], list[Json]]]:
        index: dict[str, dict[frozenset[tuple[str, AxisValue]], list[Json]]] = {}
        for entry in self._entries:
            of_family = index.setdefault(_get(entry, "family", str), {})
            of_family.setdefault(frozenset(_get(entry, "axes", dict).items()), []).append(entry)
        return index

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except ArgumentError:
            raise
        except (ValueError, TypeError, RecursionError) as error:
            raise CatalogError(f"{self._path} is damaged: {error}") from None

    def _variant(self, entry: Json) -> Variant:
        variant = Variant(
            family=_get(entry, "family", str),
            axes={name: _axis_value(value) for name, value in _get(entry, "axes", dict).items()},
            arch=_arch(_get(entry, "arch", str)),
            compiler=_get(entry, "compiler", str),
            least_driver=_count(entry, "least_driver"),
            digest=_get(entry, "digest", str),
            size=_count(entry, "size"),
            kernels=tuple(map(self._kernel, _get(entry, "kernels", list))),
        )
        if not _DIGEST.fullmatch(variant.digest):  # which also keeps its path inside the catalog
            raise ValueError(f"the digest of {variant.name} is not a SHA-256")
        if variant.family not in self.families:
            raise ValueError(f"the family of {variant.name} is not described")
        if variant.axes.keys() != self.families[variant.family].axes.keys():
            raise ValueError(f"{variant.name} does not have the axes of its family")
        if not variant.kernels:
            raise ValueError(f"{variant.name} has no kernel")
        return variant

    def _kernel(self, entry: Json) -> KernelInfo:
        launch = _look_up(entry, "launch", self._launches)
        if not isinstance(launch, dict):
            raise ValueError(f"launch {entry['launch']} must be dict, not {type(launch).__name__}")
        entry = _KERNEL_DEFAULTS | launch | entry
        x, y, z = entry["cluster"]
        if any(type(extent) is not int or extent < 1 for extent in (x, y, z)):
            raise ValueError("'cluster' must be three positive integers")
        return KernelInfo(
            name=_name(entry),
            parameters=_look_up(entry, "signature", self._signatures),
            cluster=(x, y, z),
            dependent_launch=_get(entry, "dependent_launch", bool),
            facts=_look_up(entry, "fact_set", self._fact_sets),
            **{name: _count(entry, name) for name in _KERNEL_COUNTS},
        )


def read_manifest(folder: CatalogPath, digest: str | None = None) -> Manifest:
    """The whole manifest of the catalog in `folder`, checked."""
    return ManifestIndex(folder, digest).manifest()


def read_cubin(folder: CatalogPath, variant: Variant, interface: int | None = None) -> bytes:
    """The variant's cubin, once its digest and its label have matched the manifest.

    `interface` is that of the variant's family in the manifest.
    """
    path = folder / variant.path
    try:
        with path.open("rb") as file:
            cubin = file.read(variant.size + 1)
    except OSError as error:
        raise CatalogError(f"{path} ({variant.name}) cannot be read: {error.strerror}") from None
    if hashlib.sha256(cubin).hexdigest() == variant.digest:
        if problem := contradiction(cubin, variant, interface):
            raise CatalogError(
                f"{path} ({variant.name}) {problem}: {MANIFEST_NAME} was edited; "
                "copy or build the catalog again"
            )
        return cubin
    if cubin.startswith(b"version https://git-lfs"):
        raise CatalogError(f"{path} ({variant.name}) is a Git LFS pointer; run `git lfs pull`")
    raise CatalogError(
        f"{path} ({variant.name}) does not match its digest; copy or build the catalog again"
    )


def manifest_bytes(manifest: Manifest) -> bytes:
    """The text of `catalog.json`: one variant a line, whatever order they come in."""
    # Kernels repeat these, so each is written once and named by its place in a table.
    signatures: dict[tuple[Parameter, ...], int] = {}
    fact_sets: dict[tuple[tuple[str, int], ...], int] = {}
    launches: dict[tuple[tuple[str, object], ...], int] = {}

    def kernel_entry(kernel: KernelInfo) -> Json:
        entry = {k: v for k, v in vars(kernel).items() if _KERNEL_DEFAULTS.get(k) != v}
        facts = tuple(sorted(entry.pop("facts").items()))
        entry["signature"] = signatures.setdefault(entry.pop("parameters"), len(signatures))
        entry["fact_set"] = fact_sets.setdefault(facts, len(fact_sets))
        own = {key: entry.pop(key) for key in _OWN_KEYS if key in entry}
        return own | {"launch": launches.setdefault(tuple(entry.items()), len(launches))}

    def lines(entries: Iterable[object]) -> str:
        return "[" + ",".join(f"\n  {json.dumps(entry)}" for entry in entries) + "\n ]"

    variants = [
        vars(variant)
        | {"axes": dict(variant.axes), "kernels": [*map(kernel_entry, variant.kernels)]}
        for variant in sorted(manifest.variants, key=lambda variant: variant.name)
    ]
    families = {name: _family_entry(manifest.families[name]) for name in sorted(manifest.families)}
    sections = {
        "format": str(FORMAT),
        "matrix": json.dumps(manifest.matrix, sort_keys=True),
        "families": json.dumps(families),
        "signatures": lines([vars(parameter) for parameter in s] for s in signatures),
        "fact_sets": lines(map(dict, fact_sets)),
        "launches": lines(map(dict, launches)),
        "variants": lines(variants),
    }
    body = ",\n".join(f' "{key}": {text}' for key, text in sections.items())
    return f"{{\n{body}\n}}\n".encode()


def _family_entry(family: Family) -> Json:
    axes = {name: asdict(axis) for name, axis in family.axes.items()}
    return vars(family) | {"axes": axes, "invalid": [*map(vars, family.invalid)]}


def _manifest_content(folder: CatalogPath) -> bytes:
    path = folder / MANIFEST_NAME
    try:
        with path.open("rb") as file:
            content = file.read(MAX_MANIFEST_BYTES + 1)
    except OSError as error:
        raise CatalogError(
            f"{folder} is not a catalog: {MANIFEST_NAME} cannot be read ({error.strerror})"
        ) from None
    if len(content) > MAX_MANIFEST_BYTES:
        raise CatalogError(f"{path} is larger than the limit of {MAX_MANIFEST_BYTES >> 20} MiB")
    return content


def _document(path: CatalogPath, content: bytes) -> Json:
    document: Json = json.loads(content)
    version = _count(document, "format")
    if version > FORMAT:
        raise CatalogError(
            f"{path} has format {version}, and this cubinet reads up to {FORMAT}; upgrade cubinet"
        )
    if version < FORMAT:
        raise CatalogError(
            f"{path} has format {version}, which this cubinet no longer reads; "
            "build the catalog again from its matrix, model or trace"
        )
    return document


def _family(entry: Json) -> Family:
    axes = {name: _axis(axis) for name, axis in _get(entry, "axes", dict).items()}
    least_arch = _arch(_get(entry, "least_arch", str))
    archs = tuple(map(_arch, _get({"archs": []} | entry, "archs", list)))
    invalid = tuple(map(_exclusion, _get({"invalid": []} | entry, "invalid", list)))
    return Family(_count(entry, "interface"), axes, least_arch, archs, invalid)


def _exclusion(entry: Json) -> Exclusion:
    when = _get(entry, "when", dict)
    values = {name: tuple(map(_axis_value, _get(when, name, list))) for name in when}
    return Exclusion(values, _get(entry, "reason", str))


def _axis(entry: Json) -> Axis:
    values = tuple(map(_axis_value, _get(entry, "values", list)))
    for key in ("default", "wildcard"):
        if entry.get(key) not in (None, *values):
            raise ValueError(f"an axis's {key} is not among its values")
    return Axis(values, entry.get("default"), entry.get("wildcard"))


def _axis_value(value: object) -> AxisValue:
    if not isinstance(value, int | str):
        raise ValueError("an axis value must be an integer, a string or a boolean")
    return value


def _signature(rows: list[Json]) -> tuple[Parameter, ...]:
    parameters = []
    end = 0
    for row in rows:
        name, kind = _name(row), _get(row, "type", str)
        offset, size = _count(row, "offset"), _count(row, "size")
        if PARAMETER_BYTES.get(kind) != size:
            raise ValueError(f"parameter {name} cannot have type {kind!r} and size {size}")
        if not end <= offset <= MAX_PARAMETER_BYTES - size:
            raise ValueError(f"parameter {name} cannot lie at offset {offset}")
        parameters.append(Parameter(name, kind, offset, size))
        end = offset + size
    return tuple(parameters)


def _facts(entry: Json) -> dict[str, int]:
    return {name: _count(entry, name) for name in entry}


def _look_up(entry: Json, key: str, table: list[T]) -> T:
    place = _count(entry, key)
    if place >= len(table):
        raise ValueError(f"there is no {key} {place}")
    return table[place]


def _name(entry: Json) -> str:
    name = _get(entry, "name", str)
    if not name.isidentifier():
        raise ValueError(f"{name!r} is not the name of a kernel or a parameter")
    return name


def _arch(spelling: object) -> str:
    target = read_target(str(spelling))
    if target is None:
        raise ValueError(f"{spelling!r} is not an architecture")
    return str(target)


def _count(entry: Json, key: str) -> int:
    value = _get(entry, key, int)
    if not 0 <= value < 1 << 32:
        raise ValueError(f"{key!r} is out of range")
    return value


def _get(entry: object, key: str, kind: type[T]) -> T:
    if not isinstance(entry, dict) or key not in entry:
        raise ValueError(f"{key!r} is missing")
    value = entry[key]
    if type(value) is not kind:
        raise ValueError(f"{key!r} must be {kind.__name__}, not {type(value).__name__}")
    return value

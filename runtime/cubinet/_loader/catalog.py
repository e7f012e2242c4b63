"""An opened catalog: it selects variants, and loads each when it is first needed."""

import contextlib
import itertools
import os
import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from .._cuda.device import current_device, device_info
from .._cuda.driver import call, cuda, relaxed_capture
from .._errors import ArgumentError, CatalogError
from .._format.installed import installed_catalogs
from .._format.manifest import Variant
from .._format.manifest_file import CatalogPath, ManifestIndex, read_cubin
from .._format.misses import miss, miss_of_all
from .._format.selection import Request, complete_axes, interface_differs, select
from .._format.targets import Capability, parse_target, shared_limit
from .kernel import Kernel
from .recording import RECORDINGS, note, trace_line

# The interface that each operation launches, by family. A catalog with another one is a miss.
INTERFACES: dict[str, int] = {}

# Libraries by digest. None is ever unloaded: a captured graph may launch its kernels at any time.
_libraries: dict[str, Any] = {}

# A compiled graph can hold a string, but not a Catalog.
_by_key: "weakref.WeakValueDictionary[str, Catalog]" = weakref.WeakValueDictionary()
_serial_numbers = itertools.count()

Need = tuple[str, Mapping[str, object]]  # a family and its axes


@dataclass(frozen=True)
class LoadedVariant:
    kernels: Mapping[str, Kernel]
    trace_lines: set[str]  # of the requests that selected it, for its kernels' later launches


class Catalog:
    """A folder of cubins and their manifest. Make one with `Catalog.open`; threads may share it."""

    def __init__(self, folder: CatalogPath, index: ManifestIndex) -> None:
        self._folder = folder
        self._index = index
        self._by_request: dict[tuple[Any, ...], tuple[LoadedVariant, str]] = {}
        self._by_name: dict[tuple[str, int], LoadedVariant] = {}
        self._key = f"{folder}#{next(_serial_numbers)}"
        _by_key[self._key] = self

    def __repr__(self) -> str:
        return f"<cubinet.Catalog {self._folder}>"

    @classmethod
    def open(
        cls, path: str | os.PathLike[str] | None = None, *, digest: str | None = None
    ) -> "Catalog":
        """Reads the manifest in the folder `path`. Needs no GPU.

        Without `path` it gives the very catalog that calls use when they are given none.
        `digest` is the SHA-256 that the manifest must have, and so pins every cubin as well.
        """
        if path is None:
            catalog = default_catalog()
            catalog._index.check_pin(digest)
            return catalog
        folder = Path(os.path.expanduser(path)).absolute()
        if folder.suffix == ".whl" and folder.is_file():
            raise CatalogError(f"{folder} is a wheel: install it, and call Catalog.open()")
        return cls(folder, ManifestIndex(folder, digest))

    def supports(
        self, family: str, axes: Mapping[str, object] | None = None, arch: str | None = None
    ) -> bool:
        """Whether a variant serves `axes` on a device of `arch`, which needs no GPU.

        Without `arch` it answers for the current device and its driver.
        """
        if arch is None:
            request = self._request(family, axes or {}, current_device())
        else:
            capability = parse_target(arch).capability
            request = self._request_on(family, axes or {}, capability, shared_limit(capability))
        found = select(self._index, request) is not None
        note(trace_line(request, found=found, query=True))
        return found

    def kernel(
        self,
        family: str,
        axes: Mapping[str, object] | None = None,
        name: str | None = None,
        *,
        device: int | None = None,
    ) -> Kernel:
        """The kernel of the best variant for `device`, by default the current one.

        `name` chooses where the variant has several. A miss raises KernelNotFound.
        """
        device = current_device() if device is None else device
        variant, line = self._variant(family, axes or {}, device)
        if RECORDINGS:
            note(line)
        return variant.kernels[kernel_name(family, variant.kernels, name)]

    def preload(self, *, device: int | None = None) -> None:
        """Checks and loads all that would be selected for `device`, by default the current one."""
        device = current_device() if device is None else device
        for family in self._index.families:
            for axes in self._index.combinations(family):
                if variant := select(self._index, self._request(family, axes, device)):
                    for kernel in self._load(variant, device).kernels.values():
                        kernel._preload(device)

    def _require(self, needs: Sequence[Need], later: Sequence[Need] = ()) -> None:
        """Loads all of `needs`. A miss names all that are missing, and those of `later` too."""
        device = current_device()
        requests = [self._request(family, axes, device) for family, axes in (*needs, *later)]
        missing = [request for request in requests if select(self._index, request) is None]
        if any(request in missing for request in requests[: len(needs)]):
            note(*(trace_line(request, found=False) for request in missing))
            raise miss_of_all(self._index, self._folder, missing)
        for family, axes in needs:
            self._variant(family, axes, device)

    def _variant(
        self, family: str, axes: Mapping[str, object], device: int
    ) -> tuple[LoadedVariant, str]:
        """The variant that serves a request, and the request's line in a trace."""
        try:
            key = (family, device, *axes.items())
            return self._by_request[key]
        except KeyError:
            pass
        except (AttributeError, TypeError):
            raise ArgumentError(f"axes must map names to single values, not {axes!r}") from None
        request = self._request(family, axes, device)
        loaded, line = self._load(self._select(request), device), trace_line(request, found=True)
        loaded.trace_lines.add(line)
        return self._by_request.setdefault(key, (loaded, line))

    def _select(self, request: Request) -> Variant:
        variant = select(self._index, request)
        if variant is None:
            note(trace_line(request, found=False))
            raise miss(self._index, self._folder, request)
        return variant

    def _request(self, family: str, axes: Mapping[str, object], device: int) -> Request:
        gpu = device_info(device)
        return self._request_on(family, axes, gpu.capability, gpu.shared_limit, gpu.driver)

    def _request_on(
        self,
        family: str,
        axes: Mapping[str, object],
        capability: Capability,
        shared_bytes: int,
        driver: int | None = None,
    ) -> Request:
        request = Request(family, {}, capability, shared_bytes, driver, INTERFACES.get(family))
        # A family of another interface may have other axes too, and is a miss whatever they are.
        families = {} if interface_differs(self._index, request) else self._index.families
        return replace(request, axes=complete_axes(families, family, axes))

    def _load(self, variant: Variant, device: int) -> LoadedVariant:
        # Threads that race here load a cubin twice, which is harmless; a lock could be left held
        # by a fork.
        key = variant.name, device
        if key not in self._by_name:
            interface = self._index.families[variant.family].interface
            cubin = read_cubin(self._folder, variant, interface)
            with relaxed_capture():
                if variant.digest not in _libraries:
                    library = call(cuda.cuLibraryLoadData, cubin, [], [], 0, [], [], 0)
                    _libraries.setdefault(variant.digest, library)
                library = _libraries[variant.digest]
                lines: set[str] = set()
                kernels = {
                    k.name: Kernel(library, variant, k, device, lines) for k in variant.kernels
                }
            self._by_name.setdefault(key, LoadedVariant(kernels, lines))
        return self._by_name[key]


def kernel_name(family: str, kernels: Collection[str], name: str | None) -> str:
    if name is None and len(kernels) == 1:
        (name,) = kernels
    if name is None or name not in kernels:
        raise ArgumentError(
            f"name must be one of {family}'s kernels ({', '.join(kernels)}), not {name!r}"
        )
    return name


def check_catalog(catalog: object) -> None:
    if not isinstance(catalog, Catalog):
        raise ArgumentError(f"catalog must be a cubinet.Catalog, not {type(catalog).__name__}")


def key_of(catalog: Catalog | None) -> str | None:
    """For a compiled graph, which cannot hold a catalog."""
    return None if catalog is None else catalog._key


def catalog_by_key(key: str) -> Catalog:
    try:
        return _by_key[key]
    except KeyError:
        raise CatalogError(
            f"this graph was traced with the catalog in {key.rpartition('#')[0]}, which is no "
            "longer open: keep the Catalog, or trace without catalog= and set CUBINET_CATALOG"
        ) from None


def catalog_by_digest(digest: str) -> Catalog:
    """An open catalog whose manifest has that digest, or else the default one if it has."""
    with contextlib.suppress(CatalogError):
        default_catalog()
    for catalog in list(_by_key.values()):
        if catalog._index.digest == digest:
            return catalog
    raise CatalogError(
        f"this program was traced with the catalog of digest {digest}, which is not open: open "
        "it and keep the Catalog, or trace without catalog="
    )


def default_catalog() -> Catalog:
    """The catalog that $CUBINET_CATALOG names, or else the one that a wheel installed."""
    return _open_default(os.environ.get("CUBINET_CATALOG"))


@cache
def _open_default(path: str | None) -> Catalog:
    return Catalog.open(path or _only_installed_catalog())


def _only_installed_catalog() -> Path:
    folders = installed_catalogs()
    if not folders:
        raise CatalogError(
            "no catalog was given: pass catalog=cubinet.Catalog.open(DIR), set CUBINET_CATALOG "
            "to the folder that `cubinet build` wrote, or install the wheel of `cubinet pack`"
        )
    if len(folders) > 1:
        raise CatalogError(
            "several catalogs are installed: uninstall all but one, or set CUBINET_CATALOG to "
            + " or ".join(map(str, folders))
        )
    return folders[0]

"""What this machine has, and lacks, for building catalogs and for running them."""

import os
import platform
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cubinet import Error, __version__
from cubinet._format.installed import installed_catalogs
from cubinet._format.manifest_file import read_manifest
from cubinet._format.selection import obstacle
from cubinet._format.targets import best_target

from ..catalog.listing import summary
from ..compile import compilers
from ..compile.stores import local_folder, open_store, without_secrets
from ..driver import Device, visible_devices


@dataclass(frozen=True)
class Finding:
    subject: str
    good: bool
    detail: str


def examine(caches: Iterable[str]) -> Iterator[Finding]:
    yield Finding("cubinet", True, f"{__version__} on Python {platform.python_version()}")
    yield _compiler("nvcc", compilers.find_nvcc, compilers.INSTALL_NVCC)
    yield _compiler("nvrtc", compilers.find_nvrtc, compilers.INSTALL_NVRTC)
    yield from map(_cache, caches)
    bindings = compilers.package_version("cuda-bindings")
    yield Finding("bindings", bool(bindings), f"cuda-bindings {bindings or 'is not installed'}")
    try:
        devices = visible_devices()
    except Error as error:
        devices = []
        yield Finding("driver", False, f"building and verifying need none, but {error}")
    if devices:
        yield _driver(devices[0].driver)
    yield from map(_gpu, devices)
    if folder := os.environ.get("CUBINET_CATALOG"):
        yield _catalog(Path(folder), devices)
    elif len(installed := installed_catalogs()) == 1:
        yield _catalog(installed[0], devices)
    else:
        wheels = f"{len(installed) or 'no'} catalog wheels are installed"
        yield Finding("catalog", False, f"CUBINET_CATALOG is unset and {wheels}: pass catalog=")


def _compiler(kind: str, find: Callable[[], compilers.Compiler | None], advice: str) -> Finding:
    try:
        compiler = find()
        if compiler is None:
            return Finding(kind, False, advice)
        default = compiler == compilers.find_compiler()
    except Error as error:
        return Finding(kind, False, " ".join(str(error).split()))
    return Finding(kind, True, f"{compiler}{', the default' if default else ''}")


def _cache(location: str) -> Finding:
    folder = local_folder(location)
    if folder is None:
        return _remote_cache(location)
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if os.access(nearest, os.W_OK):
        return Finding("cache", True, str(folder))
    return Finding("cache", False, f"{folder} cannot be written; pass --cache or set CUBINET_CACHE")


def _remote_cache(url: str) -> Finding:
    warnings: list[str] = []
    try:
        open_store(url, writable=False, warn=warnings.append).read("probe")
    except Error as error:
        warnings.append(str(error))
    detail = (
        warnings[0].removeprefix("warning: ") if warnings else f"{without_secrets(url)} answers"
    )
    return Finding("cache", not warnings, detail)


def _driver(version: int) -> Finding:
    major, minor = version // 1000, version % 1000 // 10
    advice = "" if major >= 13 else "; install cubinet[cu12], since it cannot run CUDA 13's cubins"
    return Finding("driver", major >= compilers.LEAST_CUDA, f"for CUDA {major}.{minor}{advice}")


def _gpu(device: Device) -> Finding:
    target = best_target(device.capability)
    advice = f"build with --arch {target.spelling}" if target else "cubinet has no target for it"
    detail = f"{device.arch} with {device.sm_count} SMs; {advice}"
    return Finding(f"GPU {device.ordinal}", target is not None, detail)


def _catalog(folder: Path, devices: list[Device]) -> Finding:
    try:
        manifest = read_manifest(folder)
    except Error as error:
        return Finding("catalog", False, str(error))
    counts = [
        sum(not obstacle(v, d.capability, d.shared_limit, d.driver) for v in manifest.variants)
        for d in devices
    ]
    runs = "".join(f"; GPU {ordinal} can run {count}" for ordinal, count in enumerate(counts))
    return Finding("catalog", all(counts), f"{folder}: {summary(manifest)}{runs}")

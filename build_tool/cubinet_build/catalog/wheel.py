"""A catalog as a wheel that holds only data. The same catalog and version give the same bytes."""

import base64
import hashlib
import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name

from cubinet._format.manifest import CATALOGS_PACKAGE, MANIFEST_NAME, Manifest
from cubinet._format.manifest_file import read_cubin, read_manifest

from ..errors import BuildError, UsageError, itemized
from ..files import write_atomically
from .listing import counted
from .verification import all_problems
from .wheel_runtime import runtime_requirement
from .wheel_version import default_version, given_version

DEFAULT_NAME = "cubinet-catalog"
_TAG = "py3-none-any"  # a cubin is the same on every host
_WHEEL = f"Wheel-Version: 1.0\nGenerator: cubinet\nRoot-Is-Purelib: true\nTag: {_TAG}\n"


def write_wheel(
    catalog: Path, folder: Path, name: str, version: str | None, notes: list[str]
) -> Path:
    name = _checked_name(name)
    if not (catalog / MANIFEST_NAME).is_file():
        raise BuildError(f"{catalog} is not a catalog: it has no {MANIFEST_NAME}")
    manifest_text = (catalog / MANIFEST_NAME).read_bytes()
    digest = hashlib.sha256(manifest_text).hexdigest()
    manifest = read_manifest(catalog, digest)  # pinned, since a build may replace it meanwhile
    stem = name.replace("-", "_")
    version = default_version(folder, stem, digest) if version is None else given_version(version)
    if problems := all_problems(catalog, manifest):
        raise BuildError(itemized(f"{catalog} does not verify, and was not packed:", problems))
    if not manifest.variants:
        raise BuildError(f"{catalog} holds no variant")
    runtime = runtime_requirement(catalog, manifest, notes)

    data, info = f"{CATALOGS_PACKAGE}/{stem}", f"{stem}-{version}.dist-info"
    files = {
        f"{data}/{MANIFEST_NAME}": manifest_text,
        **{f"{data}/{v.path}": read_cubin(catalog, v) for v in manifest.variants},
        f"{info}/METADATA": _metadata(name, version, manifest, runtime).encode(),
        f"{info}/WHEEL": _WHEEL.encode(),
    }
    record = [*(_record_line(*file) for file in files.items()), f"{info}/RECORD,,\n"]
    files[f"{info}/RECORD"] = "".join(record).encode()
    path = folder / f"{stem}-{version}-{_TAG}.whl"
    content = _zipped(files)
    if path.exists() and path.read_bytes() != content:
        raise BuildError(
            f"{path} holds another catalog, and pip does not upgrade to the same version; "
            "give a higher --version, or remove that file"
        )
    write_atomically(path, content)
    return path


def _checked_name(name: str) -> str:
    try:
        canonical = canonicalize_name(name, validate=True)
    except InvalidName:
        raise UsageError(f"--name: {name!r} is not a name of letters, digits and - _ .") from None
    if canonical in ("cubinet", "cuda-bindings"):
        raise UsageError(f"--name: installing the wheel would uninstall {canonical}")
    return canonical


def _metadata(name: str, version: str, manifest: Manifest, runtime: str) -> str:
    # The bindings of the oldest CUDA in the catalog also work on the drivers of any newer one.
    major = min(variant.least_driver for variant in manifest.variants) // 1000
    archs = ", ".join(sorted({variant.arch for variant in manifest.variants}))
    return (
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        f"Summary: A cubinet catalog of {counted(len(manifest.variants), 'variant')} for {archs}\n"
        f"Requires-Python: >=3.11\nRequires-Dist: cuda-bindings=={major}.*\n"
        f"Requires-Dist: {runtime}\n"
    )


def _record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def _zipped(files: Mapping[str, bytes]) -> bytes:
    """Not compressed, because zlib and zlib-ng do not deflate to the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)  # dated 1980, whenever it is made
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content)
    return buffer.getvalue()

"""Reading the catalog in a wheel, in place. Nothing is unpacked, and a zip's claims are bounded."""

import errno
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from cubinet import CatalogError
from cubinet._format.manifest import CATALOGS_PACKAGE, MANIFEST_NAME, Manifest
from cubinet._format.manifest_file import CatalogPath

from ..errors import abridged, clipped, describe

MAX_FILE_BYTES = 256 << 20
MAX_DIRECTORY_BYTES = 16 << 20  # the zip's list of files, which is read whole: 100,000 cubins
MAX_EXPANSION = 100  # `pack` does not compress, and deflate shrinks cubins some ten times

_MANIFEST = re.compile(rf"{CATALOGS_PACKAGE}/(\w+)/{re.escape(MANIFEST_NAME)}")
_METADATA = ("METADATA", "WHEEL", "RECORD")
# zipfile bounds what the other methods expand to only after it has expanded them.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
)


@dataclass(frozen=True)
class WheelPath:
    """The catalog's folder in a wheel, or a file below it."""

    archive: zipfile.ZipFile
    name: str  # in the archive
    shown: str

    def __str__(self) -> str:
        return self.shown

    def __truediv__(self, name: str) -> "WheelPath":
        return WheelPath(self.archive, f"{self.name}/{name}", f"{self.shown}/{name}")

    def open(self, mode: Literal["rb"]) -> IO[bytes]:
        """Fails as a file on a disk does."""
        try:
            return io.BytesIO(_read(self.archive, self.archive.getinfo(self.name)))
        except KeyError:
            raise OSError(errno.ENOENT, "the wheel has no such file") from None


@contextmanager
def folder_or_wheel(path: Path) -> Iterator[CatalogPath]:
    if path.is_dir():
        yield path
        return
    if not path.is_file():  # such as a pipe, which would keep us waiting
        raise CatalogError(f"{path} is neither a catalog's folder nor its wheel")
    with _BoundedFile(path) as file, _open_archive(path, file) as archive:
        _check_entries(path, archive.infolist())
        yield WheelPath(archive, _catalog_folder(path, archive), str(path))


def wheel_problems(catalog: CatalogPath, manifest: Manifest) -> Iterator[str]:
    """pip installs all that a wheel holds, and the manifest's digest pins only the catalog."""
    if not isinstance(catalog, WheelPath):
        return
    entries = {e.filename: e for e in catalog.archive.infolist() if not e.filename.endswith("/")}
    for name in (MANIFEST_NAME, *(variant.path for variant in manifest.variants)):
        entries.pop((catalog / name).name, None)
    tops = (name.partition("/")[0] for name in entries)
    info = next((top for top in tops if top.endswith(".dist-info")), ".dist-info")
    for name in (f"{info}/{file}" for file in _METADATA):
        try:
            _read(catalog.archive, entries.pop(name))
        except KeyError:
            yield f"{catalog} has no {clipped(name)}, so pip cannot install it"
        except OSError as error:
            yield f"{catalog}: {clipped(name)} cannot be read: {error.strerror}"
    if entries:
        yield f"{catalog} holds more than its catalog: {abridged([*map(clipped, entries)])}"


class _BoundedFile(io.FileIO):
    """Refuses to read more than `limit` at once."""

    limit = MAX_DIRECTORY_BYTES

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > self.limit:
            raise ValueError(f"it asks for more than {self.limit >> 20} MiB to be read at once")
        return super().read(size)


def _open_archive(path: Path, file: _BoundedFile) -> zipfile.ZipFile:
    if file.read(32).startswith(b"version https://git-lfs"):
        raise CatalogError(f"{path} is a Git LFS pointer; run `git lfs pull`")
    try:
        archive = zipfile.ZipFile(file)
    except _ZIP_ERRORS as error:
        raise CatalogError(
            f"{path} is neither a catalog's folder nor a sound wheel: {clipped(describe(error))}"
        ) from None
    file.limit = MAX_FILE_BYTES + 1
    return archive


def _check_entries(path: Path, entries: list[zipfile.ZipInfo]) -> None:
    counts = Counter(entry.filename for entry in entries)
    for entry in entries:
        subject = f"{path}: {clipped(entry.filename)}"
        if counts[entry.filename] > 1:
            raise CatalogError(f"{subject} is in the wheel {counts[entry.filename]} times")
        if entry.compress_type not in _METHODS:
            raise CatalogError(f"{subject} is compressed by another method than deflate")
        if entry.file_size > MAX_FILE_BYTES:
            raise CatalogError(f"{subject} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    if sum(entry.file_size for entry in entries) > MAX_EXPANSION * path.stat().st_size:
        raise CatalogError(f"{path} would unpack to more than {MAX_EXPANSION} times its size")


def _catalog_folder(path: Path, archive: zipfile.ZipFile) -> str:
    names = [match[1] for match in map(_MANIFEST.fullmatch, archive.namelist()) if match]
    if not names:
        raise CatalogError(f"{path} holds no catalog; `cubinet pack` makes a wheel that does")
    if len(names) > 1:
        raise CatalogError(f"{path} holds several catalogs: {abridged([*map(clipped, names)])}")
    return f"{CATALOGS_PACKAGE}/{names[0]}"


def _read(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    try:
        with archive.open(entry) as file:
            return file.read(entry.file_size + 1)  # without a size, it inflates all that there is
    except _ZIP_ERRORS as error:
        raise OSError(errno.EIO, f"the wheel is damaged: {clipped(describe(error))}") from None

"""Writing a catalog: cubins first and the manifest last, so that it is whole at every moment."""

import fcntl
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cubinet import CatalogError
from cubinet._format.manifest import CUBIN_FOLDER, MANIFEST_NAME, Manifest, Variant
from cubinet._format.manifest_file import manifest_bytes, read_manifest

from ..errors import BuildError
from ..files import PARTIAL_PREFIX, write_atomically
from . import budgets
from .record import read_record
from .update import Identity, Policy, Update, updated

_OWN_FILE = re.compile(rf"[0-9a-f]{{64}}\.cubin|{re.escape(PARTIAL_PREFIX)}[0-9a-f]{{16}}")


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Prepares the folder, and keeps `prune` from taking cubins that no manifest names yet."""
    if (folder / MANIFEST_NAME).exists() and not (folder / CUBIN_FOLDER).is_dir():
        try:
            read_manifest(folder)
        except CatalogError:
            raise BuildError(
                f"{folder / MANIFEST_NAME} is not cubinet's and would be overwritten; "
                "choose another folder with -o"
            ) from None
    (folder / CUBIN_FOLDER).mkdir(parents=True, exist_ok=True)
    with _locked(folder / CUBIN_FOLDER, fcntl.LOCK_SH):
        yield


def write_cubin(folder: Path, variant: Variant, cubin: bytes) -> None:
    write_atomically(folder / variant.path, cubin, durable=True)


def write_manifest(
    folder: Path, new: Manifest, policy: Policy, unwanted: Collection[Identity] = ()
) -> Update:
    """Reads the folder afresh, because another build may have written to it in the meantime."""
    path, content = folder / MANIFEST_NAME, manifest_bytes(new)
    with _locked(folder, fcntl.LOCK_EX):
        if path.is_file() and path.read_bytes() == content:
            budgets.enforce(new, read_record(new).budgets)
            return Update(new, 0)
        update = updated(folder, new, policy, unwanted)
        if update.manifest is not new:
            content = manifest_bytes(update.manifest)
        write_atomically(path, content, durable=True)
    return update


def prune(folder: Path) -> int:
    """Removes unreferenced cubins and what killed builds left half written; returns how many."""
    with _locked(folder / CUBIN_FOLDER, fcntl.LOCK_EX):
        wanted = {folder / variant.path for variant in read_manifest(folder).variants}
        found = [*(folder / CUBIN_FOLDER).iterdir(), *folder.glob(f"{PARTIAL_PREFIX}*")]
        unwanted = [p for p in found if _OWN_FILE.fullmatch(p.name) and p not in wanted]
        for path in unwanted:
            path.unlink()
    return len(unwanted)


@contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)

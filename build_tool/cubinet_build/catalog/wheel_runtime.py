"""The releases of cubinet that can launch a catalog, as its wheel requires them."""

from pathlib import Path

from packaging.version import Version

import cubinet
from cubinet._format.manifest import Manifest
from cubinet._format.misses import rebuild_command

from ..errors import BuildError
from ..spec.matrix import Families


def runtime_requirement(catalog: Path, manifest: Manifest, notes: list[str]) -> str:
    """An operation launches one interface of its family, the same in all patch releases."""
    builtin = Families(())
    operations = [n for n in manifest.families if n in builtin.folders and n in cubinet.__all__]
    held = {name: manifest.families[name].interface for name in operations}
    today = {name: builtin.get(name, name).interface for name in operations}
    if held == today:
        return f"cubinet{'~=' if operations else '>='}{cubinet.__version__}"

    other = next(name for name in operations if held[name] != today[name])
    cause = (
        f"{catalog} has interface {held[other]} of {other}, "
        f"and this cubinet launches interface {today[other]}"
    )
    rebuild = f"`{rebuild_command(catalog)}`"
    if not all(held[name] < today[name] for name in operations):
        raise BuildError(f"{cause}. Run {rebuild}, or pack it with the cubinet that built it")
    version = Version(cubinet.__version__)
    earlier = f"cubinet<{version.major}.{version.minor}"
    notes.append(f"warning: {cause}, so the wheel requires {earlier}. For this one, run {rebuild}")
    return earlier

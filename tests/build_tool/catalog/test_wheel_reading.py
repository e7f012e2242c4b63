"""The commands that take a wheel as they take a folder, and wheels that are not sound."""

import json
import random
import shutil
import struct
import zipfile

import pytest

from cubinet import Catalog, CatalogError
from cubinet._format.manifest_file import read_manifest
from cubinet_build.catalog import wheel_reading
from cubinet_build.catalog.verification import all_problems

from ..project import name, snapshot

DATA = "cubinet_catalogs/cubinet_catalog"
MANIFEST = f"{DATA}/catalog.json"
INFO = "cubinet_catalog-1.dist-info"
CALLS = """\
from cubinet_build.export import Array, Library
library = Library("lib", gpu="a100", sm_count=108)
@library.kernel("tiny", {"width": 3})
def fill(facts):
    return 1, {"out": Array("fp32", 8), "count": 8}
"""


@pytest.fixture
def wheel(built, command):
    packed = command(built, "pack artifacts --version 1").stdout.strip()
    return (built.folder / packed).rename(built.folder / "w.whl")


def repack(wheel, changes, method=zipfile.ZIP_DEFLATED):
    """A file whose new content is None is left out."""
    with zipfile.ZipFile(wheel) as archive:
        files = {file: archive.read(file) for file in archive.namelist()} | changes
    with zipfile.ZipFile(wheel, "w", method) as archive:
        for file, content in files.items():
            if content is not None:
                archive.writestr(file, content)


def test_a_wheel_gives_what_its_folder_does(built, command, wheel):
    repack(wheel, {f"{DATA}/": ""})  # as a tool that compresses wheels leaves it
    for line in "verify {}", "list {} --json", "check {} cubinet.toml", "diff artifacts {} --json":
        of_folder = command(built, line.format("artifacts")).stdout
        assert command(built, line.format("w.whl")).stdout == of_folder.replace(
            "artifacts", "w.whl"
        )
    for catalog in "artifacts", "w.whl":
        command(built, f"report {catalog} -o {catalog}.html")
    pages = [(built.folder / f"{each}.html").read_text() for each in ("artifacts", "w.whl")]
    assert pages[0] == pages[1]
    with pytest.raises(CatalogError, match="is a wheel: install it"):
        Catalog.open(wheel)
    command(built, "merge w.whl -o unpacked")
    assert snapshot(built.folder / "unpacked") == snapshot(built.catalog)
    assert "not the pinned one" in command(built, f"verify w.whl --digest {'0' * 64}", 1).stderr


def test_an_export_that_misses_in_a_wheel_gives_a_command_that_works(built, command, wheel):
    built.write("calls.py", CALLS)
    advice = command(built, "export w.whl calls.py", status=1).stderr.splitlines()[-1]
    merge, build = (step.strip().removeprefix("cubinet ") for step in advice.split("&&"))
    for line in merge, build, merge:  # the command of a second miss keeps the first one's work
        command(built, line)
    assert "1 call, 1 cubin" in command(built, "export w-mended calls.py").stdout


def test_a_command_that_needs_a_folder_says_how_to_get_one(built, command, wheel):
    for line in "rebuild w.whl", "pack w.whl":
        assert "`cubinet merge w.whl -o DIR`" in command(built, line, status=2).stderr


@pytest.mark.parametrize("harm", ["folder", "flipped", "replaced", "absent"])
def test_every_command_says_that_a_cubin_is_damaged(built, command, wheel, harm):
    shutil.copytree(built.catalog, built.folder / "sound")
    catalog, cubin = "w.whl", built.cubin().read_bytes()
    if harm == "folder":
        catalog = "artifacts"
        built.cubin().write_bytes(b"rot")
    elif harm == "flipped":
        wheel.write_bytes(wheel.read_bytes().replace(cubin, cubin[::-1]))
    else:
        repack(wheel, {f"{DATA}/cubins/{built.cubin().name}": None if harm == "absent" else "rot"})
    assert f"failed   {name(1)}: {catalog}/cubins/" in command(built, f"verify {catalog}", 1).stdout
    assert f"damaged  {name(1)}" in command(built, f"check {catalog} cubinet.toml", 1).stdout
    assert "1 damaged cubin" in command(built, f"report {catalog}").stderr
    assert f"<li>{name(1)}</li>" in (built.folder / "report.html").read_text()
    assert f"damaged  {name(1)}: {catalog}/" in command(built, f"diff sound {catalog}").stdout
    command(built, f"diff sound {catalog} --fail-on damaged", status=1)
    (damaged,) = json.loads(command(built, f"diff {catalog} sound --json --fail-on any").stdout)[
        "damaged"
    ]
    assert damaged["catalog"] == "old"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({MANIFEST: None}, "holds no catalog"),
        ({"cubinet_catalogs/other/catalog.json": "{}"}, "several catalogs"),
        ({MANIFEST: "{"}, "w.whl/catalog.json is damaged"),
        ({MANIFEST: " " * (4 << 20)}, "more than 100 times its size"),
        ({"start.pth": "import os"}, "holds more than its catalog: start.pth"),
        ({"../up\n": ""}, "holds more than its catalog: ../up?"),
        ({f"{INFO}/entry_points.txt": ""}, "holds more than its catalog"),
        ({f"{INFO}/METADATA": None}, "so pip cannot install it"),
    ],
)
def test_a_wheel_that_pack_did_not_make_fails_and_nothing_is_written(
    built, command, wheel, changes, message
):
    repack(wheel, changes)
    before = snapshot(built.folder.parent)
    assert message in command(built, "verify w.whl", status=1).output
    assert snapshot(built.folder.parent) == before


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_zip_that_could_mislead_or_exhaust_is_refused(built, command, wheel, monkeypatch):
    def refusal():
        errors = command(built, "list w.whl", status=1).stderr
        wheel.write_bytes(sound)
        return errors

    sound = wheel.read_bytes()
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr(MANIFEST, "{}")
    assert "is in the wheel 2 times" in refusal()
    repack(wheel, {}, zipfile.ZIP_BZIP2)
    assert "another method than deflate" in refusal()
    wheel.write_bytes(sound[:-30])
    assert "nor a sound wheel" in refusal()
    wheel.write_text("version https://git-lfs.github.com/spec/v1")
    assert "git lfs pull" in refusal()

    for size, message in (1 << 30, "larger than the limit"), (10, "the wheel is damaged"):
        repack(wheel, {})
        content = bytearray(wheel.read_bytes())
        struct.pack_into("<I", content, content.index(b"PK\1\2") + 24, size)  # the manifest's
        wheel.write_bytes(content)
        assert message in refusal()
    monkeypatch.setattr(wheel_reading._BoundedFile, "limit", 100)
    assert "to be read at once" in refusal()


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_random_damage_raises_nothing_but_catalog_errors(wheel, method):
    repack(wheel, {}, method)
    sound, chance = wheel.read_bytes(), random.Random(21)
    noticed = 0
    for _ in range(300):
        content = bytearray(sound)
        for _ in range(3):  # mostly in the zip's directory, which is at its end
            content[-chance.randrange(1, chance.choice([700, len(sound)]))] = chance.randrange(256)
        wheel.write_bytes(content)
        try:
            with wheel_reading.folder_or_wheel(wheel) as catalog:
                manifest = read_manifest(catalog)
                problems = [*wheel_reading.wheel_problems(catalog, manifest)]
                noticed += bool(problems or all_problems(catalog, manifest))
        except CatalogError:
            noticed += 1
    assert noticed > 250

"""`cubinet rebuild`, and the catalogs of earlier releases.

stored/catalog_of_0.1.0 was written by cubinet 0.1.0 with NVRTC 12.9. Never make it anew: it stands
for what users have on their disks.
"""

import json
import shlex
import shutil
from pathlib import Path

import pytest

import cubinet
from cubinet._format.manifest_file import ManifestIndex, read_cubin, read_manifest
from cubinet._format.misses import miss
from cubinet._format.selection import Request
from cubinet_build.catalog.record import read_record
from cubinet_build.spec.budgets import Budgets, Limits
from cubinet_build.spec.builtin_files import BUILTIN_TEMPLATES
from cubinet_build.spec.family import read_family

from ..project import QUICKEST, name, needs_nvrtc, snapshot

STORED = Path(__file__).parents[1] / "stored" / "catalog_of_0.1.0"
FAMILY_FILE = "kernels/tiny/family.toml"
REBUILD = f"rebuild artifacts --compiler {QUICKEST}"


@pytest.fixture
def upgraded(project):
    shutil.copytree(STORED, project.catalog)
    return project


def test_a_stored_catalog_opens_whole(upgraded, command):
    assert "3 variants" in command(upgraded, "list artifacts").stdout
    assert "3 unchanged" in command(upgraded, "diff artifacts artifacts --fail-on any").stdout
    for line in "verify artifacts", "pack artifacts", "merge artifacts -o copy":
        command(upgraded, line)
    catalog = cubinet.Catalog.open(upgraded.catalog)
    assert catalog.supports("tiny", {"width": 1}, arch="h100")
    for variant in read_manifest(upgraded.catalog).variants:
        assert read_cubin(upgraded.catalog, variant).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"width": 1,', '"width": 3,', "not in the matrix that was built"),
        ('"arch": "sm_90"', '"arch": "sm_90a"', "not in the matrix that was built"),
        ('"arch": "sm_90"', '"arch": "sm_89"', "compute capability"),
        ('1, "dtype": "bf16"}, "arch": "sm_90"', '2, "dtype": "bf16"}, "arch": "sm_80"', "2 times"),
    ],
)
def test_an_edit_is_found_although_stored_cubins_have_no_label(
    upgraded, command, old, new, message
):
    upgraded.edit("artifacts/catalog.json", old, new)
    assert message in command(upgraded, "verify artifacts", status=1).stdout


def test_adding_to_a_stored_catalog_keeps_its_plain_sm_90(upgraded, command):
    command(upgraded, f"build --compiler {QUICKEST} --add tiny:width=3")
    names = [variant.name for variant in read_manifest(upgraded.catalog).variants]
    assert names[1:] == [name(1, "sm_90"), name(2), name(3), name(3, "sm_90")]
    command(upgraded, "verify artifacts")


@needs_nvrtc
def test_the_command_of_the_miss_rebuilds_a_stored_catalog(upgraded, command):
    upgraded.edit("artifacts/catalog.json", '{"registers": 128}', '{"registers": 254}')
    upgraded.edit(FAMILY_FILE, "[axes.width]", "interface = 2\n[axes.width]")
    upgraded.edit(FAMILY_FILE, '"i32"', '"i32", step = "i32"')
    request = Request("tiny", {"width": 1, "dtype": "bf16"}, (9, 0), 1 << 16, None, interface=2)
    error = miss(ManifestIndex(upgraded.catalog), upgraded.catalog, request)
    command(upgraded, shlex.join(shlex.split(error.command)[1:]))
    command(upgraded, "verify artifacts")

    old, new = read_manifest(STORED), read_manifest(upgraded.catalog)
    assert [v.arch for v in new.variants] == ["sm_80", "sm_90", "sm_80"]
    for before, after in zip(old.variants, new.variants, strict=True):
        assert before.axes.items() <= after.axes.items()
        assert (before.family, before.least_driver) == (after.family, after.least_driver)
    assert (new.matrix["flags"], new.matrix["budgets"]) == (["-DNDEBUG"], {"registers": 254})
    assert new.families["scan_step"] == read_family(BUILTIN_TEMPLATES / "scan_step").record
    assert new.families["tiny"].interface == 2
    assert new.variants[1].kernels[0].parameters[-1].name == "step"


@needs_nvrtc
def test_a_stored_budget_that_newer_kernels_breach_can_be_replaced(upgraded, command):
    upgraded.edit("artifacts/catalog.json", '{"registers": 128}', '{"registers": 64}')
    command(upgraded, "verify artifacts")
    before = snapshot(upgraded.catalog)
    assert "`cubinet rebuild --budgets`" in command(upgraded, "rebuild artifacts", status=1).stderr
    assert before.items() <= snapshot(upgraded.catalog).items()

    limits = upgraded.folder / "limits.toml"
    limits.write_text("[budgets.scan_stop]\nregisters = 254\n")
    line = "rebuild artifacts --budgets limits.toml"
    assert "scan_stop" in command(upgraded, line, status=1).stderr
    limits.write_text("[budgets.tiny]\nregisters = 64\n")
    command(upgraded, line)
    command(upgraded, "verify artifacts")
    rebuilt = read_manifest(upgraded.catalog)
    assert len(rebuilt.variants) == 3
    assert read_record(rebuilt).budgets == Budgets(families={"tiny": Limits(registers=64)})


def test_rebuilding_what_is_current_changes_nothing(built, command):
    before = snapshot(built.catalog)
    built.edit("cubinet.toml", "[1, 2]", "3")
    assert "0 compiled, 2 cached" in command(built, REBUILD).stdout
    assert snapshot(built.catalog) == before


def test_a_family_that_is_out_of_reach_is_kept_aloud(built, command):
    command(built, f"build --compiler {QUICKEST} --add memory_floor")
    before = snapshot(built.catalog)
    (built.folder / "cubinet.toml").unlink()
    assert "tiny is kept as it is" in command(built, REBUILD).stderr
    assert "3 cached" in command(built, f"{REBUILD} --templates kernels").stdout
    assert snapshot(built.catalog) == before


def test_with_no_family_in_reach_it_asks_for_the_templates(built, command):
    (built.folder / "cubinet.toml").unlink()
    assert "--templates" in command(built, REBUILD, status=1).stderr


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[1, 2, 3,", "[1, 3,"),
        ("[[kernels]]", '[[invalid]]\nwhen.width = 2\nreason = "too narrow"\n[[kernels]]'),
    ],
)
def test_what_can_no_longer_be_built_is_dropped_only_when_asked(built, command, old, new):
    built.edit(FAMILY_FILE, old, new)
    built.edit(FAMILY_FILE, "[axes.width]", "interface = 2\n[axes.width]")
    for line in REBUILD, "build --add tiny":
        errors = command(built, line, status=1).stderr
        assert f"can no longer be built:\n  {name(2)}: " in errors
        assert "cubinet rebuild artifacts --replace" in errors
    assert built.held() == [name(1), name(2)]
    assert "1 dropped" in command(built, f"{REBUILD} --replace").stdout
    assert built.held() == [name(1)]


def test_a_new_axis_takes_its_default(built, command):
    axis = "[axes.fast]\nvalues = [false, true]\ndefault = false\n[[kernels]]"
    built.edit(FAMILY_FILE, "[[kernels]]", axis)
    assert "dropped" not in command(built, REBUILD).stdout
    listing = json.loads(command(built, "list artifacts --json").stdout)
    assert [variant["axes"]["fast"] for variant in listing["variants"]] == [False, False]
    command(built, "verify artifacts")

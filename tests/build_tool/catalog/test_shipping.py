"""`cubinet merge` and `cubinet pack`."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.version import Version

import cubinet
from tests.support.paths import ROOT

from ..pipeline.test_rebuild import STORED
from ..project import NVCC, NVRTC, QUICKEST, name, needs_pip, snapshot


def test_merged_halves_are_the_whole_in_any_order(built, command):
    for width in "12":
        built.build("--only", f"width={width}", "-o", width)
    command(built, "merge 1 2 1 -o joined")
    command(built, "merge 2 1 -o 2")
    assert snapshot(built.folder / "joined") == snapshot(built.folder / "2")
    assert snapshot(built.folder / "joined/cubins") == snapshot(built.catalog / "cubins")
    sorted_keys = json.dumps(built.manifest(), sort_keys=True)  # as `jq -S` would leave it
    built.write("artifacts/catalog.json", sorted_keys)
    assert "2 variants" in command(built, "merge artifacts joined -o again").stdout
    assert "2 unchanged" in command(built, "diff artifacts joined").stdout
    command(built, "verify joined")


@pytest.mark.parametrize(
    ("old", "new", "conflict"),
    [
        ('"compiler": "', '"compiler": "old ', f"differ in {name(2)} ({QUICKEST}"),
        (
            '"interface": 1',
            '"interface": 2',
            "family.toml of tiny (interface 1 against interface 2)",
        ),
        ('"flags": []', '"flags": ["-G"]', "differ in the matrix's flags (none against -G)"),
        ('"budgets": {}', '"budgets": {"registers": 9}', "tiny (none against registers = 9)"),
    ],
)
def test_a_conflict_is_refused_and_nothing_is_written(built, command, old, new, conflict):
    shutil.copytree(built.catalog, built.folder / "other")
    built.edit("other/catalog.json", old, new)
    assert conflict in command(built, "merge artifacts other -o joined", status=1).stderr
    assert not (built.folder / "joined").exists()


def test_a_damaged_catalog_is_neither_merged_nor_packed(built, command):
    built.cubin(1).write_bytes(b"rot")
    for line in ("merge artifacts -o joined", "pack artifacts"):
        assert "does not match its digest" in command(built, line, status=1).stderr
    assert not (built.folder / "joined/catalog.json").exists()
    assert not (built.folder / "dist").exists()


def test_a_wheel_depends_only_on_the_catalog_and_its_version(built, command):
    wheel = Path(command(built, "pack artifacts --version 1.0").stdout.strip())
    moved = built.catalog.rename(built.folder / "moved")
    built.write("moved/cubins/stray.cubin", "not in the manifest")
    for path in moved.rglob("*.*"):
        os.utime(path, (1e9, 1e9))
        path.chmod(0o400)
    command(built, "pack moved -o again --version 1.0")
    assert snapshot(built.folder / "again") == {Path(wheel.name): wheel.read_bytes()}
    with zipfile.ZipFile(wheel) as archive:
        assert {entry.date_time[0] for entry in archive.infolist()} == {1980}


@needs_pip
def test_an_upgrade_installs_the_catalog_that_was_packed_last(built, command):
    command(built, f"build --compiler {QUICKEST} --only width=1 -o other")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
    upgrade = [*pip, "--target=site", "--find-links=dist", "--upgrade", "cubinet-catalog"]
    installed = built.folder / "site/cubinet_catalogs/cubinet_catalog/catalog.json"
    for catalog in ("artifacts", "other", "artifacts"):  # one step goes to a lower digest
        command(built, f"pack {catalog}")
        built.execute(upgrade)
        assert installed.read_bytes() == (built.folder / catalog / "catalog.json").read_bytes()


def test_default_versions_rise_and_lie_between_old_ones_and_a_users_own(built, command):
    wheels = [command(built, f"pack artifacts -o {folder}").stdout for folder in ("a", "b", "b")]
    first, second, again = (Version(wheel.split("-")[1]) for wheel in wheels)
    assert Version("0+shaffffffffffff") < first < second == again < Version("0.0.1")


def test_a_version_that_pip_would_pass_over_is_refused(built, command):
    for _ in range(2):
        command(built, "pack artifacts --version 1.0")
    before = snapshot(built.folder / "dist")
    command(built, f"build --compiler {QUICKEST} --only width=1 --replace")
    assert "give a higher --version" in command(built, "pack artifacts", status=2).stderr
    assert "another catalog" in command(built, "pack artifacts --version 1.0", status=1).stderr
    assert snapshot(built.folder / "dist") == before


@pytest.mark.parametrize("major", [12, 13])
def test_a_wheel_asks_for_the_bindings_of_its_cuda(built, command, major):
    driver = (NVRTC or NVCC).least_driver
    built.edit("artifacts/catalog.json", f'driver": {driver}', f'driver": {major}000')
    wheel = command(built, "pack artifacts --name My.Kernels --version v1.02").stdout.strip()
    assert wheel == "dist/my_kernels-1.2-py3-none-any.whl"
    with zipfile.ZipFile(wheel) as archive:
        metadata = archive.read("my_kernels-1.2.dist-info/METADATA").decode()
    assert f"Requires-Dist: cuda-bindings=={major}.*\n" in metadata
    assert f"Requires-Dist: cubinet>={cubinet.__version__}\n" in metadata


def test_a_wheel_of_built_in_families_requires_the_runtime_that_launches_them(built, command):
    def metadata(catalog):
        wheel = command(built, f"pack {catalog} --name {catalog} --version 1").stdout.strip()
        with zipfile.ZipFile(wheel) as archive:
            return archive.read(f"{catalog}-1.dist-info/METADATA").decode()

    command(built, f"build --compiler {QUICKEST} --add append_kv")
    assert f"Requires-Dist: cubinet~={cubinet.__version__}\n" in metadata("artifacts")
    shutil.copytree(STORED, built.folder / "old")
    assert "Requires-Dist: cubinet<0.2\n" in metadata("old")
    command(built, f"build --compiler {QUICKEST} --add append_kv -o old --arch 80")
    assert "Run `cubinet rebuild old`" in command(built, "pack old", status=1).stderr


@pytest.mark.parametrize(
    "option", ["--name ../up", "--name 'a\nb'", "--name cubinet", "--version 1/2", "--version ''"]
)
def test_a_name_or_version_that_is_none_is_refused(built, command, option):
    assert option.split()[0] in command(built, f"pack artifacts {option}", status=2).stderr


@needs_pip
def test_the_bare_runtime_finds_an_installed_wheel(built, command):
    wheel = command(built, "pack artifacts").stdout.strip()
    digest = json.loads(command(built, "list artifacts --json").stdout)["digest"]
    shutil.rmtree(built.catalog)
    install = ["install", "--quiet", "--no-index", "--no-deps", "--target", "site", wheel]
    built.execute([sys.executable, "-m", "pip", *install])

    built.environment = {"PATH": "", "PYTHONPATH": f"{ROOT / 'runtime'}:site"}
    catalog = f"cubinet.Catalog.open(digest='{digest}')"
    ask = f"import cubinet; print({catalog}.supports('tiny', {{}}, '86'))"
    assert built.execute([sys.executable, "-S", "-c", ask]).stdout == "True\n"
    verify = "verify site/cubinet_catalogs/cubinet_catalog --digest"
    command(built, f"{verify} {digest}")
    assert "not the pinned one" in command(built, f"{verify} {digest[::-1]}", status=1).stderr

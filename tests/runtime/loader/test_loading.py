import hashlib
import subprocess
import sys

import pytest

from tests.support.samples import kernel, variant, write_catalog

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


def test_a_cubin_is_loaded_once_and_only_when_needed(driver, open_catalog):
    catalog = open_catalog(variant(size=16), variant(size=64))
    assert catalog.supports("toy")
    assert not driver.libraries
    assert catalog.kernel("toy", {"size": 64}) is catalog.kernel("toy", {"size": "64"})
    assert list(driver.libraries.values()) == [variant(size=64).name.encode()]


def test_preload_takes_what_the_device_would_select(driver, open_catalog, tmp_path):
    wanted = [variant(size=16), variant("sm_90", size=64)]
    catalog = open_catalog(*wanted, variant("sm_90", size=16), variant("sm_80", size=128))
    catalog.preload()
    assert driver.preloaded == [one.name.encode() for one in wanted]
    (tmp_path / "my catalog").rename(tmp_path / "gone")
    catalog.kernel("toy", {"size": 64}).launch(1, {})
    assert len(driver.launches) == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b"u" + path.read_bytes()[1:]), "does not match its digest"),
        (lambda path: path.write_bytes(path.read_bytes() + b"\0"), "does not match its digest"),
        (lambda path: path.write_bytes(LFS_POINTER), "Git LFS pointer"),
        (lambda path: path.unlink(), "cannot be read"),
    ],
    ids=["flipped bit", "longer", "git lfs", "missing"],
)
def test_a_bad_cubin_never_reaches_the_driver(
    cubinet, driver, open_catalog, tmp_path, spoil, message
):
    catalog = open_catalog(variant())
    spoil(tmp_path / "my catalog" / variant().path)
    with pytest.raises(cubinet.CatalogError, match=message) as caught:
        catalog.kernel("toy")
    assert variant().name in str(caught.value)
    assert not driver.libraries


def test_one_of_several_kernels_is_chosen_by_name(cubinet, open_catalog):
    catalog = open_catalog(variant("sm_90a", kernel("fill"), kernel("sum", facts={"rows": 8})))
    assert catalog.kernel("toy", name="sum").facts == {"rows": 8}
    for name in (None, "mean"):
        with pytest.raises(cubinet.ArgumentError, match=r"name must be .*\(fill, sum\)"):
            catalog.kernel("toy", name=name)


def test_an_open_catalog_outlives_a_change_of_folder(cubinet, tmp_path, monkeypatch):
    write_catalog(tmp_path / "artifacts", variant())
    monkeypatch.chdir(tmp_path)
    catalog = cubinet.Catalog.open("artifacts")
    monkeypatch.chdir(tmp_path.parent)
    assert catalog.kernel("toy").name == "run"


def test_the_default_catalog_follows_the_environment(cubinet, tmp_path, monkeypatch):
    default_catalog = cubinet._loader.catalog.default_catalog
    monkeypatch.delenv("CUBINET_CATALOG", raising=False)
    with pytest.raises(cubinet.CatalogError, match="set CUBINET_CATALOG"):
        default_catalog()
    monkeypatch.setenv("CUBINET_CATALOG", str(write_catalog(tmp_path, variant())))
    assert default_catalog() is default_catalog()


def test_open_without_a_path_gives_the_catalog_that_calls_use(cubinet, tmp_path, monkeypatch):
    manifest = write_catalog(tmp_path, variant()) / "catalog.json"
    digest = hashlib.sha256(manifest.read_bytes()).hexdigest()
    monkeypatch.setenv("CUBINET_CATALOG", str(tmp_path))
    assert cubinet.Catalog.open(digest=digest) is cubinet._loader.catalog.default_catalog()

    manifest.write_text(manifest.read_text() + " ")  # the pin is on what was opened
    with pytest.raises(cubinet.CatalogError, match="not the pinned one"):
        cubinet.Catalog.open(digest=hashlib.sha256(manifest.read_bytes()).hexdigest())


def test_without_a_gpu_only_what_needs_one_fails(cubinet, driver, open_catalog):
    driver.capabilities = []
    catalog = open_catalog(variant())
    assert catalog.supports("toy", arch="sm_90")
    with pytest.raises(cubinet.DriverError, match="no GPU is visible"):
        catalog.kernel("toy")


def test_import_and_open_are_light_and_only_read(tmp_path):
    script = """
import os, sys
def refuse(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    assert not writes and not event.startswith(("socket.", "subprocess.", "os.mkdir")), event
before = set(sys.modules)
sys.addaudithook(refuse)
import cubinet
assert cubinet.Catalog.open(sys.argv[1]).supports("toy", arch="sm_90")
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    command = [sys.executable, "-B", "-c", script, write_catalog(tmp_path, variant())]
    assert subprocess.check_output(command, text=True).split() == ["cubinet"]


def test_a_pinned_digest_refuses_any_other_manifest(cubinet, tmp_path):
    manifest = write_catalog(tmp_path, variant()) / "catalog.json"
    digest = hashlib.sha256(manifest.read_bytes()).hexdigest()
    for spelling in (digest, f"sha256:{digest.upper()}\n"):
        assert cubinet.Catalog.open(tmp_path, digest=spelling).supports("toy", arch="sm_90")
    for spelling in ("", digest[:12], 0):
        with pytest.raises(cubinet.ArgumentError, match="64 hexadecimal digits"):
            cubinet.Catalog.open(tmp_path, digest=spelling)
    write_catalog(tmp_path, variant(size=64))
    with pytest.raises(cubinet.CatalogError, match=f"not the pinned one.* not {digest}"):
        cubinet.Catalog.open(tmp_path, digest=digest)


def test_one_installed_catalog_is_the_default_and_two_are_an_error(cubinet, tmp_path, monkeypatch):
    monkeypatch.delenv("CUBINET_CATALOG", raising=False)
    for site in ("one", "two"):
        write_catalog(tmp_path / site / "cubinet_catalogs" / site, variant())
    monkeypatch.syspath_prepend(tmp_path / "one")
    assert cubinet._loader.catalog.default_catalog().kernel("toy").name == "run"

    cubinet._loader.catalog._open_default.cache_clear()
    monkeypatch.syspath_prepend(tmp_path / "two")
    with pytest.raises(cubinet.CatalogError, match=r"several catalogs.*/one or .*/two"):
        cubinet._loader.catalog.default_catalog()
    monkeypatch.setenv("CUBINET_CATALOG", str(tmp_path / "two/cubinet_catalogs/two"))
    assert "two" in repr(cubinet._loader.catalog.default_catalog())


def test_requiring_variants_names_every_miss_in_one_command(cubinet, open_catalog):
    catalog = open_catalog(variant(size=16))
    held, lacking, later = (("toy", {"size": size}) for size in (16, 64, 128))
    catalog._require([held], [later])
    with pytest.raises(cubinet.KernelNotFound) as caught:
        catalog._require([held, lacking, lacking], [later])
    additions = "--add toy:size=64,dtype=bf16 --add toy:size=128,dtype=bf16"
    assert caught.value.command.endswith(f"--arch sm_90a {additions}")
    with pytest.raises(cubinet.KernelNotFound, match="None can be built"):
        catalog._require([lacking, ("toy", {"dtype": "fp32"})])

"""The runtime on the fake driver."""

import importlib.util
import sys

import pytest

from cubinet._format.manifest_file import read_manifest

from .fake_driver import FakeDriver
from .paths import ROOT
from .samples import kernel, variant, write_catalog

PACKAGE = ROOT / "runtime" / "cubinet"


@pytest.fixture
def driver():
    """A fake driver with one H100, whose primary context is current."""
    fake = FakeDriver()
    fake.use_device(0)
    return fake


@pytest.fixture
def cubinet(driver):
    """A fresh copy of the runtime on the fake driver, so that none of its handles reach a GPU."""
    name = "cubinet_on_fake_driver"
    spec = importlib.util.spec_from_file_location(name, PACKAGE / "__init__.py")
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    package._cuda.driver.import_bindings = lambda: driver
    yield package
    for module in [module for module in sys.modules if module.startswith(name)]:
        del sys.modules[module]


@pytest.fixture
def open_folder(cubinet, driver):
    """Opens a catalog on the fake driver, which learns its kernels' parameters."""

    def open_on_fake(folder):
        for each in read_manifest(folder).variants:
            cubin = (folder / each.path).read_bytes()  # families may share their kernels' names
            for k in each.kernels:
                driver.signatures[k.name] = driver.signatures[k.name, cubin] = k.parameters
        return cubinet.Catalog.open(folder)

    return open_on_fake


@pytest.fixture
def open_catalog(cubinet, driver, tmp_path):
    """Opens a catalog of the made-up variants of `samples`."""

    def open_with(*variants):
        driver.signatures |= {k.name: k.parameters for v in variants for k in v.kernels}
        return cubinet.Catalog.open(write_catalog(tmp_path / "my catalog", *variants))

    return open_with


@pytest.fixture
def load_kernel(open_catalog):
    def load(parameters=None, arch="sm_90a", **facts):
        return open_catalog(variant(arch, kernel("run", parameters, **facts))).kernel("toy")

    return load

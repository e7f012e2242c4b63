"""vLLM has one platform in a process, so these tests run on the GPU if there is one, and else on
the host. Set CUDA_VISIBLE_DEVICES to nothing for the host's on a machine with a GPU."""

import importlib.util
import os
from pathlib import Path

import pytest

import cubinet
from cubinet._calls.operation import OPERATIONS
from cubinet._calls.signatures import Signature
from cubinet._loader.catalog import Catalog
from tests.support.catalogs import read_variants
from tests.support.gpus import compute_capability

from ..emulation import emulate

VARIANTS = read_variants(Path(__file__).with_name("variants.toml"))

if importlib.util.find_spec("vllm"):
    os.environ |= {
        "CUBINET_VLLM_RECURRENT": "1",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "HF_HUB_OFFLINE": "1",
    }
    if compute_capability() is None:
        # With no device visible, vLLM keeps Triton though it has no driver.
        os.environ |= {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"}
        from . import host

        host.install()
    from cubinet.vllm import register

    register()


@pytest.fixture
def catalog_dir(request, build_variants, device):
    if device == "cpu" and compute_capability():
        pytest.skip("vLLM has taken the GPU")
    arch = request.getfixturevalue("gpu_arch") if device == "cuda" else "sm_90a"
    return build_variants(arch, VARIANTS)


@pytest.fixture
def runtime(request, catalog_dir, device, monkeypatch):
    """The package whose kernels run. The plugin finds the catalog as a server would."""
    monkeypatch.setenv("CUBINET_CATALOG", str(catalog_dir))
    if device == "cuda":
        return cubinet
    fake = request.getfixturevalue("fake_runtime")
    emulate(monkeypatch, fake)
    for name, operation in OPERATIONS.items():
        monkeypatch.setattr(cubinet._ops, name, emulated(operation))

    def require(catalog, *needs):
        try:
            fake.Catalog.open(catalog._folder)._require(*needs)
        except fake.KernelNotFound as error:
            raise cubinet.KernelNotFound(str(error), error.command) from None

    monkeypatch.setattr(Catalog, "_require", require)
    return fake


def emulated(operation):
    signature = Signature(operation.function, without=())
    return lambda *args, **keywords: operation.call(signature.bind(args, keywords))

"""What all the tests share: the `gpu` marker, seeded hypothesis, and real catalogs."""

import fcntl
import functools
import os
import shutil
import subprocess
import sys
import sysconfig
import zlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parents[1]

settings.register_profile(
    "cubinet",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("cubinet")

# Processes that the tests start run this checkout too, in whatever folder.
_inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
os.environ["PYTHONPATH"] = os.pathsep.join(
    map(os.path.abspath, [ROOT / "runtime", ROOT / "build_tool", *_inherited])
)


@functools.cache
def compute_capability():
    """That of GPU 0, or None. Another process asks, so that this one can still fork."""
    probe = (
        "from cuda.bindings import driver as d\n"
        "assert not d.cuInit(0)[0]\n"
        "for part in 'MAJOR', 'MINOR':\n"
        "    name = 'CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_' + part\n"
        "    print(d.cuDeviceGetAttribute(getattr(d.CUdevice_attribute, name), 0)[1])\n"
    )
    result = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True)
    return None if result.returncode else tuple(map(int, result.stdout.split()))


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and compute_capability() is None:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU and its driver"))


@pytest.fixture(scope="session")
def gpu_arch():
    """The best target for GPU 0."""
    if compute_capability() is None:
        pytest.skip("needs an NVIDIA GPU and its driver")
    major, minor = compute_capability()
    return "sm_90a" if major == 9 else f"sm_{major}{minor}"


@pytest.fixture(scope="session")
def build_catalog(tmp_path_factory):
    """Builds the text of a matrix with the real command, and returns the catalog's folder."""
    run_folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        run_folder = run_folder.parent
    cache = os.environ.get("CUBINET_CACHE") or run_folder / "cache"

    @functools.cache
    def build(matrix_toml, *, templates=None, compiler=None):
        folder = tmp_path_factory.mktemp("catalog")
        matrix, catalog = folder / "cubinet.toml", folder / "artifacts"
        matrix.write_text(matrix_toml)
        command = [sys.executable, "-m", "cubinet_build", "build", matrix, "-o", catalog]
        command += ["--cache", cache]
        command += ["--templates", templates] if templates else []
        command += ["--compiler", compiler] if compiler else []
        # Workers that need the same matrix take turns, and all but the first find it in the cache.
        with open(run_folder / f"{zlib.crc32(matrix_toml.encode())}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            result = subprocess.run(command, capture_output=True, text=True)
        if compiler and "was not found: pip install" in result.stderr:
            pytest.skip(f"needs {compiler}")
        if result.returncode:
            pytest.fail(f"the build failed:\n{result.stderr}", pytrace=False)
        return catalog

    return build


@pytest.fixture(scope="session")
def machine_code():
    """Disassembles a cubin."""
    in_wheel = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/nvdisasm")
    program = next(in_wheel, None) or shutil.which("nvdisasm") or pytest.skip("needs nvdisasm")
    command = [program, "--print-code", "--no-dataflow"]
    return lambda cubin: subprocess.check_output([*command, cubin], text=True)

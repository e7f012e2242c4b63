"""Finding a compiler: nvcc from NVIDIA's wheels or a toolkit, or NVRTC with ptxas."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from cubinet._format.misses import CUDA_13

from ..errors import BuildError, UsageError, itemized
from .failures import outside_cause

LEAST_CUDA = 12
INSTALL_NVCC = "pip install 'cubinet[cu13]' for nvcc (needs gcc, and driver 580 or newer to run)"
INSTALL_NVRTC = "pip install 'cubinet[cu12]' for NVRTC (no gcc, and driver 525 or newer to run)"

# Anything else, such as NVCC_APPEND_FLAGS or CPATH, would change a cubin behind the cache's back.
_INHERITED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "HOME", "NVCC_CCBIN")
_NO_HOST_COMPILER = re.compile(r"No such file or directory|cannot execute|[Cc]annot find compiler")


@dataclass(frozen=True)
class Compiler:
    kind: str  # "nvcc" or "nvrtc"
    version: str
    identity: str  # all that tells it from another, for the cache key
    program: Path  # nvcc, or the ptxas that follows NVRTC
    include: tuple[Path, ...]  # its own headers
    library: Path | None = None  # NVRTC

    @property
    def name(self) -> str:
        return f"{self.kind} {self.version}"

    @property
    def least_driver(self) -> int:
        """A cubin runs on every driver of its CUDA major; counted as cuDriverGetVersion does."""
        return int(self.version.partition(".")[0]) * 1000

    def __str__(self) -> str:
        return f"{self.name} ({self.library or self.program})"


def find_compiler(choice: str | None = None, *, cuda_12: bool = False) -> Compiler:
    """`choice` is "nvcc", "nvrtc", the path of an nvcc, or None for the best one here.

    With `cuda_12` the best one must make cubins that run on drivers older than 580.
    """
    if choice is None and cuda_12:
        compiler = find_nvrtc() or next((c for c in _each_nvcc() if c.least_driver < CUDA_13), None)
        advice = (
            f"the catalog or trace is for CUDA 12, and no such compiler is here: {INSTALL_NVRTC}"
        )
    elif choice is None:
        # Who installed the cu12 extra wants CUDA 12, even with a toolkit on the PATH.
        wants_cuda_12 = (package_version("cuda-bindings") or "").startswith("12.")
        compiler = (find_nvrtc() if wants_cuda_12 else None) or find_nvcc() or find_nvrtc()
        advice = f"no CUDA compiler was found. Either\n  {INSTALL_NVCC}\n  {INSTALL_NVRTC}"
    elif choice.lower() == "nvcc":
        compiler, advice = find_nvcc(), f"nvcc was not found: {INSTALL_NVCC}"
    elif choice.lower() == "nvrtc":
        compiler, advice = find_nvrtc(), f"NVRTC with ptxas was not found: {INSTALL_NVRTC}"
    elif program := shutil.which(choice):
        return _nvcc(Path(program).absolute())
    else:
        raise UsageError(f"--compiler: {choice!r} is not nvcc, nvrtc or the path of an nvcc")
    if compiler is None:
        raise BuildError(advice)
    return compiler


def find_nvcc() -> Compiler | None:
    return next(_each_nvcc(), None)


def _each_nvcc() -> Iterator[Compiler]:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    candidates = [
        _package_file("nvidia-cuda-nvcc", "nvidia/cu13/bin/nvcc"),
        *(Path(home, "bin", "nvcc") for home in homes if home),
        "nvcc",
    ]
    programs = (shutil.which(candidate) for candidate in candidates if candidate)
    return (_nvcc(Path(program).absolute()) for program in programs if program)


def find_nvrtc() -> Compiler | None:
    library = _package_file("nvidia-cuda-nvrtc-cu12", "nvidia/cuda_nvrtc/lib/libnvrtc.so.12")
    tools = _package_file("nvidia-cuda-nvcc-cu12", "nvidia/cuda_nvcc")
    runtime = _package_file("nvidia-cuda-runtime-cu12", "nvidia/cuda_runtime/include")
    cccl = _package_file("nvidia-cuda-cccl-cu12", "nvidia/cuda_cccl/include")
    if not (library and tools and runtime and cccl):
        return None
    version = metadata.version("nvidia-cuda-nvrtc-cu12")
    identity = f"nvrtc {version}, ptxas {metadata.version('nvidia-cuda-nvcc-cu12')}"
    include = (runtime, cccl, tools / "include")
    return Compiler("nvrtc", version, identity, tools / "bin" / "ptxas", include, library)


def package_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def compiler_environment() -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
    return inherited | {"LC_ALL": "C"}


def _package_file(package: str, name: str) -> Path | None:
    if package_version(package) is None:
        return None
    path = Path(str(metadata.distribution(package).locate_file(name))).resolve()
    return path if path.exists() else None


def _nvcc(program: Path) -> Compiler:
    def ask(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=compiler_environment() | {"TMPDIR": tempfile.gettempdir()},
        )

    banner = ask("--version").stdout
    version = re.search(r"^nvcc:.*\bV(([0-9]+)\.[0-9]+\.[0-9]+)", banner, re.DOTALL)
    if not version:
        raise BuildError(f"{program} is not nvcc: `--version` does not say so")
    if int(version[2]) < LEAST_CUDA:
        raise BuildError(f"{program} is older than CUDA {LEAST_CUDA}: {INSTALL_NVCC}")
    # A dry run shows where the toolkit's headers are, and that nvcc can start its host compiler.
    steps = ask("--dryrun", "-cubin", "kernel.cu")
    if steps.returncode:
        complaint = [line for line in steps.stderr.splitlines() if not line.startswith("#$")]
        advice = outside_cause(steps.returncode, steps.stderr)
        if not advice and _NO_HOST_COMPILER.search("\n".join(complaint)):
            advice = [f"nvcc needs gcc and g++ on the PATH. Without them, {INSTALL_NVRTC}"]
        heading = f"{program} does not work, and ended with {steps.returncode}:"
        raise BuildError(itemized(heading, complaint, *advice))
    folders = re.findall(r'^#\$ INCLUDES="-I([^"]+)"', steps.stderr, re.MULTILINE)
    include = tuple(Path(folder).resolve() for folder in folders)
    return Compiler("nvcc", version[1], banner, program, include)

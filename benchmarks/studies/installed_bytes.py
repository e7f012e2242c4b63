"""The bytes that a server installs for cubinet, and for FlashInfer with its JIT.

    python -m benchmarks.studies.installed_bytes dist/*.whl

The arguments are cubinet's wheel and a catalog's. Needs a package index, and no GPU.
"""

import argparse
import subprocess
import sys
import tempfile
import venv
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

FLASHINFER = "flashinfer-python==0.7.8"
# The part of the CUDA toolkit with which it can compile attention. It needs the system's g++ too.
TOOLKIT = "cuda-toolkit[nvcc,cudart,cccl]==13.0.*"
# The server has the first anyway. FlashInfer requires the second, which attention does not use.
LEFT_OUT = {"torch": "2.13.0", "nccl_extensions": "0.2.0"}


class Environment:
    """An empty virtual environment, in which those of LEFT_OUT count as installed."""

    def __init__(self, folder: Path) -> None:
        venv.create(folder, symlinks=True)
        self._python = folder / "bin" / "python"
        (self._packages,) = folder.glob("lib/python*/site-packages")
        for name, version in LEFT_OUT.items():
            placeholder = self._packages / f"{name}-{version}.dist-info"
            placeholder.mkdir()
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            (placeholder / "METADATA").write_text(metadata)

    def install(self, requirements: Sequence[str]) -> dict[str, int]:
        """The bytes of each distribution that this adds, without bytecode."""
        before = self._sizes()
        pip = [sys.executable, "-I", "-m", "pip", "--python", str(self._python)]
        subprocess.run([*pip, "install", "--quiet", "--no-compile", *requirements], check=True)
        return {name: size for name, size in self._sizes().items() if name not in before}

    def _sizes(self) -> dict[str, int]:
        return {
            f"{each.name} {each.version}": sum(
                Path(file.locate()).stat().st_size for file in each.files or ()
            )
            for each in distributions(path=[str(self._packages)])
        }


def report(title: str, sizes: dict[str, int]) -> None:
    print(f"{title}: {sum(sizes.values()) / 1e6:.1f} MB in {len(sizes)} distributions")
    for name, size in sorted(sizes.items(), key=lambda item: -item[1]):
        print(f"{size / 1e6:10.1f}  {name}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", nargs="+", type=Path)
    wheels = [str(wheel.absolute()) for wheel in parser.parse_args().wheels]
    with tempfile.TemporaryDirectory() as work:
        report("cubinet and its catalog", Environment(Path(work, "ours")).install(wheels))
        peer = Environment(Path(work, "peer"))
        report("FlashInfer", peer.install([FLASHINFER]))
        report("the toolkit for its JIT", peer.install([TOOLKIT]))


if __name__ == "__main__":
    main()

"""An exported library, compiled and loaded into this process, for benchmarks and tests."""

import ctypes
import subprocess
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from cubinet_build.compile.compilers import find_compiler
from cubinet_build.driver import device_info
from cubinet_build.export import Library
from cubinet_build.export.c_files import c_files
from cubinet_build.export.description import read_description
from cubinet_build.export.freezing import FrozenLibrary
from cubinet_build.export.symbolic.expressions import is_float

LAYERS = Path(__file__).parents[2] / "examples" / "export" / "layers.py"
C99 = "gcc", "-std=c99"


class Workspace(ctypes.Structure):
    _fields_ = ("address", ctypes.c_uint64), ("bytes", ctypes.c_size_t), ("is_zeroed", ctypes.c_int)


@cache
def cuda_headers() -> Path:
    return next(folder for folder in find_compiler().include if (folder / "cuda.h").is_file())


def layers_for_this_gpu() -> Library:
    """A call of every operation."""
    (layers,), gpu = read_description(LAYERS), device_info(0)
    library = Library(layers.name, gpu=gpu.arch, sm_count=gpu.sm_count)
    library.calls = layers.calls
    return library


def write_files(frozen: FrozenLibrary, folder: Path) -> Path:
    """Returns the source."""
    for name, text in c_files(frozen).items():
        (folder / name).write_text(text)
    return folder / f"{frozen.library.name}.c"


def shared_object(source: Path, *more: object, compiler: Sequence[str] = C99) -> Path:
    """`more` are further sources and flags."""
    flags = "-O2", "-shared", "-fPIC", "-isystem", cuda_headers()
    command = *compiler, *flags, source, *more, "-o", source.with_suffix(".so")
    subprocess.run([*map(str, command)], check=True)
    return source.with_suffix(".so")


def on_the_driver(path: Path) -> ctypes.CDLL:
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(path))


class Exported:
    """Its functions return their `CUresult`."""

    def __init__(self, frozen: FrozenLibrary, code: ctypes.CDLL) -> None:
        self.frozen, self.code, self.kernels = frozen, code, ctypes.c_void_p()
        self.functions = {function.name: function for function in frozen.functions}

    def __getitem__(self, name: str) -> Any:
        return getattr(self.code, f"{self.frozen.library.name}_{name}")

    def load(self) -> int:
        return int(self["load"](ctypes.byref(self.kernels)))

    def explain(self, status: int) -> str:
        self["explain"].restype = ctypes.c_char_p
        return str(self["explain"](status).decode())

    def call(
        self,
        name: str,
        stream: int,
        addresses: Mapping[str, int],
        sizes: Mapping[str, Any],
        workspace: Workspace,
    ) -> int:
        function = self.functions[name]
        pointers = (ctypes.c_uint64(addresses[each]) for each in function.operands)
        numbers = (
            (ctypes.c_double if is_float(each) else ctypes.c_int64)(sizes[each.name])
            for each in function.variables
        )
        return int(
            self[name](self.kernels, ctypes.c_void_p(stream), *pointers, *numbers, workspace)
        )

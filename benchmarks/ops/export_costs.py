"""What each operation's exported call costs the host, beside the bare cuLaunchKernelEx in it.

    python -m benchmarks.ops.export_costs [CATALOG]

Needs a GPU, gcc, and a catalog of the default matrix (./artifacts unless named).
"""

import argparse
import ctypes
import math
import statistics
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from cuda.bindings import driver as cuda

from cubinet_build.driver import call
from cubinet_build.export.freezing import FrozenLibrary, Function, freeze
from cubinet_build.export.symbolic.expressions import value_at

from .exported import (
    Exported,
    Workspace,
    layers_for_this_gpu,
    on_the_driver,
    shared_object,
    write_files,
)

SIZES = {"batch": 4, "tokens": 128, "pages": 64, "width": 8, "slots": 8}
# Short enough that the driver's queue never fills, which would time the GPU instead.
CALLS_A_ROUND = 100
ROUNDS = 21


def compile_timers(frozen: FrozenLibrary, folder: Path) -> Path:
    write_files(frozen, folder)
    template = jinja2.Template(Path(__file__).with_suffix(".c.j2").read_text())
    source = folder / "timers.c"
    source.write_text(template.render(name=frozen.library.name, functions=frozen.functions) + "\n")
    return shared_object(source)


def zeros(size: int) -> int:
    address = call(cuda.cuMemAlloc, size)
    call(cuda.cuMemsetD8, address, 0, size)
    return int(address)


def microseconds(timers: Mapping[str, Callable[[int], float]]) -> dict[str, float]:
    """The median cost of each. They take turns, so that a change in the clock hits all alike."""
    rounds: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(ROUNDS):
        for name, timer in timers.items():
            call(cuda.cuCtxSynchronize)
            rounds[name].append(timer(CALLS_A_ROUND))
    if min(map(min, rounds.values())) < 0:
        raise SystemExit("a call failed")
    return {name: statistics.median(times) for name, times in rounds.items()}


def costs(exported: Exported, function: Function, stream: int) -> dict[str, float]:
    point = {each: SIZES[each.name] for each in function.variables}
    elements = (
        math.prod(value_at(size, point) for size in operand.shape)
        for operand in function.operands.values()
    )
    addresses = [zeros(8 * count) for count in elements]
    pointers = (ctypes.c_uint64 * len(addresses))(*addresses)
    sizes = (ctypes.c_int64 * len(point))(*point.values())
    workspace = zeros(size := exported.frozen.workspace_bytes), size
    code, timer = exported.code, exported.code[f"time_{function.name}"]
    timer.restype = code.time_bare.restype = ctypes.c_double

    def time_call(is_zeroed: bool, count: int) -> Any:
        arguments = exported.kernels, ctypes.c_void_p(stream), pointers, sizes
        return timer(count, *arguments, Workspace(*workspace, is_zeroed))

    call(cuda.cuCtxSynchronize)
    code.keep(True)
    time_call(True, 1)
    code.keep(False)
    timers = {"zeroed": partial(time_call, True), "clearing": partial(time_call, False)}
    return microseconds({"bare": code.time_bare, **timers})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalog", nargs="?", type=Path, default=Path("artifacts"))
    frozen = freeze(layers_for_this_gpu(), parser.parse_args().catalog)
    call(cuda.cuCtxSetCurrent, call(cuda.cuDevicePrimaryCtxRetain, 0))
    with tempfile.TemporaryDirectory() as folder:
        exported = Exported(frozen, on_the_driver(compile_timers(frozen, Path(folder))))
    if status := exported.load():
        raise SystemExit(exported.explain(status))
    stream = int(call(cuda.cuStreamCreate, 1))
    print(f"{'call':12} {'bare launch':>11} {'zeroed workspace':>18} {'clearing it':>18}")
    for function in frozen.functions:
        bare, *others = costs(exported, function, stream).values()
        cells = (f"{each:7.2f} µs {each / bare:5.2f} ×" for each in others)
        print(f"{function.name:12} {bare:8.2f} µs", *cells, flush=True)


if __name__ == "__main__":
    main()

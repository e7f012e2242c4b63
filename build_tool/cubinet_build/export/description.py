"""What a user writes: a library's calls, and the numbers that vary from call to call."""

from __future__ import annotations

import numbers
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from cubinet import Error
from cubinet._format.targets import parse_target
from cubinet.planning import Plan, Planner

from ..errors import BuildError
from .names import checked_name
from .symbolic.expressions import Node
from .symbolic.symbols import Symbol

Describe = TypeVar("Describe", bound=Callable[..., Any])

FIXED_PARAMETERS = "kernels", "stream", "workspace"  # of every call

_OWN_NAMES = "kernels", "workspace", "load", "unload", "workspace_bytes", "explain"
_HEADERS = "cuda", "math", "stdarg", "stddef", "stdint", "stdio", "stdlib", "string"  # it includes
_MOST_INTEGER = 2**63 - 1


class Size(Symbol):
    """An integer that the C caller gives, from `least` to `most`."""

    def __init__(self, name: str, most: int, *, least: int = 0) -> None:
        ends = _checked_ends(name, least, most, numbers.Integral, _MOST_INTEGER)
        super().__init__(Node(name, tuple(map(int, ends))))  # type: ignore[arg-type]


class Real(Symbol):
    """A `double` that the C caller gives, from `least` to `most`, such as a layer's scale."""

    def __init__(self, name: str, *, least: float, most: float) -> None:
        ends = _checked_ends(name, least, most, numbers.Real, sys.float_info.max)
        super().__init__(Node(name, tuple(map(float, ends))))  # type: ignore[arg-type]


def _checked_ends(name: str, least: Any, most: Any, kind: type, limit: float) -> tuple[Any, Any]:
    checked_name(name, "a number", FIXED_PARAMETERS)
    for end in least, most:
        if isinstance(end, bool) or not isinstance(end, kind) or not abs(end) <= limit:  # type: ignore[arg-type]
            wanted = "integers of 64 bits" if kind is numbers.Integral else "finite numbers"
            raise BuildError(f"the bounds of {name} must be {wanted}, not {end!r}")
    if least >= most:
        raise BuildError(f"{name} cannot vary from {least} to {most}: least must be below most")
    return least, most


@dataclass(frozen=True)
class OperationCall:
    operation: Callable[..., Any]
    arguments: Mapping[str, Any]

    def plan(self, planner: Planner) -> Plan:
        return planner.operation(self.operation, self.arguments)


@dataclass(frozen=True)
class KernelCall:
    family: str
    axes: Mapping[str, object]
    name: str | None
    describe: Callable[..., Any]

    def plan(self, planner: Planner) -> Plan:
        return planner.kernel(self.family, self.axes, self.name, self.describe)


class Library:
    """Becomes `name`.h and `name`.c, for a GPU such as "h100" that has `sm_count` SMs."""

    def __init__(self, name: str, *, gpu: str, sm_count: int) -> None:
        self.name = checked_name(name, "a library", _HEADERS)
        self.capability = parse_target(gpu).capability
        if type(sm_count) is not int or not 0 < sm_count < 2**16:
            raise BuildError(f"sm_count must be the GPU's number of SMs, not {sm_count!r}")
        self.gpu, self.sm_count = gpu, sm_count
        self.calls: dict[str, OperationCall | KernelCall] = {}

    def add(self, name: str, operation: Callable[..., Any], /, **arguments: Any) -> None:
        """Adds a call of an operation, such as `cubinet.append_kv`, on `Array`s."""
        self.calls[self._new_name(name)] = OperationCall(operation, arguments)

    def kernel(
        self, family: str, axes: Mapping[str, object] | None = None, name: str | None = None
    ) -> Callable[[Describe], Describe]:
        """Decorates a function that is given a kernel's facts, and returns the grid and the
        arguments of its launch. The call has that function's name."""
        if not isinstance(family, str) or not isinstance(axes, Mapping | None):
            raise BuildError('write @library.kernel("FAMILY", {"AXIS": VALUE, ...})')

        def add(describe: Describe) -> Describe:
            call = KernelCall(family, {**(axes or {})}, name, describe)
            self.calls[self._new_name(describe.__name__)] = call
            return describe

        return add

    def _new_name(self, name: str) -> str:
        checked_name(name, "a call", [*_OWN_NAMES, *self.calls])
        checked_name(f"{self.name}_{name}", "a function")
        return name


def read_description(path: Path) -> list[Library]:
    """Runs the file as Python would, and gives the libraries among its globals."""
    sys.path.insert(0, folder := str(path.absolute().parent))
    try:
        found = runpy.run_path(str(path), run_name="__cubinet_export__").values()
    except (Exception, SystemExit) as error:
        raise BuildError(located(error, str(path))) from None
    finally:
        sys.path.remove(folder)
    libraries = [*dict.fromkeys(each for each in found if isinstance(each, Library))]
    if not libraries:
        raise BuildError(f"{path} has no Library among its global variables")
    for place, library in enumerate(libraries):
        checked_name(library.name, "a second library", [each.name for each in libraries[:place]])
    return libraries


def located(error: BaseException, file: str) -> str:
    """What went wrong, after the last line of the file that it passed, if any."""
    steps = traceback.walk_tb(error.__traceback__)
    lines = [f"{file}:{line}: " for frame, line in steps if frame.f_code.co_filename == file]
    kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
    return f"{''.join(lines[-1:])}{kind}{error}"

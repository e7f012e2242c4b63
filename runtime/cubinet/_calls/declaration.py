"""The words in which an operation declares its arguments.

A shape is written as names with spaces between them: "batch heads dim". A name has one size in the
whole call, taken from the first array that has it. "batch+1" is one more than `batch`, "width-1"
is one less than an earlier array's `width`, and "|" separates alternatives. The first array may put
its leading axes in brackets, and the later ones then write "..." for those: "(batch length) heads
dim" and "... heads".
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from typing import Any

HALF = "bf16", "fp16"
FP32_MAX = 3.4e38


@dataclass(frozen=True)
class Memory:
    """What a kernel asks of an array's strides and address."""

    contiguous: bool = True  # along the last axis
    aligned_bytes: int = 1  # the address, and the other strides
    aligned_items: int = 1  # the same, in elements
    forward: bool = False  # no stride is negative


STRIDED = Memory(contiguous=False)
VECTORS = Memory(aligned_bytes=16)  # moved 16 bytes at a time
TILES = Memory(aligned_bytes=16, forward=True)  # as TMA can move them


@dataclass(frozen=True, kw_only=True)
class Argument:
    """One counts as given unless it is None or False."""

    needs: tuple[str, ...] = ()  # the arguments that must be given with it
    excludes: tuple[str, ...] = ()  # and those that must not


@dataclass(frozen=True)
class Input(Argument):
    """An array that is read. Among `dtypes`, an earlier array's name stands for its dtype."""

    dtypes: tuple[str, ...]
    shapes: str
    memory: Memory = Memory()
    _: KW_ONLY
    # Its shapes where the argument of that name is given. The first that applies counts.
    shapes_with: Mapping[str, str] = field(default_factory=dict)
    # Its memory where its last axis is the dimension of that name.
    memory_along: Mapping[str, Memory] = field(default_factory=dict)
    written_with: str | None = None  # the argument that makes the call write to it too
    may_be: str | None = None  # the argument whose very elements it may be, although it is written
    may_be_with: str | None = None  # if so, only where this argument is given


@dataclass(frozen=True)
class Updated(Input):
    """An array that is changed in place."""


@dataclass(frozen=True)
class Result(Updated):
    """An array that the call returns. Unless it is given, it is made with the first dtype."""

    made_with: str | None = None  # the flag without which it is not made


@dataclass(frozen=True)
class Option(Argument):
    """An argument that is not an array."""

    torch_type: str  # in the schema of the PyTorch operator
    wanted: str  # completes "... must be"
    is_valid: Callable[[Any], bool]
    convert: Callable[[Any], Any]

    @property
    def is_flag(self) -> bool:
        return self.torch_type == "bool"


@dataclass(frozen=True)
class Scale(Input):
    """A positive number on the host, or an array of them on the device."""


def flag(**rules: Any) -> Option:
    def is_valid(value: Any) -> bool:
        is_numpy_bool = type(value).__name__ in ("bool", "bool_")
        return is_numpy_bool or (isinstance(value, Integral) and value in (0, 1))

    return Option("bool", "True or False", is_valid, bool, **rules)


def integer(least: int, **rules: Any) -> Option:
    def is_valid(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least

    return Option("SymInt?", f"an integer of at least {least}", is_valid, int, **rules)


def _is_finite(value: Any) -> bool:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return is_number and bool(abs(value) < FP32_MAX)


def _is_positive(value: Any) -> bool:
    return _is_finite(value) and value >= 2.0**-126  # any less is 0 to a kernel


def _is_interval(pair: Any) -> bool:
    try:
        least, most = pair
    except (TypeError, ValueError):
        return False
    return _is_finite(least) and isinstance(most, Real) and 0 <= least <= most


def _as_interval(pair: Any) -> tuple[float, float]:
    least, most = pair
    return float(least), float(most) if most < FP32_MAX else math.inf


FINITE = Option("float?", "a finite number", _is_finite, float)
POSITIVE = Option("float?", "a finite number above 0 in fp32", _is_positive, float)
INTERVAL = Option(
    "float[]", "(min, max) with 0 <= min <= max and a finite min", _is_interval, _as_interval
)
WORKSPACE = Updated(("uint8", "int8"), "workspace_bytes", VECTORS)

"""What `catalog.json` says, as values. `manifest_file` reads and writes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .spellings import AxisValue, format_axes, value_key

FORMAT = 2
TRACE_FORMAT = 1
MANIFEST_NAME = "catalog.json"
CUBIN_FOLDER = "cubins"
CATALOGS_PACKAGE = "cubinet_catalogs"  # a namespace package, with a folder for each packed catalog

# A scalar parameter's type, and its code in the `struct` module.
SCALAR_CODES = {
    "i8": "b",
    "i16": "h",
    "i32": "i",
    "i64": "q",
    "u8": "B",
    "u16": "H",
    "u32": "I",
    "u64": "Q",
    "f32": "f",
    "f64": "d",
    "bool": "?",
}
# The T of a `T*` parameter, and the dtype of the arrays that it takes.
ELEMENT_DTYPES = {
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"fp{bits}" for bits in (16, 32, 64)},
    "bf16": "bf16",
    "e4m3": "fp8_e4m3",
    "bool": "bool",
}
# Every pointer type, and the dtype that it takes (None for any).
POINTER_DTYPES: dict[str, str | None] = {
    f"{qualifier}{pointer}": dtype
    for qualifier in ("", "const ")
    for pointer, dtype in [("pointer", None), *((f"{t}*", d) for t, d in ELEMENT_DTYPES.items())]
}
TENSOR_MAP = "tensor_map"
# Every parameter type, and its size in bytes.
PARAMETER_BYTES = {
    **{name: 1 if name == "bool" else int(name[1:]) // 8 for name in SCALAR_CODES},
    **dict.fromkeys(POINTER_DTYPES, 8),
    TENSOR_MAP: 128,
}


@dataclass(frozen=True)
class Axis:
    values: tuple[AxisValue, ...]
    default: AxisValue | None = None
    wildcard: AxisValue | None = None  # the value whose variants serve any integer

    def find(self, spelling: object) -> AxisValue | None:
        """The allowed value that `spelling` means, if there is one."""
        return self._by_key.get(value_key(spelling))

    @cached_property
    def _by_key(self) -> dict[str, AxisValue]:
        return {value_key(value): value for value in self.values}

    def serving(self, value: AxisValue) -> list[AxisValue]:
        """The values whose variants serve `value`: itself, and then any wildcard."""
        if self.wildcard is not None and type(value) is int:
            return [value, self.wildcard]
        return [value]


@dataclass(frozen=True)
class Exclusion:
    """Variants that cannot exist: those whose every named axis, or arch, has such a value."""

    when: Mapping[str, tuple[AxisValue, ...]]
    reason: str


@dataclass(frozen=True)
class Family:
    interface: int
    axes: Mapping[str, Axis]
    least_arch: str = "sm_75"
    archs: tuple[str, ...] = ()  # the only targets that it builds for; empty for all
    invalid: tuple[Exclusion, ...] = ()

    def why_excluded(self, axes: Mapping[str, AxisValue], arch: str) -> str | None:
        choice = {**axes, "arch": arch}
        for exclusion in self.invalid:
            if all(choice.get(name) in values for name, values in exclusion.when.items()):
                return exclusion.reason
        return None


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str  # a key of PARAMETER_BYTES
    offset: int
    size: int


@dataclass(frozen=True)
class KernelInfo:
    name: str
    parameters: tuple[Parameter, ...]
    threads: int
    registers: int
    shared_bytes: int = 0  # dynamic, as CUBINET_LAUNCH states it
    static_shared_bytes: int = 0
    cluster: tuple[int, int, int] = (1, 1, 1)
    scratch_bytes: int = 0
    dependent_launch: bool = False
    spill_bytes: int = 0
    stack_bytes: int = 0
    facts: Mapping[str, int] = field(default_factory=dict)

    @property
    def total_shared_bytes(self) -> int:
        return self.shared_bytes + self.static_shared_bytes


@dataclass(frozen=True)
class Variant:
    family: str
    axes: Mapping[str, AxisValue]
    arch: str  # canonical, such as "sm_90a"
    compiler: str  # such as "nvcc 13.0.88"
    least_driver: int  # as cuDriverGetVersion counts: 13000 is CUDA 13.0
    digest: str  # SHA-256 of the cubin, in hexadecimal
    size: int
    kernels: tuple[KernelInfo, ...]

    @property
    def name(self) -> str:
        return variant_name(self.family, self.axes, self.arch)

    @property
    def identity(self) -> tuple[object, ...]:
        return variant_identity(self.family, self.axes, self.arch)

    @property
    def path(self) -> str:
        """Where the cubin lies, relative to the catalog."""
        return f"{CUBIN_FOLDER}/{self.digest}.cubin"

    @property
    def total_shared_bytes(self) -> int:
        return max(kernel.total_shared_bytes for kernel in self.kernels)


@dataclass(frozen=True)
class Manifest:
    matrix: Mapping[str, Any]  # the build's own record of what it was asked for; any JSON
    families: Mapping[str, Family]
    variants: tuple[Variant, ...]


def variant_name(family: str, axes: Mapping[str, object], arch: object) -> str:
    """A variant in messages: "decode_attention:head_dim=128,dtype=bf16 for sm_90a"."""
    return f"{family}:{format_axes(axes)}".removesuffix(":") + f" for {arch}"


def variant_identity(family: str, axes: Mapping[str, AxisValue], arch: str) -> tuple[object, ...]:
    """What makes it the same variant in another catalog, whatever the order of its axes."""
    return family, frozenset(axes.items()), arch

"""The unchecked path from argument values to cuLaunchKernelEx.

All that the driver reads lies in one piece of host memory, a frame. The arguments go as one block,
which the driver copies at once, and not one by one.
"""

import ctypes
import operator
import struct
from collections.abc import Sequence
from typing import Any

from .._cuda.device import context_for, device_info, is_current
from .._cuda.driver import cuda, failure, relaxed_capture
from .._errors import ArgumentError
from .._format.manifest import KernelInfo
from .parameters import Packer
from .scratch import Buffer, find_scratch, ready_scratch

Grid = int | Sequence[int]

# A frame: CUlaunchConfig, its CUlaunchAttributes, the call's `extra` list, and the arguments.
_CONFIG = struct.Struct("<3I3II4xQQI4x")
_ATTRIBUTE = struct.Struct("<I4x3I52x")
_EXTRA = struct.Struct("<5QQ")  # and the size that it points to
_GRID = struct.Struct("<3I")
_ADDRESS = struct.Struct("<Q")
_STREAM_AT = 32
_EXTRA_AT = _CONFIG.size + 2 * _ATTRIBUTE.size
_BLOCK_AT = _EXTRA_AT + _EXTRA.size
_CLUSTER_DIMENSION, _PROGRAMMATIC_STREAM_SERIALIZATION = 4, 6  # of CUlaunchAttributeID
_END, _BUFFER_POINTER, _BUFFER_SIZE = 0, 1, 2  # CU_LAUNCH_PARAM_…

_GRID_LIMITS = (2**31 - 1, 65_535, 65_535)


class _Frame:
    __slots__ = ("config", "extra", "grid", "memory", "stream", "stream_handle")

    def __init__(self, info: KernelInfo, attributes: list[bytes], block_bytes: int) -> None:
        self.memory = ctypes.create_string_buffer(_BLOCK_AT + block_bytes)
        base = ctypes.addressof(self.memory)
        threads = (info.threads, 1, 1, info.shared_bytes)
        config = _CONFIG.pack(0, 0, 0, *threads, 0, base + _CONFIG.size, len(attributes))
        self.memory.raw = config + b"".join(attributes)
        extra = _BUFFER_POINTER, base + _BLOCK_AT, _BUFFER_SIZE, base + _BLOCK_AT - 8, _END
        _EXTRA.pack_into(self.memory, _EXTRA_AT, *extra, block_bytes)
        self.extra = base + _EXTRA_AT if block_bytes else 0
        self.config = cuda.CUlaunchConfig(_ptr=base)
        self.stream = cuda.CUstream(_ptr=base + _STREAM_AT)
        self.stream_handle = 0
        self.grid: object = object()


class PreparedLaunch:
    """A kernel on one device. `pack` takes its `constants`, and `run` the rest. Thread-safe."""

    def __init__(self, info: KernelInfo, packer: Packer, function: Any, device: int) -> None:
        self.constants, self.pack = packer.constants, packer.pack
        self._info, self._packer, self._function, self._device = info, packer, function, device
        self._frames: list[_Frame] = []  # those that no thread is using

    def run(
        self,
        grid: Grid,
        stream: int,
        varying: Sequence[object],
        constants: Sequence[bytes],
        scratch_bytes: int,
        like: Any = None,
        workspace: int = 0,
    ) -> None:
        """`like` is one of the call's arrays. `workspace` is the caller's scratch memory, or 0."""
        try:
            frame, is_first = self._frames.pop(), False
        except IndexError:
            frame, is_first = _Frame(self._info, self._attributes(), self._packer.size), True
        try:
            if grid != frame.grid:
                _GRID.pack_into(frame.memory, 0, *checked_grid(grid, self._info))
                frame.grid = grid
            if stream != frame.stream_handle:
                _ADDRESS.pack_into(frame.memory, _STREAM_AT, stream)
                frame.stream_handle = stream
            device, scratch = self._device, None
            if scratch_bytes and not workspace:
                scratch = ready_scratch(frame.stream, device, scratch_bytes)
            # A stream that has its scratch is known to be on the device, and names the context.
            if not is_first and (scratch or is_current(device, stream)):
                scratch = scratch or find_scratch(
                    frame.stream, device, scratch_bytes, like, workspace
                )
                self._submit(frame, varying, scratch, constants)
            else:  # a first launch loads the kernel, which must not spoil a capture
                with context_for(device, stream), relaxed_capture():
                    scratch = find_scratch(frame.stream, device, scratch_bytes, like, workspace)
                    self._submit(frame, varying, scratch, constants)
        finally:
            self._frames.append(frame)

    def _submit(
        self, frame: _Frame, varying: Sequence[object], scratch: Buffer, constants: Sequence[bytes]
    ) -> None:
        packer = self._packer
        values = packer.arrange((*varying, scratch.address, *constants))
        packer.pack_into(frame.memory, _BLOCK_AT, *values)
        (status,) = cuda.cuLaunchKernelEx(frame.config, self._function, None, frame.extra)
        if status:
            raise failure(f"launching {self._info.name}", status)

    def _attributes(self) -> list[bytes]:
        attributes = []
        if self._info.cluster != (1, 1, 1):
            attributes.append(_ATTRIBUTE.pack(_CLUSTER_DIMENSION, *self._info.cluster))
        # Before Hopper a kernel cannot wait for its predecessor, so it is launched as any other.
        if self._info.dependent_launch and device_info(self._device).capability >= (9, 0):
            attributes.append(_ATTRIBUTE.pack(_PROGRAMMATIC_STREAM_SERIALIZATION, 1, 0, 0))
        return attributes


def checked_grid(grid: Any, info: KernelInfo) -> tuple[int, ...]:
    match (grid, 1, 1) if type(grid) is int else grid:  # an operation's grid changes with its sizes
        case (int(x), int(y), int(z)) if 0 < x < 2**31 and 0 < y < 2**16 and 0 < z < 2**16:
            if info.cluster == (1, 1, 1):
                return x, y, z
    try:
        extents = list(map(operator.index, grid if isinstance(grid, Sequence) else (grid,)))
    except TypeError:
        extents = []
    if not 1 <= len(extents) <= 3:
        raise ArgumentError(f"grid must be one, two or three integers, not {grid!r}")
    return checked_extents(extents, info)


def checked_extents(given: Sequence[int], info: KernelInfo) -> tuple[int, ...]:
    """All three of a grid."""
    extents = (*given, 1, 1)[:3]
    for axis, extent, limit, step in zip("xyz", extents, _GRID_LIMITS, info.cluster, strict=True):
        if not 1 <= extent <= limit:
            raise ArgumentError(f"grid's {axis} must be from 1 to {limit}, not {extent}")
        if extent % step:
            raise ArgumentError(
                f"grid's {axis} must be a multiple of {step}, not {extent}: "
                f"{info.name} runs in clusters of {info.cluster} blocks"
            )
    return extents

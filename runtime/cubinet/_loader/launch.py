"""The unchecked path from argument values to cuLaunchKernelEx.

All that the driver reads lies in one piece of host memory, a frame. The arguments go as one block,
which the driver copies at once, and not one by one.
"""

import ctypes
import operator
import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from .._cuda.device import context_for, device_info, is_current
from .._cuda.driver import cuda, failure, relaxed_capture
from .._errors import ArgumentError
from .._format.manifest import KernelInfo
from .parameters import SCRATCH, Packer, check_names
from .scratch import Buffer, find_scratch, ready_scratch

Grid = int | Sequence[int]
# A tensor map's bytes in the block, its values by address, and the place of its array's address.
MapSlot = tuple[slice, Mapping[int, bytes], int]
# A frame's words, the indices of those to rewrite, the driver's call on it, the kernel's name, and
# what must stay alive. A plain tuple unpacks the quickest.
HeldLaunch = tuple[memoryview, list[int], Callable[[], tuple[Any]], str, object]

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
    __slots__ = (
        "block",
        "config",
        "extra",
        "grid",
        "memory",
        "packed",
        "packed_part",
        "stream",
        "stream_handle",
        "words",
    )

    def __init__(self, info: KernelInfo, attributes: list[bytes], packed_span: slice) -> None:
        size = max((p.offset + p.size for p in info.parameters), default=0)
        self.memory = ctypes.create_string_buffer(_BLOCK_AT + size + -size % _ADDRESS.size)
        base = ctypes.addressof(self.memory)
        threads = (info.threads, 1, 1, info.shared_bytes)
        config = _CONFIG.pack(0, 0, 0, *threads, 0, base + _CONFIG.size, len(attributes))
        self.memory.raw = config + b"".join(attributes)
        extra = _BUFFER_POINTER, base + _BLOCK_AT, _BUFFER_SIZE, base + _BLOCK_AT - 8, _END
        _EXTRA.pack_into(self.memory, _EXTRA_AT, *extra, size)
        self.extra = base + _EXTRA_AT if size else 0
        self.config = cuda.CUlaunchConfig(_ptr=base)
        self.stream = cuda.CUstream(_ptr=base + _STREAM_AT)
        # The arguments, as bytes and as pointers. A pointer's offset is a multiple of its size.
        whole = memoryview(self.memory).cast("B")
        self.block = whole[_BLOCK_AT : _BLOCK_AT + size]
        self.packed_part = self.block[packed_span]
        self.words = whole.cast("P")[_BLOCK_AT // _ADDRESS.size :]
        # What the latest launch wrote, which the next one often need not write again.
        self.grid: tuple[int, ...] = ()
        self.packed = b""
        self.stream_handle = 0


class PreparedLaunch:
    """A kernel on one device. `pack` takes its `constants`, and `run` the rest. Thread-safe."""

    def __init__(
        self,
        info: KernelInfo,
        function: Any,
        device: int,
        pointers: Mapping[str, int],
        constants: Collection[str],
        others: Collection[str],
    ) -> None:
        """Between them, the three name every parameter. `pointers` has the place of each among a
        launch's addresses. The `others` are zero, unless a launch gives them as tensor maps.

        A parameter named `scratch` that is in none of them takes the scratch address.
        """
        given = {*pointers, *constants, *others}
        check_names(info, given)
        self.info, self._function, self._device = info, function, device
        packer = Packer(info, constants)
        self.constants, self.pack, self._packed_span = packer.names, packer.pack, packer.span
        word_of = {p.name: p.offset // _ADDRESS.size for p in info.parameters}
        self._pointers = [(word_of[name], place) for name, place in pointers.items()]
        self._scratch_word = None if SCRATCH in given else word_of.get(SCRATCH)
        self._frames: list[_Frame] = []  # those that no thread is using

    def run(
        self,
        grid: tuple[int, ...],
        stream: int,
        packed: bytes,
        addresses: Sequence[int],
        maps: Sequence[MapSlot],
        scratch_bytes: int,
        like: Any = None,
        workspace: int = 0,
    ) -> None:
        """`grid` has three checked extents, and `packed` comes from `pack`.

        `like` is one of the call's arrays. `workspace` is the caller's scratch memory, or 0.
        """
        try:
            frame, is_first = self._frames.pop(), False
        except IndexError:
            frame, is_first = _Frame(self.info, self._attributes(), self._packed_span), True
        try:
            if grid is not frame.grid:
                _GRID.pack_into(frame.memory, 0, *grid)
                frame.grid = grid
            if stream != frame.stream_handle:
                _ADDRESS.pack_into(frame.memory, _STREAM_AT, stream)
                frame.stream_handle = stream
            if packed is not frame.packed:
                frame.packed_part[:] = frame.packed = packed
            words = frame.words  # written after the packed part, which may span them
            for word, place in self._pointers:
                words[word] = addresses[place]
            for span, by_address, place in maps:
                frame.block[span] = by_address[addresses[place]]

            device, scratch = self._device, None
            if scratch_bytes and not workspace:
                scratch = ready_scratch(frame.stream, device, scratch_bytes)
            # A stream that has its scratch is known to be on the device, and names the context.
            if not is_first and (scratch or is_current(device, stream)):
                scratch = scratch or find_scratch(
                    frame.stream, device, scratch_bytes, like, workspace
                )
                self._submit(frame, scratch)
            else:  # a first launch loads the kernel, which must not spoil a capture
                with context_for(device, stream), relaxed_capture():
                    scratch = find_scratch(frame.stream, device, scratch_bytes, like, workspace)
                    self._submit(frame, scratch)
        finally:
            self._frames.append(frame)

    def hold(
        self,
        grid: tuple[int, ...],
        stream: int,
        packed: bytes,
        addresses: Sequence[int],
        scratch_bytes: int,
        changing: Sequence[int],
    ) -> HeldLaunch | None:
        """A launch that `run` has just made, in a frame of its own. `changing` has the places of
        the addresses to rewrite. It serves one thread, in the same stream, context and capture.

        None if a launch takes more than the driver's call: another context, or a graph's scratch.
        """
        word_of = {place: word for word, place in self._pointers}
        if len(word_of) < len(self._pointers) or not word_of.keys() >= {*changing}:
            return None
        frame = _Frame(self.info, self._attributes(), self._packed_span)
        _GRID.pack_into(frame.memory, 0, *grid)
        _ADDRESS.pack_into(frame.memory, _STREAM_AT, stream)
        frame.packed_part[:] = packed
        for place, word in word_of.items():
            frame.words[word] = addresses[place]
        scratch = None  # if the stream outgrows it, it is freed only once nothing holds it
        if scratch_bytes and self._scratch_word is not None:
            if (scratch := ready_scratch(frame.stream, self._device, scratch_bytes)) is None:
                return None
            frame.words[self._scratch_word] = scratch.address
        elif not is_current(self._device, stream):
            return None
        submit = partial(cuda.cuLaunchKernelEx, frame.config, self._function, None, frame.extra)
        indices = [word_of[place] for place in changing]
        return frame.words, indices, submit, self.info.name, (frame, scratch)

    def _submit(self, frame: _Frame, scratch: Buffer) -> None:
        if self._scratch_word is not None:
            frame.words[self._scratch_word] = scratch.address
        (status,) = cuda.cuLaunchKernelEx(frame.config, self._function, None, frame.extra)
        if status:
            raise failure(f"launching {self.info.name}", status)

    def _attributes(self) -> list[bytes]:
        attributes = []
        if self.info.cluster != (1, 1, 1):
            attributes.append(_ATTRIBUTE.pack(_CLUSTER_DIMENSION, *self.info.cluster))
        # Before Hopper a kernel cannot wait for its predecessor, so it is launched as any other.
        if self.info.dependent_launch and device_info(self._device).capability >= (9, 0):
            attributes.append(_ATTRIBUTE.pack(_PROGRAMMATIC_STREAM_SERIALIZATION, 1, 0, 0))
        return attributes


def checked_grid(grid: Any, info: KernelInfo) -> tuple[int, ...]:
    match (grid, 1, 1) if type(grid) is int else grid:  # a grid may change with every launch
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
        if step > 1 and extent % step:
            raise ArgumentError(
                f"grid's {axis} must be a multiple of {step}, not {extent}: "
                f"{info.name} runs in clusters of {info.cluster} blocks"
            )
    return extents

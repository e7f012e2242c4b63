"""A call outside any trace.

JAX shows no stream to launch on, and reuses an array's memory as soon as it is dropped. So a call
waits for its inputs, and then for its kernel.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays.interchange import Layout, dense_strides, not_on_gpu
from .._arrays.kinds import KINDS, LONG_NAMES, DtypeNames, Kind
from .._calls.operation import Operation
from .._cuda.device import context_for
from .._cuda.driver import call as call_driver
from .._cuda.driver import cuda
from .._errors import ArgumentError

_STREAM = 0
_DTYPE_NAMES = DtypeNames()


def call(
    operation: Operation,
    arguments: dict[str, Any],
    arrays: Mapping[str, jax.Array],
    updated: Mapping[str, str],
) -> tuple[jax.Array, ...]:
    """The results, and then the updated arrays, which are copies."""
    buffers = {name: _Buffer(array, name) for name, array in arrays.items()}
    for name, owner in updated.items():
        buffers[name] = _Buffer(jnp.copy(arrays[name]), name) if owner == name else buffers[owner]
    results = operation.call(arguments | buffers)
    _wait_for_kernel(next(iter(buffers.values())).device)
    results = results if isinstance(results, tuple) else (results,) if results else ()
    return tuple(buffer.array for buffer in (*results, *(buffers[name] for name in updated)))


def _wait_for_kernel(device: jax.Device) -> None:
    with context_for(device.local_hardware_id):
        call_driver(cuda.cuStreamSynchronize, _STREAM)


class _Buffer:
    """The memory of a JAX array whose value has been computed."""

    def __init__(self, array: jax.Array, name: str) -> None:
        if array.is_deleted():
            raise ArgumentError(f"{name} has been deleted or donated")
        if len(array.devices()) != 1:
            raise ArgumentError(f"{name} must be on one device, not {len(array.devices())}")
        if not _is_on_gpu(array):
            raise not_on_gpu(name)
        layout = array.format.layout  # None where the backend has no others
        if layout is not None and tuple(layout.major_to_minor) != tuple(range(array.ndim)):
            raise ArgumentError(f"{name} must have the row-major layout, not {layout}")
        self.array = array.block_until_ready()
        (self.device,) = array.devices()


def _is_on_gpu(array: jax.Array) -> bool:
    (device,) = array.devices()
    return bool(device.platform in ("gpu", "cuda") and array.sharding.memory_kind == "device")


class _BufferKind(Kind):
    def __init__(self) -> None:
        self.current_stream = lambda device: _STREAM

    def view(self, buffer: _Buffer, name: str) -> tuple[int, Layout]:
        array = buffer.array
        dtype, device = _DTYPE_NAMES[array.dtype], buffer.device.local_hardware_id
        address = array.unsafe_buffer_pointer() if array.size else 0
        return address, (array.shape, dense_strides(array.shape), dtype, device, False)

    def empty(
        self, like: _Buffer, shape: Sequence[int], dtype: str, name: str, stream: int
    ) -> tuple[Any, int]:
        # Nobody has seen this array yet, so the kernel may still write it. Once JAX has cleared
        # it, none of JAX's queued work uses that memory.
        buffer = _Buffer(jnp.zeros(shape, LONG_NAMES[dtype], device=like.device), name)
        return buffer, self.view(buffer, name)[0]


KINDS[_Buffer] = _BufferKind()

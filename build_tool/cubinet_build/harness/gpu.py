"""The `gpu` that hooks are given: device arrays and one stream, through the driver alone."""

import math
import weakref
from collections.abc import Sequence
from functools import cache
from types import EllipsisType
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import ArrayLike, DTypeLike, NDArray

import cubinet

from ..driver import call
from . import dlpack
from .tensor_cores import peak_flops

# Random arrays repeat one block. Its length is 16 bytes times a prime, so that copies stay aligned
# and yet rows of any width fall on a different part of it each time round.
_RANDOM_BLOCK_BYTES = 16 * 131_071


class DeviceArray:
    """A C-contiguous array in device memory, which is freed with this object."""

    def __init__(self, gpu: "Gpu", shape: Sequence[int], dtype: DTypeLike) -> None:
        self.shape = tuple(int(extent) for extent in shape)
        self.dtype = np.dtype(dtype)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        self.address = int(call(driver.cuMemAlloc, max(self.nbytes, 1)))
        weakref.finalize(self, _free, gpu.stream, self.address).atexit = False
        self._gpu = gpu
        self._tensor = dlpack.describe(
            self.address, self.shape, self.dtype, self.__dlpack_device__()
        )

    def numpy(self) -> NDArray[Any]:
        """A copy on the host, made once all work on the device has finished."""
        self._gpu.synchronize()
        host = np.empty(self.shape, self.dtype)
        if self.nbytes:
            call(driver.cuMemcpyDtoH, host.ctypes.data, self.address, self.nbytes)
        return host

    def __getitem__(self, index: tuple[EllipsisType, slice]) -> "View":
        match index:
            case (EllipsisType(), slice(step=None) as columns):
                kept = range(self.shape[-1])[columns]
                shape = *self.shape[:-1], len(kept)
                return View(self, shape, dlpack.dense_strides(self.shape), kept.start)
        raise IndexError(f"a device array takes only [..., start:stop], not {index!r}")

    def transposed(self) -> "View":
        """With the last two axes swapped."""
        *outer, rows, columns = zip(self.shape, dlpack.dense_strides(self.shape), strict=True)
        shape, strides = zip(*outer, columns, rows, strict=True)
        return View(self, shape, strides)

    def __dlpack__(self, **_options: object) -> object:
        return dlpack.capsule(self._tensor)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA_DEVICE, self._gpu.ordinal


class View:
    """Elements of a device array, to be passed to an operation. Strides and offset count those."""

    def __init__(
        self, array: DeviceArray, shape: tuple[int, ...], strides: tuple[int, ...], offset: int = 0
    ) -> None:
        self.array, self.shape, self.strides, self.offset = array, shape, strides, offset
        address = array.address + offset * array.dtype.itemsize
        device = array.__dlpack_device__()
        self._tensor = dlpack.describe(address, shape, array.dtype, device, strides)

    def numpy(self) -> NDArray[Any]:
        whole = self.array.numpy().ravel()
        strides = [stride * whole.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(whole[self.offset :], self.shape, strides)

    def __dlpack__(self, **_options: object) -> object:
        return dlpack.capsule(self._tensor)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.array.__dlpack_device__()


def _free(stream: int, address: int) -> None:
    # Statuses are dropped: after a kernel's fault every call fails, and the fault is reported.
    _, capture = driver.cuStreamIsCapturing(stream)
    if capture == driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE:
        driver.cuStreamSynchronize(stream)
    driver.cuMemFree(address)


@cache
def _stream_in(current_context: int) -> int:
    """One for the process, because the runtime keeps scratch memory for each stream it meets."""
    return int(call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING))


class Gpu:
    """A device's primary context, made current in this thread, and a stream in it."""

    def __init__(self, ordinal: int = 0) -> None:
        try:
            call(driver.cuInit, 0)
        except (RuntimeError, cubinet.DriverError) as error:
            raise cubinet.DriverError(f"no GPU can be used: {error}") from None
        device = call(driver.cuDeviceGet, ordinal)
        context = call(driver.cuDevicePrimaryCtxRetain, device)
        call(driver.cuCtxSetCurrent, context)
        self.ordinal = ordinal
        self.name: str = call(driver.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()
        self.sm_count = self._attribute("MULTIPROCESSOR_COUNT")
        self.stream = _stream_in(int(context))
        self._random = np.random.default_rng(0)
        self._random_blocks: dict[np.dtype[Any], DeviceArray] = {}

    @property
    def peak_flops(self) -> float | None:
        """Of the tensor cores at the highest clock, in FLOPs a second; None if it is not known."""
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{p}") for p in ("MAJOR", "MINOR"))
        clock_hz = 1e3 * self._attribute("CLOCK_RATE")
        return peak_flops(self.name, (major, minor), self.sm_count, clock_hz)

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> DeviceArray:
        return DeviceArray(self, shape, dtype)

    def array(self, values: ArrayLike) -> DeviceArray:
        """A copy of a host array, complete when this returns."""
        host = np.asarray(values, order="C")
        array = self.empty(host.shape, host.dtype)
        if host.nbytes:
            call(
                driver.cuMemcpyHtoDAsync, array.address, host.ctypes.data, host.nbytes, self.stream
            )
            call(driver.cuStreamSynchronize, self.stream)
        return array

    def normal(self, shape: Sequence[int], dtype: DTypeLike) -> DeviceArray:
        """Standard normal values, filled in on `stream` at the speed of device memory."""
        array = self.empty(shape, dtype)
        block = self._random_block(array.dtype)
        start = 16 * int(self._random.integers(_RANDOM_BLOCK_BYTES // 16))
        filled = min(array.nbytes, _RANDOM_BLOCK_BYTES)
        call(driver.cuMemcpyDtoDAsync, array.address, block.address + start, filled, self.stream)
        while filled < array.nbytes:
            size = min(filled, array.nbytes - filled)
            call(driver.cuMemcpyDtoDAsync, array.address + filled, array.address, size, self.stream)
            filled += size
        return array

    def synchronize(self) -> None:
        call(driver.cuCtxSynchronize)

    def is_usable(self) -> bool:
        """False once a kernel has faulted, which spoils the context for the whole process."""
        (status,) = driver.cuCtxSynchronize()
        return bool(status == driver.CUresult.CUDA_SUCCESS)

    def _attribute(self, name: str) -> int:
        key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(driver.cuDeviceGetAttribute, key, self.ordinal))

    def _random_block(self, dtype: np.dtype[Any]) -> DeviceArray:
        """The block twice over, so that a whole period follows any start in the first half."""
        if dtype not in self._random_blocks:
            values = self._random.standard_normal(_RANDOM_BLOCK_BYTES // dtype.itemsize, np.float32)
            self._random_blocks[dtype] = self.array(np.tile(values.astype(dtype), 2))
        return self._random_blocks[dtype]

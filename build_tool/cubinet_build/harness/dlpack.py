"""Describes device memory in DLPack, which unlike the array interface can name bf16 and e4m3."""

import ctypes
import math
from typing import Any

import numpy as np

from cubinet._format.dlpack import CUDA as CUDA_DEVICE
from cubinet._format.dlpack import ManagedTensor, Tensor
from cubinet._format.dlpack import lend as capsule

__all__ = ["CUDA_DEVICE", "capsule", "dense_strides", "describe"]

_CODE_BY_NAME = {"bfloat16": 4, "float8_e4m3fn": 10}
_CODE_BY_KIND = {"i": 0, "u": 1, "f": 2, "b": 6}


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def describe(
    address: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    device: tuple[int, int],
    strides: tuple[int, ...] | None = None,
) -> ManagedTensor:
    """Of an array that is C-contiguous, or has these strides in elements. It has no deleter."""
    extents = ctypes.c_int64 * len(shape)
    tensor = Tensor(
        data=address,
        device_type=device[0],
        device_id=device[1],
        ndim=len(shape),
        code=_CODE_BY_NAME.get(dtype.name) or _CODE_BY_KIND[dtype.kind],
        bits=8 * dtype.itemsize,
        lanes=1,
        shape=extents(*shape),
        strides=extents(*(strides or dense_strides(shape))),
    )
    return ManagedTensor(tensor)

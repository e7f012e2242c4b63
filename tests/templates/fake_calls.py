"""Calls of the attention operations on arrays whose addresses only the fake driver accepts."""

from contextlib import suppress
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

from cubinet_build.harness import dlpack
from tests.support.samples import CudaArray

BF16, E4M3 = np.dtype(ml_dtypes.bfloat16), np.dtype(ml_dtypes.float8_e4m3fn)
VECTORS = "q", "k", "v", "k_cache", "v_cache", "new_k", "new_v", "out", "out_a", "out_b"
VECTORS += "q_latent", "q_rope", "latent_cache", "rope_cache"
ANY_STRIDES = "lse_out", "lse_a", "lse_b", "positions"

_places = {}  # by an argument's name


class FakeCalls:
    """Calls an operation with one of its valid calls' arguments, changed."""

    def __init__(self, cubinet, driver, operation, catalog, calls):
        self._cubinet, self._driver, self._operation = cubinet, driver, operation
        self._fixed, self._calls = {"stream": 0, "catalog": catalog}, calls

    def __call__(self, call, **changes):
        arguments = self._calls[call] | self._fixed | changes
        function = getattr(self._cubinet, self._operation)
        return function(**{name: _converted(name, value) for name, value in arguments.items()})

    def launched(self, call, **changes):
        """The call's one launch."""
        self._driver.launches.clear()
        self(call, **changes)
        (launch,) = self._driver.launches
        return launch

    def needs_one_plan(self, call, each_change):
        """Asserts that the changed calls share a plan, and launch as plans of their own would."""
        lookup = self._cubinet._calls.lookup
        with mock.patch.object(lookup, "make_plan", wraps=lookup.make_plan) as make_plan:
            launches = [self.launched(call, **changes) for changes in each_change]
        assert make_plan.call_count == 1
        for changes, launch in zip(each_change, launches, strict=True):
            self._cubinet._calls.operation.OPERATIONS[self._operation].forget_plans()
            assert self.launched(call, **changes) == launch

    def refused(self, call, blamed, **changes):
        """Asserts that the changed call is refused by name, also after the valid one has run."""
        with suppress(self._cubinet.KernelNotFound):
            self(call)
        self._driver.launches.clear()
        with pytest.raises(self._cubinet.ArgumentError, match=rf"\b{blamed}\b"):
            self(call, **changes)
        assert not self._driver.launches

    def refuses_wrong_arrays(self, call, name):
        """In place of one array: another dtype, rank, device, alignment or stride."""
        self._driver.capabilities *= 2
        array = self._calls[call][name]
        wrong = [
            np.zeros(array.shape, np.uint64 if name == "slots" else np.int64),
            np.zeros(array.shape, np.float64),
            array[None, None],
            OnHost(np.zeros(array.shape, np.float32)),
            [1, 2],
            on_device(name, array, device=1),
        ]
        if array.itemsize > 1:
            wrong.append(on_device(name, array, offset=1))
        if name in VECTORS:
            wrong.append(on_device(name, array, offset=4 if array.dtype == E4M3 else 8))
        if array.dtype != E4M3:
            if name in VECTORS:
                wrong.append(np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, 4)])[..., :-4])
            if name not in ANY_STRIDES and array.shape[-1] > 1:
                wrong.append(array.repeat(2, -1)[..., ::2])
        for value in wrong:
            self.refused(call, name, **{name: value})

    def refuses_longer_axis(self, call, name, axis):
        array = self._calls[call][name]
        shape = [*array.shape]
        shape[axis] += 16
        self.refused(call, name, **{name: np.zeros(shape, array.dtype)})

    def refuses_overlap(self, call, written, other):
        """The last 16 bytes of the one lie on the first of the other."""
        arrays = self._calls[call]
        moved = on_device(other, arrays[written], offset=16 - arrays[written].nbytes)
        self.refused(call, written, **{written: moved})


class Packed:
    """A contiguous array of a type that only DLPack can name."""

    def __init__(self, like, device=0, offset=0):
        address = CudaArray(device=device, offset=offset).address
        self.device = dlpack.CUDA_DEVICE, device
        self.tensor = dlpack.describe(address, like.shape, like.dtype, self.device)

    def __dlpack__(self, **options):
        return dlpack.capsule(self.tensor)

    def __dlpack_device__(self):
        return self.device


class OnHost:
    def __init__(self, array):
        self.array = array


def on_device(name, like, offset=0, **place):
    """Takes the shape, strides and dtype of a NumPy array. Each name has memory of its own."""
    offset += _places.setdefault(name, len(_places) + 1) << 33
    if like.dtype in (BF16, E4M3):
        return Packed(like, offset=offset, **place)
    return CudaArray(like.shape, like.dtype.str, like.strides, offset=offset, **place)


def array_names(call):
    return [name for name, value in call.items() if isinstance(value, np.ndarray)]


def _converted(name, value):
    if isinstance(value, OnHost):
        return value.array
    return on_device(name, value) if isinstance(value, np.ndarray) else value

"""Runs calls on the GPU through PyTorch, and judges what they wrote."""

import numpy as np

from tests.support.tensors import to_host

from ..mamba import device as mamba
from .family import comparisons

_STRIDED = "x", "out", "weight", "states", "initial_states", "final_states"


def as_given(name, array):
    """A layout: an array's strides and its offset from an aligned address, in elements."""
    return [stride // array.itemsize for stride in array.strides], 0


def shifted(moved):
    """One array begins an element after an aligned address, which no plan can see."""
    return lambda name, array: (as_given(name, array)[0], int(name == moved))


def scattered(seed, unit):
    """With gaps of some `unit` elements. At 1, the axes also come in any order."""
    rng = np.random.default_rng(seed)

    def layout(name, array):
        strides, extent = as_given(name, array)[0], 1
        if name in _STRIDED and (unit == 1 or name != "weight"):
            for axis in rng.permutation(array.ndim) if unit == 1 else np.argsort(strides):
                has_gap = unit == 1 or extent >= unit
                strides[axis] = extent + has_gap * unit * int(rng.integers(3))
                extent = strides[axis] * max(array.shape[axis], 1)
        return strides, unit * int(rng.integers(1, 8))

    return layout


def upload(call, layout=as_given):
    return mamba.Upload(call, layout)


def run(operation, call, layout=as_given):
    """The arrays that the call wrote, by name. It must have changed no other byte."""
    return mamba.run(operation, call, layout=layout)


def written(arguments):
    return {name: to_host(arguments[name]) for name in ("out", "states")}


def check(operation, call, layout=as_given):
    __tracebackhide__ = True
    results = run(operation, call, layout)
    assert_right(call, results)
    return results


def assert_right(call, results):
    __tracebackhide__ = True
    mamba.assert_rows_agree(comparisons.comparisons(call, results))

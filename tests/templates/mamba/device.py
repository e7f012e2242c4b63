"""Runs calls on the GPU through PyTorch, and judges what they wrote."""

import numpy as np

from cubinet_build.harness.accuracy import worst_row_error
from tests.support.tensors import to_device, to_host, torch

from .family import comparisons, sequence_spans

_POISON = 0xFF  # NaN in each floating type, and -1 in int32
_VECTOR_ARRAYS = ("x", "z", "B", "C", "out", "states", "initial_states")


def dense(name, array):
    """A layout: an array's strides and its offset from an aligned address, in elements."""
    return [int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim)], 0


def scattered(seed):
    """Layouts with the axes in any order, gaps between them, and only the alignment needed."""
    rng = np.random.default_rng(seed)

    def layout(name, array):
        unit = 16 // array.itemsize if name in _VECTOR_ARRAYS else 1
        free_axes = array.ndim if name == "dt" else array.ndim - 1
        strides, extent = [1] * array.ndim, 1 if name == "dt" else array.shape[-1]
        for axis in rng.permutation(free_axes):
            strides[axis] = extent + unit * int(rng.integers(3))
            extent = strides[axis] * max(array.shape[axis], 1)
        return strides, unit * int(rng.integers(1, 8))

    return layout


class Upload:
    """A call's arrays as views of one device buffer, with poison between them.

    One buffer makes one copy each way, and each is slow where several workers share a GPU.
    """

    def __init__(self, call, layout=dense, fused=False):
        self.call, self._places, self._size = call, {}, 256
        arrays = {name: value for name, value in call.items() if isinstance(value, np.ndarray)}
        if fused:
            self._fuse({n: arrays.pop(n) for n in ("z", "x", "B", "C", "dt") if n in arrays})
        for name, array in arrays.items():
            strides, offset = layout(name, array)
            self._places[name] = strides, self._size // array.itemsize + offset
            last = sum(
                max(size - 1, 0) * step for size, step in zip(array.shape, strides, strict=True)
            )
            self._reserve((offset + last + 1) * array.itemsize)
        self.image = self.image_of(call)
        self.buffer = to_device(self.image)
        self.arguments = call | {
            name: self.buffer.view(getattr(torch, call[name].dtype.name)).as_strided(
                call[name].shape, *place
            )
            for name, place in self._places.items()
        }

    def image_of(self, call):
        """The buffer's bytes for a call of the same shapes."""
        image = np.full(self._size, _POISON, np.uint8)
        for name in self._places:
            self._view(image, name)[...] = call[name]
        return image

    def results(self, returned=None):
        """Also checks that no other byte of the buffer has changed."""
        image, results = to_host(self.buffer), {}
        for name in self._places.keys() & {"out", "states", "final_states"}:
            results[name] = self._view(image, name).copy()
            self._view(image, name)[...] = self._view(self.image, name)
        assert np.array_equal(image, self.image), "stray writes"
        if self.call.get("return_final_states"):
            results["final_states"] = to_host(returned[1])
        return results

    def _fuse(self, arrays):
        """Side by side in each token's row, as a layer's input projection leaves them. dt comes
        last and one element further on, so that its rows are not aligned."""
        tokens = arrays["dt"].shape[:-1]
        widths = {name: int(np.prod(array.shape[len(tokens) :])) for name, array in arrays.items()}
        row = -(-(sum(widths.values()) + 1) // 8) * 8
        token_strides = [row * int(np.prod(tokens[axis + 1 :])) for axis in range(len(tokens))]
        column = 0
        for name, array in arrays.items():
            assert array.itemsize == 2
            inner = dense(name, array)[0][len(tokens) :]
            self._places[name] = token_strides + inner, self._size // 2 + column + (name == "dt")
            column += widths[name]
        self._reserve(2 * row * int(np.prod(tokens)))

    def _reserve(self, size):
        self._size += size + -size % 256 + 256

    def _view(self, image, name):
        like, (strides, offset) = self.call[name], self._places[name]
        byte_strides = [stride * like.itemsize for stride in strides]
        return np.ndarray(like.shape, like.dtype, image, offset * like.itemsize, byte_strides)


def run(operation, call, **placement):
    """The arrays that the call wrote, by name."""
    upload = Upload(call, **placement)
    return upload.results(operation(**upload.arguments))


def check(operation, call, **placement):
    __tracebackhide__ = True
    results = run(operation, call, **placement)
    assert_right(call, results)
    return results


def assert_right(call, results):
    __tracebackhide__ = True
    assert_rows_agree(comparisons.comparisons(call, results))
    if "states" in call:
        named = call.get("state_slots", range(len([*sequence_spans(call)])))
        others = np.setdiff1d(np.arange(len(call["states"])), named)
        assert same_bits(results["states"][others], call["states"][others]), "other slots changed"


def assert_rows_agree(compared):
    __tracebackhide__ = True
    faults = []
    for name, result, reference, tolerance in compared:
        if worst_row_error(result, reference) > tolerance:
            errors = np.array([*map(worst_row_error, result, reference)])
            wrong = np.flatnonzero(errors > tolerance)
            faults.append(
                f"{name}: {len(wrong)} of {len(errors)} rows err by more than {tolerance}, the "
                f"worst (row {errors.argmax()}) by {errors.max():.3g}; the first are {wrong[:12]}"
            )
    assert not faults, "\n".join(faults)


def same_bits(first, second):
    return first.shape == second.shape and first.tobytes() == second.tobytes()

"""Runs the attention operations' calls on the GPU through PyTorch.

A call is a dataclass of the arguments on the host, whose `written` names those that may change.
"""

from dataclasses import replace

import numpy as np
import pytest

import cubinet
from tests.support.tensors import bits, captured, to_device, to_host, torch

from .decode_attention.family import cases
from .fake_calls import ANY_STRIDES, VECTORS
from .verdict import assert_same_bits, describe


class Runner:
    def __init__(self, operation, make_call, assert_right):
        self._operation, self._make_call, self._assert_right = operation, make_call, assert_right

    def check(self, catalog, subject, arguments=None):
        """Runs a case or a call, compares it with the reference, and returns the finished call."""
        __tracebackhide__ = True
        case = None if hasattr(subject, "written") else subject
        call = self._make_call(case) if case else subject
        after = self.run(catalog, call, arguments)
        self._assert_right(call, after, case)
        return after

    def check_each(self, catalog, subjects):
        """Fails with the names of all that are wrong."""
        failures = {}
        for name, subject in subjects.items():
            try:
                self.check(catalog, subject)
            except AssertionError as failure:
                failures[name] = failure
        if failures:
            pytest.fail(f"wrong: {list(failures)}\n{next(iter(failures.values()))}", pytrace=False)

    def check_strided(self, catalog, case, rng):
        call = self._make_call(case)
        arguments = upload_strided(call, rng)
        try:
            self.check(catalog, call, arguments)
        except AssertionError as failure:
            strides = {name: v.stride() for name, v in arguments.items() if torch.is_tensor(v)}
            failure.add_note(f"{case}\n{strides}")
            raise

    def check_views(self, catalog, call, views):
        """Fills the views with the call's arrays, and runs on them."""
        arguments = upload(call)
        for name, view in views.items():
            arguments[name] = view.copy_(arguments[name])
        self.check(catalog, call, arguments)

    def check_replays(self, catalog, calls, late_copy):
        """One graph runs calls of one shape, whose every input the kernel just before writes."""
        live, arguments = upload_together(calls[-1])
        staged = live.clone()
        with captured() as graph:
            late_copy(live, staged)
            self._launch(catalog, arguments)
        for call in calls:
            staged.copy_(upload_together(call)[0])
            graph.replay()
            self._assert_right(call, finished(call, arguments))

    def check_repeats(self, catalog, call):
        """Fresh results have the same bits, also with a dirty workspace, which this returns."""
        arguments = upload(call)
        first = self.check(catalog, call, arguments)
        workspace = arguments["out"].new_full((cubinet.workspace_bytes(),), 255, dtype=torch.uint8)
        fresh = arguments | {"out": None, "lse_out": None, "return_lse": True}
        results = [self._launch(catalog, fresh, workspace=w) for w in [None] * 5 + [workspace]]
        for out, lse in results:
            assert_same_bits(first, finished(call, {"out": out, "lse_out": lse}))
        return workspace

    def check_layers(self, catalog, call, queries):
        """Back-to-back launches share scratch, and each takes the last one's `out` as `queries`."""

        def run_layers(arguments, between_layers):
            for _ in range(8):
                self._launch(catalog, arguments)
                arguments = arguments | {queries: arguments["out"], "out": arguments[queries]}
                between_layers()

        stepped, replayed = upload(call), upload(call)
        run_layers(stepped, torch.cuda.synchronize)
        with captured() as graph:
            run_layers(replayed, lambda: None)
        graph.replay()
        after = finished(call, stepped)
        assert np.isfinite(after.out).all() and after.out.any()
        assert_same_bits(after, finished(call, replayed))

    def check_streams(self, catalog, case, hog, hogged):
        """Four streams run at once, while the share `hogged` of the SMs is held."""
        expected = [self.check(catalog, replace(case, seed=seed)) for seed in range(4)]
        blank = self._make_call(case)
        jobs = [
            (torch.cuda.Stream(), call, [upload(replace(call, out=blank.out)) for _ in range(3)])
            for call in expected
        ]
        torch.cuda.synchronize()
        for stream, _, repeats in jobs:  # the first call on a stream may wait for memory
            self._launch(catalog, repeats[0], stream=stream)
        hold_back(hog, [stream for stream, *_ in jobs])
        if hogged:
            blocks = int(hogged * torch.cuda.get_device_properties(0).multi_processor_count)
            hog(blocks, 10, torch.cuda.Stream())
        for stream, _, repeats in jobs:
            for arguments in repeats[1:]:
                self._launch(catalog, arguments, stream=stream)
        torch.cuda.synchronize()
        for _, call, repeats in jobs:
            for arguments in repeats:
                assert_same_bits(call, finished(call, arguments))

    def check_spread(self, catalog, call, pool, names):
        """With the named arrays in a `huge_pool`, where each axis in turn spans 2³² elements."""
        for axis in range(getattr(call, names[0]).ndim - 1):
            arguments = upload(call)
            for index, name in enumerate(names):
                dense = arguments[name]
                strides = list(dense.stride())
                strides[axis] = (2**32 // (dense.shape[axis] - 1) // 16 + 1) * 16
                arguments[name] = pool.as_strided(dense.shape, strides, index * 2**20).copy_(dense)
            self._launch(catalog, arguments)
            self._assert_right(call, finished(call, arguments), f"{names} spread along axis {axis}")

    def run(self, catalog, call, arguments=None):
        """Also checks that the call changes no byte of its allocations but those of its results."""
        arguments = arguments or upload(call)
        before = surroundings(arguments, call.written)
        self._launch(catalog, arguments)
        after = surroundings(arguments, call.written)
        # One comparison for all, because each wait is slow where several workers share a GPU.
        if not torch.equal(torch.cat([*before.values()]), torch.cat([*after.values()])):
            spoilt = [name for name in before if not torch.equal(before[name], after[name])]
            raise AssertionError(f"stray writes in the allocations of {spoilt}\n{describe(call)}")
        return finished(call, arguments)

    def _launch(self, catalog, arguments, **more):
        return getattr(cubinet, self._operation)(**arguments, **more, catalog=catalog)


def upload(call):
    return {k: to_device(v) if isinstance(v, np.ndarray) else v for k, v in vars(call).items()}


def finished(call, arguments):
    """The call with what was written to its arguments on the device."""
    return replace(call, **{name: to_host(arguments[name]) for name in call.written})


def allocate(like, *shape):
    """Poisoned memory of an array's type."""
    return to_device(cases.poison(shape, like.dtype))


def upload_together(call):
    """The call's arrays in one buffer, and the arguments as views of it."""
    arrays = {name: v for name, v in vars(call).items() if isinstance(v, np.ndarray)}
    pieces = [np.pad(a.ravel().view(np.int8), (0, -a.nbytes % 256)) for a in arrays.values()]
    buffer = to_device(np.concatenate(pieces))
    arguments = dict(vars(call))
    for (name, array), piece in zip(arrays.items(), buffer.split([*map(len, pieces)]), strict=True):
        dtype = getattr(torch, array.dtype.name)
        arguments[name] = piece[: array.nbytes].view(dtype).view(array.shape)
    return buffer, arguments


def surroundings(arguments, results):
    """The bytes of each allocation, by its first argument's name, with the results blanked."""
    owners, copies = {}, {}
    for name, tensor in arguments.items():
        if torch.is_tensor(tensor):
            owner = owners.setdefault(tensor.untyped_storage().data_ptr(), name)
            if owner == name:
                length = tensor.untyped_storage().nbytes() // tensor.element_size()
                copies[name] = bits(tensor).as_strided((length,), (1,), 0).clone()
            if name in results:
                layout = tensor.shape, tensor.stride(), tensor.storage_offset()
                copies[owner].as_strided(*layout).zero_()
    return {name: copy.view(torch.int8) for name, copy in copies.items()}


def upload_strided(call, rng):
    """Each array as a view of a poisoned buffer, with its axes in any order and gaps between."""
    return {
        name: strided(name, value, rng) if isinstance(value, np.ndarray) else value
        for name, value in vars(call).items()
    }


def strided(name, array, rng):
    unit = 1  # of strides and the offset, in elements
    if name in VECTORS:
        unit = 8 if name == "out" else 16 // array.itemsize
    free_axes = array.ndim if name in ANY_STRIDES and array.ndim > 1 else array.ndim - 1
    strides = [1] * array.ndim
    extent = 1 if free_axes == array.ndim else array.shape[-1]
    for axis in rng.permutation(free_axes):
        strides[axis] = extent + unit * int(rng.integers(3))
        extent = strides[axis] * array.shape[axis]
    offset = unit * int(rng.integers(1, 8))
    buffer = cases.poison((offset + extent + 64,), array.dtype)
    byte_strides = [stride * array.itemsize for stride in strides]
    np.ndarray(array.shape, array.dtype, buffer[offset:].view(np.uint8), 0, byte_strides)[:] = array
    return to_device(buffer).as_strided(array.shape, strides, offset)


def spread_pages(pool, k, v, table):
    """Moves pages to the start of a `huge_pool`, and to 2³¹ and 2³² elements from there.

    Returns K, V, their table, and where each page now lies."""
    pool = pool.view(-1, 2, *k.shape[1:])
    firsts = np.array([2**32, 2**31, 0]) // pool.stride(0)
    homes = (firsts + np.arange(len(k))[:, None]).ravel()[: len(k)].astype(np.int32)
    for page, home in enumerate(homes.tolist()):
        bits(pool[home, 0]).copy_(bits(k[page]))
        bits(pool[home, 1]).copy_(bits(v[page]))
    return pool[:, 0], pool[:, 1], to_device(np.take(homes, table, mode="clip")), homes.tolist()


def gather_pages(cache, homes):
    return torch.stack([bits(cache[home]) for home in homes]).view(cache.dtype)


def hold_back(hog, streams):
    """Delays the streams until much is queued on them, so that their work then runs at once."""
    gate = torch.cuda.Stream()
    hog(1, 4, gate)
    for stream in streams:
        stream.wait_stream(gate)

"""The operations on host memory, so that the adapters' tests need no GPU.

A call first goes through the real runtime on the fake driver, which checks it, selects a variant
and packs a launch. Then the family's float64 reference writes the results.
"""

import ctypes
import sys
from dataclasses import fields, replace
from functools import cache, partial

import ml_dtypes  # noqa: F401 (gives NumPy the names of its types)
import numpy as np

from cubinet import Catalog, _errors
from cubinet._arrays import kinds as _arrays
from cubinet._calls.operation import OPERATIONS
from cubinet_build.spec.hooks import load_module
from tests.support.paths import TEMPLATES

attention_reference = load_module(TEMPLATES / "decode_attention", "reference")
prefill_reference = load_module(TEMPLATES / "prefill_attention", "reference")
latent_reference = load_module(TEMPLATES / "latent_attention", "reference")
delta_reference = load_module(TEMPLATES / "gated_delta_scan", "reference")
append_reference = load_module(TEMPLATES / "append_kv", "reference")
merge_reference = load_module(TEMPLATES / "merge_attention", "reference")
conv_reference = load_module(TEMPLATES / "causal_conv", "reference")
scan_reference = load_module(TEMPLATES / "chunk_scan", "reference")


class HostKind(_arrays.Kind):
    """Has the runtime take NumPy arrays for memory of device 0."""

    def __init__(self):
        self.current_stream = lambda device: 0

    def view(self, array, name):
        strides = tuple(stride // array.itemsize for stride in array.strides)
        dtype = _arrays.DtypeNames()[array.dtype]
        return array.ctypes.data, (array.shape, strides, dtype, 0, False)

    def empty(self, like, shape, dtype, name, stream):
        array = np.empty(shape, _arrays.LONG_NAMES[dtype])
        return array, array.ctypes.data


def emulate(monkeypatch, runtime):
    runtime._arrays.kinds.KINDS[np.ndarray] = HostKind()
    open_catalog = cache(lambda catalog: runtime.Catalog.open(catalog._folder))

    def run(name, write_results, arguments):
        arguments = dict(arguments)
        catalog = arguments.pop("catalog")
        arguments = {key: value for key, value in arguments.items() if value is not None}
        views = {key: shared_with_numpy(value) for key, value in arguments.items()}
        try:
            result = getattr(runtime, name)(**views, catalog=open_catalog(catalog))
        except runtime.Error as error:
            raise getattr(_errors, type(error).__name__)(str(error)) from None
        if result is None:
            return write_results(views)
        parts = result if isinstance(result, tuple) else (result,)
        write_results(views, *parts)
        given = {id(views[key]): value for key, value in arguments.items()}
        like = arguments[next(iter(OPERATIONS[name].arguments))]
        parts = [given[id(part)] if id(part) in given else copy_as(like, part) for part in parts]
        return tuple(parts) if isinstance(result, tuple) else parts[0]

    for name, reference in REFERENCES.items():
        monkeypatch.setattr(OPERATIONS[name], "call", partial(run, name, reference))
    monkeypatch.setattr(Catalog, "supports", lambda self, *ask: open_catalog(self).supports(*ask))


def call_for(reference, arguments, **results):
    names = {field.name for field in fields(reference.Call)}
    return reference.Call(**{n: v for n, v in (arguments | results).items() if n in names})


def store(out, lse, exact_out, exact_lse):
    out[...] = attention_reference.quantise(exact_out, out.dtype)
    if lse is not None:
        lse[...] = exact_lse


def bits(array):
    return array.view(f"u{array.itemsize}")


def attend(arguments, out, lse=None):
    call = call_for(attention_reference, arguments, out=out, lse_out=lse)
    if call.draft_mask is not None:
        call = replace(call, draft_mask=np.ascontiguousarray(call.draft_mask))
    if call.new_k is not None:
        caches, appended = (call.k_cache, call.v_cache), attention_reference.append(call)
        # Only what changes is written, since K and V may be one pool.
        changes = [bits(old) != bits(new) for old, new in zip(caches, appended, strict=True)]
        for old, new, changed in zip(caches, appended, changes, strict=True):
            old[changed] = new[changed]
    store(out, lse, *attention_reference.attend(call))


def prefill(arguments, out, lse=None):
    call = call_for(prefill_reference, arguments, out=out, lse_out=lse)
    store(out, lse, *prefill_reference.attend(call))


def attend_to_latents(arguments, out, lse=None):
    call = call_for(latent_reference, arguments, out=out, lse_out=lse)
    store(out, lse, *latent_reference.attend(call))


def append(arguments):
    call = call_for(append_reference, arguments)
    call.k_cache[...], call.v_cache[...] = append_reference.append(call)


def merge(arguments, out, lse=None):
    call = call_for(merge_reference, arguments, out=out, lse_out=lse)
    store(out, lse, *merge_reference.merge(call))


def scan(arguments, out, final_states=None, reference=scan_reference):
    targets = {"out": out, "final_states": final_states, "states": arguments.get("states")}
    wanted = arguments | {"return_final_states": final_states is not None}
    for name, exact in reference.expected(wanted).items():
        targets[name][...] = exact


REFERENCES = {
    "decode_attention": attend,
    "prefill_attention": prefill,
    "latent_attention": attend_to_latents,
    "gated_delta_scan": partial(scan, reference=delta_reference),
    "gated_delta_step": partial(scan, reference=delta_reference),
    "append_kv": append,
    "merge_attention": merge,
    "causal_conv": partial(scan, reference=conv_reference),
    "causal_conv_step": partial(scan, reference=conv_reference),
    "chunk_scan": scan,
    "scan_step": scan,
}


def is_tensor(value):
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def shared_with_numpy(value):
    if is_tensor(value):
        dtype = _arrays.DtypeNames()[value.dtype]
        address, shape, strides = value.data_ptr(), tuple(value.shape), value.stride()
    elif type(value).__module__.startswith("cubinet._jax."):
        address, (shape, strides, dtype, *_) = _arrays.view(value, "a JAX array")
    else:
        return value
    dtype = np.dtype(_arrays.LONG_NAMES.get(dtype, dtype))
    if 0 in shape:
        return np.empty(shape, dtype)
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_byte * (span * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memory, strides=[step * dtype.itemsize for step in strides])


def copy_as(like, array):
    if is_tensor(like):
        copy = like.new_empty(array.shape, dtype=getattr(sys.modules["torch"], array.dtype.name))
    else:
        dtype = _arrays.DtypeNames()[array.dtype]
        copy, _ = _arrays.KINDS[type(like)].empty(like, array.shape, dtype, "result", 0)
    shared_with_numpy(copy)[...] = array
    return copy

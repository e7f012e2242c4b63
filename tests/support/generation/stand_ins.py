"""The kernels and CUDA graphs for CPU tensors, so that all else can be tested without a GPU."""

import contextlib
from itertools import combinations

import ml_dtypes
import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from cubinet import KernelNotFound
from cubinet._arrays.kinds import LONG_NAMES
from cubinet._calls.checks import is_written
from cubinet._calls.declaration import Input, Result
from cubinet._calls.operation import OPERATIONS
from cubinet._calls.plan import alignments, checked_call
from cubinet_build.spec.hooks import load_module
from tests.runtime.adapters.emulation import REFERENCES
from tests.support.paths import TEMPLATES

from .launches import VARIANTS

decode_reference, prefill_reference, latent_reference, append_reference = (
    load_module(TEMPLATES / family, "reference")
    for family in ("decode_attention", "prefill_attention", "latent_attention", "append_kv")
)

DTYPES = {
    torch.bfloat16: ("bf16", ml_dtypes.bfloat16),
    torch.float16: ("fp16", np.float16),
    torch.float32: ("fp32", np.float32),
    torch.float8_e4m3fn: ("fp8_e4m3", ml_dtypes.float8_e4m3fn),
    torch.int32: ("int32", np.int32),
    torch.int64: ("int64", np.int64),
}


def decode_attention(q, k_cache, v_cache, seq_lens, **keywords):
    def compute(call):
        if call.new_k is not None:
            call.k_cache[...], call.v_cache[...] = decode_reference.append(call)
        call.out[...] = decode_reference.attend(call)[0]

    given = {"q": q, "k_cache": k_cache, "v_cache": v_cache, "seq_lens": seq_lens} | keywords
    given |= {"out": q.new_empty(q.shape), "lse_out": None}
    _run("decode_attention", decode_reference, compute, given)
    return given["out"]


def prefill_attention(q, k, v, seq_lens=None, **keywords):
    def compute(call):
        call.out[...] = prefill_reference.attend(call)[0]

    given = {"q": q, "k": k, "v": v, "seq_lens": seq_lens} | keywords
    given |= {"out": q.new_empty((*q.shape[:-1], v.shape[-1])), "lse_out": None}
    _run("prefill_attention", prefill_reference, compute, given)
    return given["out"]


def latent_attention(q_latent, q_rope, latent_cache, rope_cache, seq_lens, **keywords):
    def compute(call):
        call.out[...] = latent_reference.attend(call)[0]

    given = {"q_latent": q_latent, "q_rope": q_rope, "seq_lens": seq_lens} | keywords
    given |= {"latent_cache": latent_cache, "rope_cache": rope_cache}
    given |= {"out": q_latent.new_empty(q_latent.shape), "lse_out": None}
    _run("latent_attention", latent_reference, compute, given)
    return given["out"]


def append_kv(k_cache, v_cache, new_k, new_v, slots):
    def compute(call):
        call.k_cache[...], call.v_cache[...] = append_reference.append(call)

    given = {"k_cache": k_cache, "v_cache": v_cache, "new_k": new_k, "new_v": new_v, "slots": slots}
    _run("append_kv", append_reference, compute, given)


def operate(name, arguments):
    """Any operation, with the declared arguments by name. Returns its axes and its result."""
    definition = OPERATIONS[name]._definition
    tensors = {key: value for key, value in arguments.items() if torch.is_tensor(value)}
    call = _check(name, tensors, arguments)
    for key, (shape, _, dtype) in call.arrays.items():
        if key not in tensors:
            tensors[key] = torch.empty(shape, dtype=getattr(torch, LONG_NAMES[dtype]))
    results = [n for n, each in definition.arguments.items() if isinstance(each, Result)]
    results = [key for key in results if key in tensors]

    def launch():
        with _disable_current_modes():
            given = {key: value for key, value in arguments.items() if value is not None}
            views = given | {key: _as_numpy(tensor) for key, tensor in tensors.items()}
        REFERENCES[name](views, *(views[key] for key in results))

    launch()
    if Graph.capturing:
        Graph.capturing.nodes.append(launch)
    returned = tuple(tensors[key] for key in results)
    return definition.variant(call), returned if len(returned) > 1 else next(iter(returned), None)


def _run(name, reference, compute, given):
    """The float64 reference, behind the real checks, for the variants of variants.toml alone."""
    tensors = {key: value for key, value in given.items() if torch.is_tensor(value)}
    numbers = {key: value for key, value in given.items() if key not in (*tensors, "catalog")}
    _check(name, tensors, numbers)

    def launch():
        with _disable_current_modes():
            arrays = {key: _as_numpy(tensor) for key, tensor in tensors.items()}
        compute(reference.Call(**arrays, **numbers))

    launch()
    if Graph.capturing:
        Graph.capturing.nodes.append(launch)


def _check(operation, tensors, numbers):
    definition = OPERATIONS[operation]._definition
    declared = {n: each for n, each in definition.arguments.items() if isinstance(each, Input)}
    layouts = {
        name: (tuple(x.shape), x.stride(), DTYPES[x.dtype][0], 0, False)
        for name in declared
        if (x := tensors.get(name)) is not None
    }
    options = {name: numbers.get(name) for name in definition.arguments.keys() - layouts}
    options = {name: value for name, value in options.items() if name not in declared}
    options |= {name: None for name in declared.keys() - layouts if name.endswith("_scale")}
    call, given = checked_call(definition._replace(varying=()), layouts, options)
    for name, least in zip(call.arrays, alignments(definition, call), strict=True):
        assert name not in tensors or tensors[name].data_ptr() % least == 0
    if (axes := definition.variant(call)) not in (None, *VARIANTS[operation]):
        raise KernelNotFound(f"variants.toml lacks {operation} with {axes}")
    for a, b in combinations(tensors, 2):
        if is_written(declared[a], given) or is_written(declared[b], given):
            is_same = tensors[a] is tensors[b] and a == declared[b].may_be
            with _disable_current_modes():
                assert is_same or not np.shares_memory(*map(_as_numpy, (tensors[a], tensors[b])))
    return call


def _as_numpy(tensor):
    """A view of the same memory, with the same strides."""
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.itemsize]
    return tensor.detach().view(bits).numpy().view(DTYPES[tensor.dtype][1])


class NoWaiting(TorchDispatchMode):
    """Refuses the operators with which the host would wait for a GPU."""

    WAITING = "_local_scalar_dense", "item", "is_nonzero", "nonzero", "equal", "lift_fresh"

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator.overloadpacket.__name__ not in self.WAITING, f"{operator} waits"
        return operator(*args, **kwargs or {})


class Graph(NoWaiting):
    """Like a CUDA graph, it replays operators on the very memory that they were captured with."""

    capturing = None

    def __init__(self):
        super().__init__()
        self.nodes = []

    @contextlib.contextmanager
    def capture(self):
        Graph.capturing = self
        try:
            with self:
                yield
        finally:
            Graph.capturing = None

    def replay(self):
        for node in self.nodes:
            node()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        results = super().__torch_dispatch__(operator, types, args, kwargs)

        def node():
            fresh = operator(*args, **kwargs or {})
            for old, new in zip(tree_leaves(results), tree_leaves(fresh), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)

        self.nodes.append(node)
        return results

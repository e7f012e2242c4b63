"""The transformers adapter: on a GPU, or on the CPU with stand-ins for the kernels."""

from collections import namedtuple
from functools import partial
from pathlib import Path

import pytest

import cubinet
from cubinet._calls.operation import OPERATIONS, Operation
from tests.support.catalogs import read_variants

VARIANTS = read_variants(Path(__file__).with_name("variants.toml"))

Launch = namedtuple("Launch", "operation axes catalog")


def count_repeats(monkeypatch, on_gpu, note):
    """A step's later layers repeat the first one's launch, without `decode_attention`. On a GPU
    each calls `note`. On the CPU each becomes a call again, with views like the first one's."""
    from cubinet._transformers import decode

    operation = OPERATIONS["decode_attention"]

    def call_repeatably(arguments, changing):
        if on_gpu:
            repeat = Operation.call_repeatably(operation, arguments, changing)
            note()
            return lambda *tensors: repeat(*tensors) and (note(), True)[1]

        def repeat(*tensors):
            views = {
                name: x.as_strided(arguments[name].shape, arguments[name].stride())
                for name, x in zip(changing, tensors, strict=True)
            }
            return call(arguments | views)

        def call(given):
            given["out"].copy_(decode.decode_attention(**given))
            return True

        call(arguments)
        return repeat

    monkeypatch.setattr(operation, "call_repeatably", call_repeatably)


@pytest.fixture
def prefills(request, monkeypatch):
    """Lists the keywords of the `prefill_attention` calls."""
    from cubinet._transformers import prefill

    from . import stand_ins

    attend = cubinet.prefill_attention
    if not request.node.get_closest_marker("gpu"):
        attend = stand_ins.prefill_attention
        monkeypatch.setattr(prefill, "is_on_gpu", lambda query: True)
        monkeypatch.setattr(cubinet, "append_kv", stand_ins.append_kv)
    calls = []

    def counted(*arrays, **keywords):
        out = attend(*arrays, **keywords)
        calls.append(keywords)
        return out

    monkeypatch.setattr(prefill, "prefill_attention", counted)
    monkeypatch.setattr(cubinet, "prefill_attention", counted)
    return calls


@pytest.fixture
def launches(request, build_variants, monkeypatch, prefills):
    """Registers the adapter, and lists the `decode_attention` calls: on the CPU, their keywords."""
    from cubinet._transformers import decode
    from cubinet.transformers import register

    from . import stand_ins

    if request.node.get_closest_marker("gpu"):
        folder = build_variants(request.getfixturevalue("gpu_arch"), VARIANTS)
        monkeypatch.setenv("CUBINET_CATALOG", str(folder))
        attend = cubinet.decode_attention
    else:
        attend = stand_ins.decode_attention
    calls = []

    def counted(q, k_cache, v_cache, seq_lens, **keywords):
        out = attend(q, k_cache, v_cache, seq_lens, **keywords)
        # A compiled CUDA graph allows no reference to its inner tensors to survive.
        calls.append({} if q.is_cuda else keywords | {"seq_lens": seq_lens})
        return out

    monkeypatch.setattr(decode, "decode_attention", counted)
    monkeypatch.setattr(cubinet, "decode_attention", counted)
    count_repeats(monkeypatch, request.node.get_closest_marker("gpu"), lambda: calls.append({}))
    register()
    return calls


@pytest.fixture
def latent_launches(request, monkeypatch, launches):
    """Lists the shapes of the caches that `latent_attention` was given."""
    from cubinet._transformers import latent

    from . import stand_ins

    on_gpu = request.node.get_closest_marker("gpu")
    attend = cubinet.latent_attention if on_gpu else stand_ins.latent_attention
    calls = []

    def counted(q_latent, q_rope, latent_cache, *others, **keywords):
        out = attend(q_latent, q_rope, latent_cache, *others, **keywords)
        calls.append(latent_cache.shape)
        return out

    monkeypatch.setattr(latent, "latent_attention", counted)
    return calls


@pytest.fixture
def operations(request, build_variants, monkeypatch):
    """Lists every call of an operation: its name, and on the CPU its variant's axes."""
    from cubinet._transformers import prefill

    from . import stand_ins

    on_gpu = request.node.get_closest_marker("gpu")
    if on_gpu:
        folder = build_variants(request.getfixturevalue("gpu_arch"), VARIANTS)
        monkeypatch.setenv("CUBINET_CATALOG", str(folder))
    else:
        monkeypatch.setattr(prefill, "is_on_gpu", lambda query: True)
    calls = []

    def run(operation, launch, values, types, catalog, stream):
        if on_gpu:
            axes, result = None, launch(values, types, catalog, stream)
        else:
            arguments = dict(zip(operation.arguments, values, strict=True))
            axes, result = stand_ins.operate(operation.name, arguments)
        calls.append(Launch(operation.name, axes, catalog))
        return result

    for operation in OPERATIONS.values():
        counted = partial(run, operation, operation._run)
        monkeypatch.setitem(operation.function.__globals__, "run", counted)  # the plain function
        monkeypatch.setattr(operation, "_run", counted)  # the custom operator
    count_repeats(monkeypatch, on_gpu, lambda: calls.append(Launch("decode_attention", None, None)))
    return calls

"""Exported C leaves the bits that the Python call leaves, on a stream and in a graph."""

import ctypes

import pytest

import cubinet
from benchmarks.ops.exported import (
    Exported,
    Workspace,
    layers_for_this_gpu,
    on_the_driver,
    shared_object,
    write_files,
)
from cubinet._arrays.kinds import LONG_NAMES
from cubinet_build.export.freezing import freeze
from cubinet_build.export.symbolic.expressions import value_at
from tests.support.tensors import bits, captured, torch

from .described import LAYER_VARIANTS

pytestmark = pytest.mark.gpu

# The last has the scans cut their sequence, and prefill take its tall tiles.
SIZES = [
    {"batch": 3, "tokens": 5, "pages": 9, "width": 2, "slots": 4},
    {"batch": 37, "tokens": 700, "pages": 2000, "width": 50, "slots": 40},
    {"batch": 1, "tokens": 6000, "pages": 500, "width": 400, "slots": 2},
]


@pytest.fixture(scope="module")
def folder(build_variants, gpu_arch):
    return build_variants(gpu_arch, LAYER_VARIANTS)


@pytest.fixture(scope="module")
def exported(folder, tmp_path_factory):
    torch.zeros(1, device="cuda")  # which makes a context current
    frozen = freeze(layers_for_this_gpu(), folder)
    source = write_files(frozen, tmp_path_factory.mktemp("c"))
    library = Exported(frozen, on_the_driver(shared_object(source)))
    assert not (status := library.load()), library.explain(status)
    yield library
    torch.cuda.synchronize()
    assert library["unload"](library.kernels) == 0


def valid_array(name, dtype, shape, sizes):
    count, options = torch.Size(shape).numel(), {"device": "cuda"}
    match name:
        case "cu_q_lens" | "cu_seq_lens":
            array = torch.arange(count, **options) * sizes["tokens"] // sizes["batch"]
        case "seq_lens":
            array = 16 * sizes["width"] - torch.arange(count, **options)
        case "page_table" | "slots" | "state_slots":
            array = torch.arange(count, **options).flip(0).reshape(shape)
        case "A" | "g":
            array = -torch.rand(shape, **options)
        case "beta":
            array = torch.rand(shape, **options)
        case _:
            array = torch.randn(shape, **options)
    return array.to(getattr(torch, LONG_NAMES[dtype]))


@pytest.mark.parametrize("sizes", SIZES, ids=lambda sizes: f"{sizes['batch']}x{sizes['tokens']}")
def test_every_operation_gives_pythons_bits(exported, folder, sizes):
    torch.manual_seed(0)
    catalog, size = cubinet.Catalog.open(folder), ctypes.c_size_t()
    assert exported["workspace_bytes"](ctypes.byref(size)) == 0
    zeroed = torch.zeros(size.value, dtype=torch.uint8, device="cuda")
    dirty = torch.empty_like(zeroed)

    def in_c(name, arrays, memory):
        stream = torch.cuda.current_stream().cuda_stream
        addresses = {key: array.data_ptr() for key, array in arrays.items()}
        workspace = Workspace(memory.data_ptr(), size.value, memory is zeroed)
        status = exported.call(name, stream, addresses, sizes, workspace)
        assert not status, (name, exported.explain(status))

    for name, function in exported.functions.items():
        point = {variable: sizes[variable.name] for variable in function.variables}
        before = {
            key: valid_array(key, each.dtype, [value_at(n, point) for n in each.shape], sizes)
            for key, each in function.operands.items()
        }
        expected, eager, graphed = ({k: v.clone() for k, v in before.items()} for _ in range(3))
        call = exported.frozen.library.calls[name]
        call.operation(**{**call.arguments, **expected}, catalog=catalog)
        in_c(name, eager, zeroed)
        with captured() as graph:
            in_c(name, graphed, dirty)
        dirty.fill_(0xFF)
        graph.replay()
        torch.cuda.synchronize()
        del graph  # or it would be freed during the next capture, and end that

        for key, array in expected.items():
            assert torch.equal(bits(eager[key]), bits(array)), (name, key)
            assert torch.equal(bits(graphed[key]), bits(array)), (name, key, "in a graph")
            if function.operands[key].is_written:
                assert array.isfinite().all() and not torch.equal(array, before[key]), (name, key)

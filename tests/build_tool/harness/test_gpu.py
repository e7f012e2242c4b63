"""Device arrays, on the stand-in and on a real GPU."""

import ml_dtypes
import numpy as np
import pytest

import cubinet
from cubinet._arrays.kinds import view
from cubinet_build.harness.gpu import Gpu

DTYPES = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
    "fp8_e4m3": ml_dtypes.float8_e4m3fn,
    "int8": np.int8,
    "uint32": np.uint32,
    "bool": np.bool_,
}


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    return Gpu() if request.param == "real" else request.getfixturevalue("fake_gpu")


@pytest.mark.parametrize("name", DTYPES)
def test_an_array_comes_back_and_the_runtime_can_read_it(gpu, name):
    host = (np.arange(24) % 7).astype(DTYPES[name]).reshape(4, 3, 2).T
    array = gpu.array(host)
    assert array.numpy().dtype == host.dtype and np.array_equal(array.numpy(), host)
    assert view(array, "x") == (array.address, ((2, 3, 4), (12, 4, 1), name, 0, False))


def test_columns_are_a_view_that_keeps_its_array(fake, fake_gpu):
    columns = fake_gpu.empty((2, 3, 10), np.float16)[..., 8:]
    (address,) = fake.memory
    assert view(columns, "x") == (address + 16, ((2, 3, 2), (30, 10, 1), "fp16", 0, False))


def test_views_come_back_as_numpy_takes_them(fake_gpu):
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    array = fake_gpu.array(values)
    assert view(array.transposed(), "x")[1][:2] == ((2, 4, 3), (12, 1, 4))
    assert np.array_equal(array.transposed().numpy(), values.swapaxes(1, 2))
    assert np.array_equal(array[..., 1:3].numpy(), values[..., 1:3])


@pytest.mark.parametrize("index", [0, np.s_[:2], np.s_[..., 1], np.s_[..., ::2], np.s_[:, :2]])
def test_other_views_are_refused(fake_gpu, index):
    with pytest.raises(IndexError, match="start:stop"):
        fake_gpu.empty((4, 4, 4), np.int8)[index]


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_arrays_keep_their_shape(gpu, shape):
    assert np.array_equal(gpu.array(np.full(shape, 2.5)).numpy(), np.full(shape, 2.5))


@pytest.mark.parametrize("name", ["bf16", "fp8_e4m3"])
def test_random_arrays_are_normal_and_their_rows_differ(gpu, name):
    first, second = (gpu.normal((40_001, 128), DTYPES[name]).numpy() for _ in range(2))
    last_rows = first[-5000:].astype(np.float32)
    assert abs(last_rows.mean()) < 0.01 and last_rows.std() == pytest.approx(1, abs=0.01)
    assert len({row.tobytes() for row in first}) == len(first)
    assert first[0].tobytes() != second[0].tobytes()


def test_memory_is_freed_with_its_array(fake, fake_gpu):
    array = fake_gpu.empty([10], np.int8)
    assert list(fake.memory) == [array.address]
    del array
    assert not fake.memory


def test_a_fault_is_raised_by_name(fake, fake_gpu):
    assert fake_gpu.is_usable()
    fake.faulted = True
    assert not fake_gpu.is_usable()
    with pytest.raises(cubinet.DriverError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        fake_gpu.synchronize()

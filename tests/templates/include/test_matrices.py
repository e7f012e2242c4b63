"""ldmatrix, stmatrix, movmatrix, mma and wgmma, on a GPU."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.gpu

FORMS = ["plain", "transposed", "registers"]  # in the order of the kernel's enum


def small_integers(*shapes):
    """Their products and sums are exact in fp32, in any order."""
    generator = np.random.default_rng(0)
    return [generator.integers(-8, 9, shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("swizzle", [32, 64, 128])
@pytest.mark.parametrize("name", ["load", "store"])
def test_matrices_move_through_a_swizzled_tile(request, launcher, name, swizzle, count, transposed):
    if name == "store":
        request.getfixturevalue("needs_sm_90")
    source = np.arange(1, 1 + 64 * count, dtype=np.uint16).reshape(count, 8, 8)
    out = np.zeros_like(source)
    launch = launcher("fragments", swizzle=swizzle)
    launch(name, source=source, out=out, count=count, transposed=transposed)
    assert_array_equal(out, source.swapaxes(1, 2) if transposed else source)


def test_transpose_matrix(launcher):
    source = np.arange(64, dtype=np.uint16).reshape(8, 8)
    out = np.zeros_like(source)
    launcher("fragments")("transpose", source=source, out=out)
    assert_array_equal(out, source.T)


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_mma_accumulates(launcher, gpu_arch, name, dtype):
    if gpu_arch == "sm_75":
        pytest.skip("mma needs sm_80")
    a, b, acc = small_integers((16, 16), (8, 16), (16, 8))
    expected = acc + a @ b.T
    launcher("fragments")(f"multiply_{name}", a=a.astype(dtype), b=b.astype(dtype), acc=acc)
    assert_array_equal(acc, expected)


def test_mma_tf32_accumulates_and_drops_the_lowest_bits(launcher, gpu_arch):
    if gpu_arch == "sm_75":
        pytest.skip("mma needs sm_80")
    a, b, acc = small_integers((16, 8), (8, 8), (16, 8))
    expected = acc + a @ b.T
    a, b = ((operand.view(np.uint32) | 0x1FFF).view(np.float32) for operand in (a, b))
    launcher("fragments")("multiply_tf32", a=a, b=b, acc=acc)
    assert_array_equal(acc, expected)


@pytest.mark.parametrize("width", [8, 16, 32, 64, 80, 96, 128, 192, 256])
@pytest.mark.parametrize("swizzle", [32, 64, 128])
@pytest.mark.parametrize(("name", "dtype"), [("fp16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_wgmma_takes_each_form_of_operand(needs_sm_90a, launcher, name, dtype, swizzle, width):
    launch = launcher("warpgroups", dtype=name, swizzle=swizzle)
    a, b = small_integers((128, 80), (width, 80))
    failures = []
    for a_form in range(3):
        for b_form in range(2):
            out = np.full((128, width), np.nan, np.float32)
            operands = {"a": a.astype(dtype), "b": b.astype(dtype)}
            launch(f"multiply_{width}", **operands, out=out, a_form=a_form, b_form=b_form)
            rows, columns = np.nonzero(out != a @ b.T)
            if len(rows):
                failures.append(
                    f"a {FORMS[a_form]}, b {FORMS[b_form]}: {len(rows)} wrong, in rows "
                    f"{rows.min()} to {rows.max()} and columns {columns.min()} to {columns.max()}"
                )
    assert not failures, "\n".join(failures)

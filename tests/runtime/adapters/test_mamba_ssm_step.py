"""`selective_state_update` on the shapes and types that mamba_ssm tests it with, given heads.

There B and C are always fp32, the state has x's type, and the parameters may vary within a head.
"""

from itertools import product

import pytest

from .tensors import HEAD_DIM, Maker, exact, torch

compat = pytest.importorskip("cubinet.compat")

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
# Of each element, relative to its size plus 1: a rounding of the stored type, or a few of fp32.
TOLERANCES = {"bf16": 2**-8, "fp16": 2**-11, "fp32": 2e-5}
QUICK = (16, "bf16"), (32, "fp32")


@pytest.fixture
def catalog_dir(request, build_variants, device, state_size, dtype):
    arch = request.getfixturevalue("gpu_arch") if device == "cuda" else "sm_90a"
    axes = {"head_dim": HEAD_DIM, "state_size": state_size, "dtype": dtype}
    return build_variants(arch, {"scan_step": [axes]})


def call_of(make, batch, heads, groups, state_size, dtype, is_tied):
    def by_head(*outer, inner, dtype=torch.float32):
        drawn = make.normal(*outer, heads, *[1 if is_tied else size for size in inner], dtype=dtype)
        return drawn, (*outer, heads, *inner)

    dt, dt_shape = by_head(batch, inner=[HEAD_DIM], dtype=dtype)
    rate, rate_shape = by_head(inner=[HEAD_DIM, state_size])
    (bias, row_shape), (skip, _) = by_head(inner=[HEAD_DIM]), by_head(inner=[HEAD_DIM])
    return {
        "x": make.normal(batch, heads, HEAD_DIM, dtype=dtype),
        "dt": dt.expand(dt_shape),
        "A": (-1 - rate.sigmoid()).expand(rate_shape),
        "B": make.normal(batch, groups, state_size, dtype=torch.float32),
        "C": make.normal(batch, groups, state_size, dtype=torch.float32),
        "D": skip.expand(row_shape),
        "dt_bias": (bias.sigmoid() - 4).expand(row_shape),
    }


def recurrence(state, z, **call):
    x, dt, a, b, c, skip, bias = map(exact, call.values())
    b, c = (v.repeat_interleave(x.shape[1] // v.shape[1], 1)[:, :, None] for v in (b, c))
    delta = (dt + bias).exp().log1p()[..., None]
    state = (delta * a).exp() * exact(state) + delta * x[..., None] * b
    y = (state * c).sum(-1) + skip * x
    return y if z is None else y * exact(z) * exact(z).sigmoid(), state


@pytest.mark.parametrize(
    ("state_size", "dtype"),
    [
        pytest.param(*variant, marks=[] if variant in QUICK else [pytest.mark.slow])
        for variant in product((16, 32, 64), DTYPES)
    ],
)
@pytest.mark.parametrize("is_tied", [True, False], ids=["tied", "untied"])
@pytest.mark.parametrize("has_indices", [False, True], ids=["in-order", "indices"])
def test_a_step_with_heads(catalog, device, state_size, dtype, is_tied, has_indices):
    make, batch = Maker(device), 16 if has_indices else 2
    near = {"rtol": TOLERANCES[dtype], "atol": TOLERANCES[dtype]}
    for heads, groups, has_z in (32, 1, True), (64, 2, False), (32, 4, True):
        call = call_of(make, batch, heads, groups, state_size, DTYPES[dtype], is_tied)
        call["z"] = make.normal(*call["x"].shape, dtype=DTYPES[dtype]) if has_z else None
        slots = make.table(1, 2 * batch)[0, :batch] if has_indices else None
        state = make.normal(batch * (1 + has_indices), heads, HEAD_DIM, state_size)
        state, used = state.to(DTYPES[dtype]), slice(None) if slots is None else slots.cpu().long()
        wanted_state = exact(state)
        wanted, wanted_state[used] = recurrence(wanted_state[used], **call)
        out = compat.selective_state_update(
            state, **call, dt_softplus=True, state_batch_indices=slots, catalog=catalog
        )
        assert out.dtype == DTYPES[dtype]
        torch.testing.assert_close(exact(out), wanted, **near)
        torch.testing.assert_close(exact(state), wanted_state, **near)

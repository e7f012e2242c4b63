"""The families' Python modules, and the variants that the tests compile and run."""

from pathlib import Path

import pytest

from cubinet_build.spec.hooks import load_module
from tests.support.catalogs import read_variants, variant_name
from tests.support.paths import TEMPLATES

FAMILIES = ("causal_conv", "causal_conv_step")

reference, cases, comparisons = (
    load_module(TEMPLATES / "causal_conv", name) for name in ("reference", "cases", "comparisons")
)
Case, make_call, make_step = cases.Case, cases.make_call, cases.make_step
expected = reference.expected

VARIANTS = read_variants(Path(__file__).with_name("variants.toml"))
every_variant = pytest.mark.parametrize("axes", VARIANTS["causal_conv"], ids=variant_name)

# Fields of a Case, for each kernel of the step and each way to reach a state.
POOLS = {
    "history": {},
    "channels": {"transposed": ("states",)},
    "history-fp32": {"wide": ("states",)},
    "channels-fp32": {"transposed": ("states",), "wide": ("states",)},
}
every_pool = pytest.mark.parametrize("pool", POOLS.values(), ids=POOLS)

# And for each form of the filter.
FILTERS = {
    "bare": {"bias": False, "activation": None},
    "silu": {"bias": False},
    "bias": {"activation": None},
    "fp32-weight": {"wide": ("weight",)},
    "fp32-bias": {"wide": ("bias",)},
    "fp32": {"wide": ("weight", "bias")},
    "transposed": {"transposed": ("weight",)},
}
every_filter = pytest.mark.parametrize("form", FILTERS.values(), ids=FILTERS)

# What is compiled without a GPU: every axis value and compiler, and each generation's target.
SAMPLE = [
    ("sm_80", "nvrtc", {"width": 2, "dtype": "fp32"}),
    ("sm_90a", None, {"width": 4, "dtype": "bf16"}),
    ("sm_120", "nvrtc", {"width": 3, "dtype": "fp16"}),
]
every_sample = pytest.mark.parametrize(
    ("target", "compiler", "axes"), SAMPLE, ids=[row[0] for row in SAMPLE]
)

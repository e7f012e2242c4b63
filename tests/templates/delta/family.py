"""The families' Python modules, and the variants that the GPU tests run."""

from pathlib import Path

import pytest

from cubinet_build.spec.hooks import load_module
from tests.support.catalogs import read_variants, variant_name
from tests.support.paths import TEMPLATES

reference, cases, comparisons = (
    load_module(TEMPLATES / "gated_delta_scan", name)
    for name in ("reference", "cases", "comparisons")
)
Case, make_scan = cases.Case, cases.make_scan
make_step, make_drafts = cases.make_step, cases.make_drafts
DTYPES, FUSED, TOKEN_ARRAYS = cases.DTYPES, cases.FUSED, reference.TOKEN_ARRAYS
expected, sequence_spans = reference.expected, reference.sequence_spans
INPUTS = "q", "k", "v", "g", "beta"
SCALARS = "g", "beta", "A_log", "dt_bias"
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1

VARIANTS = read_variants(Path(__file__).with_name("variants.toml"))

# Fields of a Case, which between them give each optional argument in each of its forms.
ARGUMENT_FORMS = {
    "bare": {},
    "scale": {"scale": -0.7, "narrow": ("g",)},
    "normalize": {"normalize": True},
    "sigmoid": {"beta_sigmoid": True},
    "A_log": {"raw_g": True, "narrow": ("A_log",)},
    "bias-by-head": {"raw_g": True, "bias": "head", "narrow": ("dt_bias",)},
    "all-fp32": FUSED | {"narrow": ()},
    "all-bf16": FUSED | {"narrow": SCALARS},
}
every_form = pytest.mark.parametrize("form", ARGUMENT_FORMS.values(), ids=ARGUMENT_FORMS)
every_pool = pytest.mark.parametrize("pool", DTYPES)
every_decay = pytest.mark.parametrize("decay", ["head", "channel"])


def every_variant(family):
    return pytest.mark.parametrize("axes", VARIANTS[family], ids=variant_name)

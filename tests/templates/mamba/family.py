"""The families' Python modules, and the variants that the GPU tests run."""

from pathlib import Path

import pytest

from cubinet_build.spec.hooks import load_module
from tests.support.catalogs import read_variants, variant_name
from tests.support.paths import TEMPLATES

FAMILIES = ("chunk_scan", "scan_step")

reference, cases, comparisons = (
    load_module(TEMPLATES / "chunk_scan", name) for name in ("reference", "cases", "comparisons")
)
Case, make_scan, make_step = cases.Case, cases.make_scan, cases.make_step
make_drafts = cases.make_drafts
DTYPES, TOKEN_ARRAYS = cases.DTYPES, reference.TOKEN_ARRAYS
expected, sequence_spans = reference.expected, reference.sequence_spans
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1

VARIANTS = read_variants(Path(__file__).with_name("variants.toml"))

# Fields of a Case, which between them give each optional argument in each of its forms.
ARGUMENT_FORMS = {
    "bare": {"bias": False, "softplus": False},
    "bias": {"softplus": False, "narrow": ()},
    "softplus": {"bias": False},
    "limit": {"limit": (0.03, 0.06)},
    "fixed-step": {"limit": (0.05, 0.05), "softplus": False},
    "D-by-head": {"skip": "head", "narrow": ("D",)},
    "D-by-channel": {"skip": "channel", "narrow": ("A",)},
    "gate": {"gate": True, "narrow": ("dt_bias",)},
    "all-fp32": {"skip": "head", "gate": True, "narrow": ()},
    "all-bf16": {"skip": "channel", "gate": True, "narrow": ("dt", "A", "D", "dt_bias")},
    "all-fp16": {"skip": "channel", "dtype": "fp16", "narrow": ("dt", "A", "D", "dt_bias")},
}
every_form = pytest.mark.parametrize("form", ARGUMENT_FORMS.values(), ids=ARGUMENT_FORMS)
every_pool = pytest.mark.parametrize("pool", DTYPES)


def every_variant(family):
    return pytest.mark.parametrize("axes", VARIANTS[family], ids=variant_name)

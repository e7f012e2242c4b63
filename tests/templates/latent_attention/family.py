"""The family's Python modules, and the variants that the GPU tests run."""

from dataclasses import replace
from pathlib import Path

import pytest

from cubinet_build.spec.hooks import load_module
from tests.support.catalogs import read_variants, variant_name
from tests.support.paths import TEMPLATES

from ..verdict import assert_agree, owner_among

reference, cases, comparisons, features = (
    load_module(TEMPLATES / "latent_attention", name)
    for name in ("reference", "cases", "comparisons", "features")
)

Case, make_call = cases.Case, cases.make_call

BY_FAMILY = read_variants(Path(__file__).with_name("variants.toml"))
VARIANTS = BY_FAMILY["latent_attention"]

# Fields of a Case that pick a variant other than the default one.
FP8 = {"cache_dtype": "fp8_e4m3", "scales": "host"}
SMALL = {"latent_dim": 256, "rope_dim": 32, "dtype": "fp16"}

every_variant = pytest.mark.parametrize("axes", VARIANTS, ids=variant_name)
# Memory limits a call with few rows, and the tensor cores one with many, so their kernels differ.
few_and_many_heads = pytest.mark.parametrize("heads", [16, 128])


def variant_case(axes, lengths, **fields):
    return replace(features.plain_case(axes, tuple(lengths)), **fields)


def assert_right(before, after, case=None):
    __tracebackhide__ = True
    owner_of = owner_among(reference.query_offsets(before))
    assert_agree(comparisons.comparisons(before, after), before, case, owner_of)

"""The family's Python modules, and the variants that the GPU tests run."""

from cubinet_build.spec.hooks import load_module
from tests.support.paths import TEMPLATES

from ..prefill_attention.family import BY_FAMILY
from ..verdict import assert_agree

reference, cases, comparisons = (
    load_module(TEMPLATES / "append_kv", name) for name in ("reference", "cases", "comparisons")
)

Case, make_call = cases.Case, cases.make_call
VARIANTS = BY_FAMILY["append_kv"]
LATENT = {"kv_heads": None, "head_dim": 512, "value_dim": 64}  # fields of a Case


def assert_right(before, after, case=None):
    __tracebackhide__ = True
    assert_agree(comparisons.comparisons(before, after), before, case)

"""The step is a convolution of a few tokens, so it borrows that family's reference and cases."""

from pathlib import Path

from cubinet_build.spec.hooks import load_module

borrowed, cases, comparisons, conv_benchmarks = (
    load_module(Path(__file__).parents[1] / "causal_conv", name)
    for name in ("borrowed", "cases", "comparisons", "benchmarks")
)

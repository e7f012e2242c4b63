"""The modules of other families that this one uses. Sequences and states are as in chunk_scan."""

from pathlib import Path

from cubinet_build.spec.hooks import load_module

_TEMPLATES = Path(__file__).parents[1]

batches = load_module(_TEMPLATES / "decode_attention", "batches")
mamba_benchmarks = load_module(_TEMPLATES / "chunk_scan", "benchmarks")
mamba_cases = load_module(_TEMPLATES / "chunk_scan", "cases")
mamba_comparisons = load_module(_TEMPLATES / "chunk_scan", "comparisons")
mamba_reference = load_module(_TEMPLATES / "chunk_scan", "reference")

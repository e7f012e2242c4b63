"""The modules of other families that this one uses. Sequences and pools are as in chunk_scan."""

from pathlib import Path

from cubinet_build.spec.hooks import load_module

_TEMPLATES = Path(__file__).parents[1]

batches = load_module(_TEMPLATES / "decode_attention", "batches")
scan_cases, scan_comparisons, scan_reference = (
    load_module(_TEMPLATES / "chunk_scan", name) for name in ("cases", "comparisons", "reference")
)

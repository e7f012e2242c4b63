"""The modules of decode_attention that this family borrows: the two share pages and a softmax."""

from pathlib import Path

from cubinet_build.spec.hooks import load_module

_DECODE_DIR = Path(__file__).parents[1] / "decode_attention"

batches = load_module(_DECODE_DIR, "batches")
cases = load_module(_DECODE_DIR, "cases")
comparisons = load_module(_DECODE_DIR, "comparisons")
reference = load_module(_DECODE_DIR, "reference")
running = load_module(_DECODE_DIR, "running")

"""The step is a short scan, so it borrows that family's reference and cases."""

from pathlib import Path

from cubinet_build.spec.hooks import load_module

_SCAN_DIR = Path(__file__).parents[1] / "gated_delta_scan"

batches = load_module(_SCAN_DIR, "borrowed").batches
cases = load_module(_SCAN_DIR, "cases")
comparisons = load_module(_SCAN_DIR, "comparisons")
scan_benchmarks = load_module(_SCAN_DIR, "benchmarks")

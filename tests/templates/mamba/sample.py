"""The variants that tests compile without a GPU: every axis value, target and compiler."""

import pytest

_AXES = "head_dim", "state_size", "dtype"
_ROWS = [
    ("sm_80", "nvcc", (128, 256, "bf16")),
    ("sm_80", "nvrtc", (64, 128, "fp16")),
    ("sm_86", "nvrtc", (80, 256, "fp16")),
    ("sm_89", "nvcc", (32, 64, "fp16")),
    ("sm_90a", "nvcc", (80, 128, "bf16")),
    ("sm_90a", "nvrtc", (128, 256, "fp16")),
    ("sm_100", "nvrtc", (32, 256, "bf16")),
    ("sm_120", "nvcc", (64, 64, "bf16")),
    ("sm_90a", "nvrtc", (80, 256, "bf16")),
]
SAMPLE = [(*build, dict(zip(_AXES, values, strict=True))) for *build, values in _ROWS]
# The step's has the values that only it takes, in place of some that recur.
_STEP_CHANGES = {2: {"dtype": "fp32"}, 5: {"state_size": 32}, 6: {"state_size": 16}}
SAMPLES = {
    "chunk_scan": SAMPLE,
    "scan_step": [
        (*build, axes | _STEP_CHANGES.get(row, {})) for row, (*build, axes) in enumerate(SAMPLE)
    ],
}


def every_sample(family):
    ids = [f"{target}-{compiler}" for target, compiler, _ in SAMPLE]
    return pytest.mark.parametrize(("target", "compiler", "axes"), SAMPLES[family], ids=ids)

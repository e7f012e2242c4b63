"""Compiles a sample that covers every axis value, target and compiler, and inspects the cubins."""

import re
import tomllib

import pytest

from cubinet._format.manifest_file import read_manifest
from tests.support.catalogs import SHARED_KIB, code_by_kernel
from tests.support.paths import TEMPLATES

from .family import VARIANTS

AXES = "key_dim", "value_dim", "dtype", "decay"
# Between them, the quick ones have every value of each axis.
QUICK = [
    ("sm_80", "nvrtc", (256, 64, "fp16", "channel")),
    ("sm_90a", "nvcc", (128, 128, "bf16", "head")),
    ("sm_120", "nvrtc", (64, 256, "bf16", "head")),
]
SLOW = [
    ("sm_80", "nvcc", (256, 256, "bf16", "head")),
    ("sm_86", "nvrtc", (128, 128, "bf16", "channel")),
    ("sm_89", "nvcc", (64, 64, "fp16", "head")),
    ("sm_90a", "nvrtc", (256, 256, "fp16", "channel")),
    ("sm_100", "nvcc", (64, 128, "bf16", "channel")),
]
SAMPLE = [*QUICK, *(pytest.param(*row, marks=pytest.mark.slow) for row in SLOW)]
# Those of the scan whose state warps or producers have the fewest registers to spare.
TIGHTEST = [
    (128, 128, "bf16", "head"),
    (128, 128, "fp16", "channel"),
    (256, 128, "fp16", "head"),
    (64, 128, "bf16", "channel"),
]
PORTABLE_TARGETS = "sm_80", "sm_86", "sm_89", "sm_90-portable", "sm_100", "sm_120"
every_compiler = pytest.mark.parametrize("compiler", ["nvcc", "nvrtc"])


@pytest.mark.parametrize("family", VARIANTS)
def test_the_quick_sample_covers_every_axis_value(family):
    declared = tomllib.loads((TEMPLATES / family / "family.toml").read_text())["axes"]
    for name, sampled in zip(AXES, zip(*(row[2] for row in QUICK), strict=True), strict=True):
        assert set(sampled) == set(declared.pop(name)["values"])
    assert not declared


@pytest.mark.parametrize("family", VARIANTS)
@pytest.mark.parametrize(("target", "compiler", "values"), SAMPLE, ids=str)
def test_kernels_fit_and_use_the_hardware(
    build_variants, machine_code, family, target, compiler, values
):
    axes = dict(zip(AXES, values, strict=True))
    folder = build_variants(target, {family: [axes]}, compiler=compiler)
    (variant,) = read_manifest(folder).variants
    assert variant.total_shared_bytes <= SHARED_KIB[target] * 1024
    listings = code_by_kernel(machine_code(folder / variant.path))
    for kernel in variant.kernels:
        code = listings[kernel.name]
        assert kernel.spill_bytes == 0
        assert kernel.dependent_launch == ("ACQBULK" in code)
        if family == "gated_delta_scan":
            assert re.search(r"\bHGMMA\b" if target == "sm_90a" else r"\bHMMA\b", code)
            # Short of registers, ptxas waits after every wgmma, and only prints a note.
            assert 2 * code.count("WARPGROUP.DEPBAR") <= code.count("HGMMA")
            if "USETMAXREG" in code:  # a role would wait for ever for registers that are not there
                assert kernel.registers == {384: 168, 512: 128}[kernel.threads]
        else:
            assert set(re.findall(r"\bSTG\.E(?:\.EF)?(\.128|\.64|\.U16|)", code)) == {
                ".128",
                ".U16",
            }


@pytest.mark.slow
@every_compiler
def test_no_variant_of_the_scan_spills_on_hopper(build_variants, compiler):
    declared = tomllib.loads((TEMPLATES / "gated_delta_scan" / "family.toml").read_text())["axes"]
    every = {name: axis["values"] for name, axis in declared.items()}
    folder = build_variants("sm_90a", {"gated_delta_scan": [every]}, compiler=compiler)
    for variant in read_manifest(folder).variants:
        assert variant.kernels[0].spill_bytes == 0, variant.axes


@pytest.mark.slow
@every_compiler
@pytest.mark.parametrize("target", PORTABLE_TARGETS)
def test_the_tightest_variants_of_the_scan_have_registers_to_spare(
    build_variants, target, compiler
):
    """A kernel that takes all it may have is one small edit away from a spill."""
    tightest = [dict(zip(AXES, values, strict=True)) for values in TIGHTEST]
    folder = build_variants(target, {"gated_delta_scan": tightest}, compiler=compiler)
    for variant in read_manifest(folder).variants:
        (kernel,) = variant.kernels
        assert kernel.registers < {256: 255, 384: 168}[kernel.threads], variant.axes

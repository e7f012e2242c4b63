"""Compiles a sample that covers every axis value, and inspects the cubins."""

import re
import tomllib

import pytest

from cubinet._format.manifest_file import read_manifest
from tests.support.catalogs import code_by_kernel
from tests.support.paths import TEMPLATES

from .family import FAMILIES, SAMPLE, every_sample

every_family = pytest.mark.parametrize("family", FAMILIES)


@every_family
def test_the_sample_covers_every_axis_value(family):
    declared = tomllib.loads((TEMPLATES / family / "family.toml").read_text())["axes"]
    for name, axis in declared.items():
        assert {axes[name] for *_, axes in SAMPLE} == set(axis["values"])


@every_family
@every_sample
def test_kernels_keep_to_registers_and_move_vectors(
    build_variants, machine_code, family, target, compiler, axes
):
    folder = build_variants(target, {family: [axes]}, compiler=compiler)
    (variant,) = read_manifest(folder).variants
    by_kernel = code_by_kernel(machine_code(folder / variant.path))
    for kernel in variant.kernels:
        code = by_kernel[kernel.name]
        assert not re.search(r"\b(LDL|STL)\b", code)
        # A kernel that may start early has to wait for its predecessor itself.
        assert kernel.dependent_launch == ("ACQBULK" in code) == (target != "sm_80")
        assert bool(re.search(r"\bSTG\.E\.(64|128)", code)) == (kernel.name != "along_tokens")

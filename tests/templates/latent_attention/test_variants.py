"""Every variant, on each feature alone and on random mixes of features, lengths and strides."""

import subprocess
import sys
from dataclasses import replace

import pytest

from ..seeds import generator, ten_seeds
from .device import RUNNER, check
from .family import VARIANTS, every_variant, features, few_and_many_heads, variant_case
from .random_cases import random_case

pytestmark = pytest.mark.gpu


@every_variant
def test_each_feature(catalog, axes):
    RUNNER.check_each(catalog, features.feature_cases(axes) | features.invalid_calls(axes))


@every_variant
@ten_seeds
def test_random_features_lengths_and_strides(catalog, axes, seed):
    rng = generator(seed, axes)
    RUNNER.check_strided(catalog, random_case(axes, rng), rng)


@every_variant
@pytest.mark.parametrize(("heads", "q_len"), [(8, 2), (24, 3)])
def test_every_length_around_the_tiles(catalog, axes, heads, q_len):
    lengths = [edge + step for edge in (1, 8, 16, 32, 64, 128, 192) for step in (-1, 0, 1, 2)]
    check(catalog, variant_case(axes, lengths, heads=heads, q_len=q_len))


@pytest.mark.sanitizer
@every_variant
@few_and_many_heads
def test_every_code_path_in_few_launches(catalog, axes, heads):
    """Run with PYTORCH_NO_CUDA_MEMORY_CACHING=1, so that memcheck knows each array's bounds."""
    plain = variant_case(axes, (700, 0, 1, 64), heads=heads)
    ragged = replace(plain, heads=heads - 3, draft_counts=(2, 1, 0, 1), masked_pages=True)
    subjects = {
        "plain": plain,
        "a contiguous cache that is full": replace(plain, lengths=(70, 70), page_size=None),
        "ragged": replace(ragged, page_size=3, scales="device"),
        "sparse": replace(ragged, top_k=70),
    }
    RUNNER.check_each(catalog, subjects | features.invalid_calls(axes))


def test_verify_runs_the_hooks(build_variants, gpu_arch):
    folder = build_variants(gpu_arch, {"latent_attention": VARIANTS[:2]})
    command = [sys.executable, "-m", "cubinet_build", "verify", folder, "--run"]
    assert "2 passed" in subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout

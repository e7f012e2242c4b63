"""`gated_delta_scan` with a decay by head, where β is near 2 and hardly anything decays."""

import pytest

from .device import check
from .lasting import (
    LONG,
    assert_last_sequence_is_invariant,
    every_variant_by,
    lasting,
    uncut_and_cut,
    with_stretches_of_each_mode,
)

pytestmark = pytest.mark.gpu


@uncut_and_cut
@pytest.mark.parametrize(
    ("likeness", "beta", "log_decay"),
    [(0, 2, 0), (0, 1.8, -1e-4), (0.5, 2, -1e-5), (0.999, 2, 0), (1, 2, -1e-4)],
)
def test_a_beta_near_two(scan, likeness, beta, log_decay, batch_invariant):
    call = lasting(LONG, beta=beta, log_decay=log_decay, likeness=likeness)
    check(scan, call | {"batch_invariant": batch_invariant})


@pytest.mark.parametrize("likeness", [0, 1])
def test_one_faint_decay_at_every_token(scan, likeness):
    """It is too faint for the usual unit of the fixed-point sums."""
    call = lasting(LONG, likeness=likeness, key_dim=64, value_dim=64)
    call["g"][:] = -1.3e-6
    check(scan, call | {"batch_invariant": True})


def test_the_length_of_a_key_counts_like_beta(scan):
    call = lasting(4096, beta=0.49, normalize=False)
    call["k"] *= 2
    check(scan, call)


@pytest.mark.sanitizer
@every_variant_by("head")
def test_every_variant_changes_modes(scan, axes):
    check(scan, with_stretches_of_each_mode(**axes), scatter=0)


def test_batch_invariance(scan):
    assert_last_sequence_is_invariant(scan, with_stretches_of_each_mode())

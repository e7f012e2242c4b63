"""`gated_delta_scan` with a weak decay by channel, where keys repeat or β is near 2."""

import numpy as np
import pytest

from .device import check
from .family import FUSED, Case, make_scan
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
    [(1, 2, -1e-3), (0.999, 2, -1e-5), (0, 2, -1e-4), (1, 1, -1e-2), (0.99, 1, -3e-3)],
)
def test_weak_decay(scan, likeness, beta, log_decay, batch_invariant):
    call = lasting(LONG, beta=beta, log_decay=log_decay, likeness=likeness, decay="channel")
    check(scan, call | {"batch_invariant": batch_invariant})


def test_some_channels_forget_everything(scan):
    call = lasting(2048, log_decay=-1e-4, decay="channel")
    call["g"][..., 5], call["g"][..., 70] = -np.inf, -1e6
    check(scan, call)


def test_one_key_under_raw_gates(scan):
    case = Case((500,), decay="channel", forgetting="weak", likeness=1, pool="bf16", **FUSED)
    check(scan, make_scan(case))


@pytest.mark.sanitizer
@every_variant_by("channel")
def test_every_variant_changes_modes(scan, axes):
    check(scan, with_stretches_of_each_mode(**axes), scatter=0)


def test_batch_invariance(scan):
    assert_last_sequence_is_invariant(scan, with_stretches_of_each_mode(decay="channel"))

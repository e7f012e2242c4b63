"""Runs calls on the GPU through PyTorch."""

import numpy as np

from ..device import Runner
from .family import assert_right, make_call

RUNNER = Runner("latent_attention", make_call, assert_right)
check, run = RUNNER.check, RUNNER.run


def nan_queries(after):
    """Counted through the whole batch."""
    return np.flatnonzero(np.isnan(after.lse_out).all(-1)).tolist()

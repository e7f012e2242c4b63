"""Sets what a call produced beside what it should have."""

from collections.abc import Iterator
from typing import Any

from . import decode
from .reference import Call, attend


def comparisons(before: Call, after: Call) -> Iterator[Any]:
    """`after` is `before` with its results as the kernel left them."""
    yield from decode.comparisons.result_comparisons(
        after.out, after.lse_out, *attend(before), before.q_latent.dtype
    )

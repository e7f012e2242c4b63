"""Judges a finished call."""

from ..verdict import assert_agree, owner_among
from .family import comparisons, reference


def assert_right(before, after, case=None):
    __tracebackhide__ = True
    owner_of = owner_among(reference.query_offsets(before))
    assert_agree(comparisons.comparisons(before, after), before, case, owner_of)

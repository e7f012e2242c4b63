"""The reference itself, against sums that can be written down."""

import numpy as np
import pytest

from .family import Case, expected, make_call

DIGITS = np.array([[100.0, 10.0, 1.0]])  # a filter whose result spells out its window


def one_channel(values):
    return np.array(values, float).reshape(1, -1, 1)


def test_the_newest_columns_are_used_and_kept():
    call = {"x": one_channel([5, 6]), "weight": DIGITS, "states": one_channel([2, 3, 4]).mT}
    results = expected(call | {"bias": np.array([0.5])})
    assert results["out"].ravel().tolist() == [345.5, 456.5]
    assert results["states"].ravel().tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    ("accepted", "out", "states"),
    [
        (1, [127, 278], [2, 7, 8, 4]),
        (3, [347, 478], [4, 7, 8, 4]),
        (0, [np.nan] * 2, [1, 2, 3, 4]),
        (4, [np.nan] * 2, [1, 2, 3, 4]),
    ],
)
def test_drafts_start_after_the_accepted_token(accepted, out, states):
    call = {"x": one_channel([7, 8]), "weight": DIGITS, "states": one_channel([1, 2, 3, 4]).mT}
    results = expected(call | {"accepted": np.array([accepted])})
    np.testing.assert_array_equal(results["out"].ravel(), out)
    np.testing.assert_array_equal(results["states"].ravel(), states)


def test_each_packed_sequence_is_numpys_convolution():
    call = make_call(Case((1, 2, 0, 9), packed=True, padding=(1, 2), states=None, bias=False))
    out, offsets = expected(call)["out"], call["cu_seq_lens"]
    x, weight = call["x"].astype(float), call["weight"].astype(float)
    for first, end in offsets[[[0, 1], [1, 2], [3, 4]]]:
        y = np.convolve(x[first:end, 5], weight[5, ::-1])[: end - first]
        np.testing.assert_allclose(out[first:end, 5], y / (1 + np.exp(-y)))
    assert not out[[0, -2, -1]].any()

"""The reference itself, against sums that can be written down."""

import numpy as np
import pytest

from .family import Case, expected, make_drafts, make_scan, make_step


def test_two_tokens_by_hand():
    call = {
        "x": np.array([3.0, 5.0]).reshape(1, 2, 1, 1),
        "dt": np.array([0.0, 9.0]).reshape(1, 2, 1),
        "dt_bias": np.array([1.0]),
        "dt_limit": (0, 2),
        "A": np.array([-np.log(2)]),
        "B": np.array([1.0, 2.0]).reshape(1, 2, 1, 1),
        "C": np.array([10.0, 100.0]).reshape(1, 2, 1, 1),
        "D": np.array([0.5]),
        "initial_states": np.full((1, 1, 1, 1), 2.0),
        "return_final_states": True,
    }
    results = expected(call)  # the state is 2 / 2 + 3 = 4, and then 4 / 4 + 2 × 5 × 2 = 21
    assert results["out"].ravel() == pytest.approx([41.5, 2102.5])
    assert results["final_states"].item() == pytest.approx(21)


def test_the_recurrence_is_a_masked_attention():
    call = make_scan(Case((40,), heads=6, groups=3, skip="channel", gate=True))
    x, dt, b, c, z = (call[name][0].astype(np.float64) for name in ("x", "dt", "B", "C", "z"))
    delta = np.log1p(np.exp(dt + call["dt_bias"]))
    sums = np.cumsum(delta * call["A"], axis=0)
    mask = np.exp(sums[:, None] - sums) * np.tri(40)[..., None]
    scores = np.einsum("tgn,sgn->tsg", c, b)[..., [0, 0, 1, 1, 2, 2]]
    y = np.einsum("tsh,sh,shd->thd", scores * mask, delta, x) + call["D"] * x
    np.testing.assert_allclose(expected(call)["out"][0], y * z / (1 + np.exp(-z)), atol=1e-10)


def test_packed_sequences_padding_and_slots():
    fields = {"pool": "fp32", "slots": (3, -1, 6, 0), "has_initial": (True, True, True, False)}
    call = make_scan(Case((5, 2, 3, 0), packed=True, padding=(1, 2), **fields))
    results = expected(call)
    kinds = ["nan" if np.isnan(y).all() else "y" if y.all() else y.sum() for y in results["out"]]
    assert kinds == [0, *["y"] * 5, 0, 0, *["nan"] * 3, 0, 0]
    assert not results["states"][0].any() and np.isnan(results["states"][[1, 2, 4, 5]]).all()


def test_a_step_is_a_scan_of_one_token():
    case = Case((1,) * 3, pool="bf16", gate=True)
    step, scan = expected(make_step(case)), expected(make_scan(case))
    np.testing.assert_array_equal(step["out"], scan["out"][:, 0])
    np.testing.assert_array_equal(step["states"], scan["states"])


def test_each_draft_leaves_the_state_of_a_scan_that_ends_with_it():
    call = make_drafts(Case((3,) * 2, gate=True), accepted=(3, 2))
    drafts, slots = expected(call), call.pop("state_slots")
    starts = slots[[0, 1], call.pop("accepted") - 1]
    for t in range(3):
        prefix = {name: call[name][:, : t + 1] for name in ("x", "dt", "B", "C", "z")}
        scan = expected(call | prefix | {"state_slots": starts})
        np.testing.assert_allclose(drafts["out"][:, : t + 1], scan["out"], atol=1e-12)
        np.testing.assert_allclose(
            drafts["states"][slots[:, t]], scan["states"][starts], atol=1e-12
        )

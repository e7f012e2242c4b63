"""The reference itself, against sums that can be written down."""

import numpy as np
import pytest

from .family import FUSED, Case, every_decay, expected, make_drafts, make_scan, make_step, reference


def test_two_tokens_by_hand():
    call = {
        "q": np.array([[1.0, 1.0], [0.0, 1.0]]).reshape(1, 2, 1, 2),
        "k": np.array([[1.0, 0.0], [0.6, 0.8]]).reshape(1, 2, 1, 2),
        "v": np.array([6.0, 7.0]).reshape(1, 2, 1, 1),
        "g": np.log([[0.5, 0.25], [0.5, 1.0]]).reshape(1, 2, 1, 2),
        "beta": np.array([0.5, 1.0]).reshape(1, 2, 1),
        "scale": 10,
        "initial_states": np.array([4.0, 4.0]).reshape(1, 1, 1, 2),
        "return_final_states": True,
    }
    results = expected(call)  # (2, 1) becomes (4, 1), and (2, 1) becomes (2, 1) + (7 − 2) k
    assert results["out"].ravel() == pytest.approx([50, 50])
    assert results["final_states"].ravel() == pytest.approx([5, 5])


def test_the_gates_by_hand():
    call = {name: np.array([[[3.0, 4.0]]]) for name in "qkv"}
    call |= {"g": np.array([[1.0]]), "dt_bias": np.array([-1.0]), "A_log": np.log([3.0])}
    call |= {"beta": np.log([[3.0]]), "beta_sigmoid": True, "normalize_qk": True}
    tokens = reference.gated_tokens(call)
    assert tokens.k.ravel() == pytest.approx([0.6, 0.8])
    assert tokens.q.ravel() == pytest.approx([0.6 / 2**0.5, 0.8 / 2**0.5])
    assert (tokens.decay.item(), tokens.beta.item()) == pytest.approx((1 / 8, 3 / 4))


@every_decay
def test_the_recurrence_is_a_triangular_solve_and_a_masked_attention(decay):
    call = make_scan(Case((40,), heads=(2, 6), key_dim=64, decay=decay, forgetting="weak"))
    out = expected(call)["out"][0]
    for head in range(6):
        q, k = (call[name][0, :, head // 3].astype(np.float64) for name in "qk")
        v, g, beta = (call[name][0, :, head].astype(np.float64) for name in ("v", "g", "beta"))
        kept = np.exp(np.cumsum(g, axis=0)).reshape(40, -1)
        overlaps = np.tril(beta[:, None] * (k * kept) @ (k / kept).T, -1)
        updates = np.linalg.solve(np.eye(40) + overlaps, beta[:, None] * v)
        attention = np.tril((q * kept) @ (k / kept).T) / 8
        np.testing.assert_allclose(out[:, head], attention @ updates, atol=1e-12)


def test_packed_sequences_padding_and_slots():
    fields = {"pool": "fp32", "slots": (3, -1, 6, 0), "has_initial": (True, True, True, False)}
    results = expected(make_scan(Case((5, 2, 3, 0), packed=True, padding=(1, 2), **fields)))
    first = results["out"][:, 0, 0]
    assert np.flatnonzero(first == 0).tolist() == [0, 6, 7, 11, 12]
    assert np.flatnonzero(np.isnan(first)).tolist() == [8, 9, 10]
    assert not results["states"][0].any() and np.isnan(results["states"][[1, 2, 4, 5]]).all()


@every_decay
def test_a_step_is_a_scan_of_one_token(decay):
    case = Case((1,) * 3, pool="bf16", decay=decay, **FUSED)
    step, scan = expected(make_step(case)), expected(make_scan(case))
    np.testing.assert_array_equal(step["out"], scan["out"][:, 0])
    np.testing.assert_array_equal(step["states"], scan["states"])


def test_each_drafts_state_is_that_of_a_scan_from_the_accepted_one():
    call = make_drafts(Case((3, 3), key_dim=64, value_dim=64), spare_columns=1)
    results, slots = expected(call), call.pop("state_slots")
    assert call["accepted"].tolist() == [4, 3]
    call |= {"initial_states": call.pop("states")[slots[[0, 1], [3, 2]]], "return_final_states": 1}
    for t in range(3):
        scan = expected(call | {name: call[name][:, : t + 1] for name in reference.TOKEN_ARRAYS})
        np.testing.assert_array_equal(results["states"][slots[:, t]], scan["final_states"])
    np.testing.assert_array_equal(results["out"], scan["out"])

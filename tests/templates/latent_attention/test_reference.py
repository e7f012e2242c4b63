"""The reference against PyTorch's attention, and the cases and comparisons built on it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from .family import VARIANTS, Case, assert_right, cases, features, make_call, reference
from .random_cases import random_case

TINY = {"latent_dim": 16, "rope_dim": 8}


def finished(call):
    """The call as a perfect kernel would leave it."""
    out, lse = reference.attend(call)
    return replace(call, out=out.astype(call.out.dtype), lse_out=lse.astype("f4"))


def places_seen(call, row, sequence, position):
    """A page and an offset for each token that the query sees."""
    page_size = call.latent_cache.shape[1]
    if call.token_indices is not None:
        return [divmod(index, page_size) for index in call.token_indices[row] if index >= 0]
    if call.page_table is None:
        return [(sequence, token) for token in range(position + 1)]
    pages = call.page_table[sequence].repeat(page_size)
    return [(pages[t], t % page_size) for t in range(position + 1) if pages[t] >= 0]


def torch_attention(call, row, places):
    torch = pytest.importorskip("torch")

    def joined(latents, ropes, index):
        return torch.from_numpy(np.hstack([latents[index], ropes[index]]).astype(float))

    queries = (x.reshape(-1, *x.shape[-2:]) for x in (call.q_latent, call.q_rope))
    q = joined(*queries, row)
    k = joined(call.latent_cache, call.rope_cache, tuple(np.transpose(places)))
    k *= np.asarray(call.kv_scale or 1).item()
    v = k[:, : call.latent_cache.shape[-1]]
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=call.scale)
    return out.numpy(), (call.scale * q @ k.T).logsumexp(1).numpy()


@given(seed=st.integers(0, 2**32))
def test_attention_agrees_with_pytorch(seed):
    rng = np.random.default_rng(seed)
    case = random_case(VARIANTS[rng.integers(len(VARIANTS))] | TINY, rng)
    call = make_call(case)
    out, lse = reference.attend(call)
    out, lse = out.reshape(-1, case.heads, 16), lse.reshape(-1, case.heads)

    counts = cases.as_decode_case(case).counts
    rows = [(s, case.lengths[s] - n + i) for s, n in enumerate(counts) for i in range(n)]
    assert not out[len(rows) :].any() and np.isneginf(lse[len(rows) :]).all()
    for row in rng.permutation(len(rows))[:5]:
        places = places_seen(call, row, *rows[row])
        expected = torch_attention(call, row, places) if places else (0, -np.inf)
        np.testing.assert_allclose(out[row], expected[0], atol=1e-10, equal_nan=False)
        np.testing.assert_allclose(lse[row], expected[1], atol=1e-10, equal_nan=False)


def test_indices_of_all_earlier_tokens_give_the_dense_result():
    """And with each index twice, the denominator doubles."""
    case = Case((50, 9), q_len=3, page_size=None, **TINY)
    dense, tokens = make_call(case), np.arange(50)
    rows = [np.where(tokens < end, 50 * (end < 10) + tokens, -1) for end in (48, 49, 50, 7, 8, 9)]
    out, lse = reference.attend(replace(dense, seq_lens=None, token_indices=np.tile(rows, 2)))
    expected_out, expected_lse = reference.attend(dense)
    np.testing.assert_allclose(out, expected_out, atol=1e-12)
    np.testing.assert_allclose(lse, expected_lse + np.log(2))


@pytest.mark.parametrize("cache_dtype", ["same", "fp8_e4m3"])
def test_poison_reaches_only_the_invalid_sequences(cache_dtype):
    axes = TINY | {"dtype": "bf16", "cache_dtype": cache_dtype}
    for case in features.feature_cases(axes).values():
        after = finished(make_call(case))
        assert np.isfinite(after.out).all() and after.out.any(), case
    for call in features.invalid_calls(axes).values():
        assert np.isnan(finished(call).lse_out[:, 0]).tolist() == [True, False, True, False]


@pytest.mark.parametrize("page_size", [16, None])
@pytest.mark.parametrize(("top_k", "used"), [(None, 40 + 7), (10, 10 + 7)])
def test_all_unused_slots_are_poisoned(page_size, top_k, used):
    case = Case((40, 21, 7), draft_counts=(1, 0, 1), page_size=page_size, top_k=top_k, **TINY)
    call = make_call(case)
    for cache in call.latent_cache, call.rope_cache:
        assert np.isfinite(cache).any(-1).sum() == used


def test_a_wrong_result_is_caught_and_located():
    call = make_call(Case((40, 0, 21), q_len=2, **TINY))
    after = finished(call)
    assert_right(call, after)
    after.out[2, 1, 3, :8] += 1
    with pytest.raises(AssertionError, match=r"query 1 of sequence 2.*heads \[3-3\].*dims \[0-7\]"):
        assert_right(call, after)

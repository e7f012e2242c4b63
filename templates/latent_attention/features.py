"""Small cases that together use every feature of a variant."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from . import decode
from .cases import Case, make_call
from .reference import Call

# Several tiles and a part of one, an empty sequence, one token, whole tiles, and one token more.
LENGTHS = (300, 0, 1, 128, 65)


def plain_case(axes: Mapping[str, Any], lengths: tuple[int, ...] = LENGTHS) -> Case:
    """The simplest case that runs on the variant."""
    return Case(lengths, **axes, scales=None if axes["cache_dtype"] == "same" else "host")


def feature_cases(axes: Mapping[str, Any]) -> dict[str, Case]:
    plain = plain_case(axes)
    ragged = replace(plain, draft_counts=(3, 0, 1, 5, 2))
    cases = {
        "plain": plain,
        "5 heads and no LSE": replace(plain, heads=5, lse=False),
        "64 heads and pages of 16": replace(plain, heads=64, page_size=16),
        "128 heads and a device scale": replace(plain, heads=128, scales="device"),
        "pages of one token": replace(plain, page_size=1),
        "masked pages of 24": replace(plain, page_size=24, masked_pages=True),
        "a contiguous cache": replace(plain, page_size=None),
        "two queries": replace(plain, q_len=2),
        "three queries of 40 heads": replace(plain, q_len=3, heads=40),
        "packed queries": ragged,
        "packed queries with a bound": replace(ragged, heads=3, q_len=5),
        "sparse": replace(plain, top_k=100),
        "sparse with holes, at 128 heads": replace(ragged, heads=128, top_k=150, masked_pages=True),
        "batch invariance": replace(plain, batch_invariant=True),
        "KV splits": plain_case(axes, (2100, 40)),
        "KV splits at 128 heads": replace(plain_case(axes, (40, 1100)), heads=128),
        "200 sequences": replace(plain_case(axes, (0, 2, 1, 9) * 50), heads=2, page_size=4),
    }
    return {label: replace(case, seed=seed) for seed, (label, case) in enumerate(cases.items())}


def invalid_calls(axes: Mapping[str, Any]) -> dict[str, Call]:
    """In each, sequences 0 and 2 are NaN."""
    case = plain_case(axes, (40, 50, 140, 70))
    dense, sparse = make_call(case), make_call(replace(case, top_k=80))
    assert dense.seq_lens is not None and dense.page_table is not None
    dense.seq_lens[0] = decode.cases.INT32_MAX
    dense.page_table[2, 1] = len(dense.latent_cache)
    assert sparse.token_indices is not None
    sparse.token_indices[0, -1] = decode.cases.INT32_MAX
    sparse.token_indices[2, 7] = sparse.latent_cache[..., 0].size
    return {"a bad length and a bad page": dense, "indices past the pool": sparse}

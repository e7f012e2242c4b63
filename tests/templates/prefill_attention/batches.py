"""Batches that are hard to share among blocks."""

from dataclasses import replace

import numpy as np

from .family import FP8, FP16, LAYOUTS, Case

SMALL = {"q_heads": 4, "kv_heads": 1, **FP16}


def mixed(count, longest, most_new, **fields):
    """Prompts, chunks, single tokens and idle sequences, in any order."""
    rng = np.random.default_rng(count)
    lengths = rng.permutation(np.geomspace(1, longest, count).astype(int))
    new = np.minimum(lengths, rng.choice([0, 1, 1, 1, 3, most_new], count))
    return Case(tuple(lengths.tolist()), tuple(new.tolist()), **fields)


def after_long(case, length, new):
    """With a long sequence before, among and after the others, each of which is split."""
    half = len(case.lengths) // 2
    lengths = (length, *case.lengths[:half], length + 300, *case.lengths[half:], length - 77)
    return replace(case, lengths=lengths, new=(new, *case.new[:half], 1, *case.new[half:], new))


SPLIT = {
    "one row": Case((30_000,), (1,), q_heads=1, kv_heads=1),
    "part of a warp": Case((5000,), (3,), q_heads=5, kv_heads=1, sinks=True),
    "several tiles of rows": Case((2500,), (75,), q_heads=4, kv_heads=1),
    "eight KV heads": Case((2000,), (4,), q_heads=32, kv_heads=8),
    "pages of one token": Case((5000, 3000), (2, 9), page_size=1, kv_heads=1),
    "a window": Case((9000,), (40,), window=1500, **SMALL),
    "splits without a token": Case((1500,), (300,), window=700, masked_pages=True, **SMALL),
    "not causal": Case((3000,), (40,), causal=False, starts=(700,), **SMALL, **LAYOUTS["packed"]),
    "FP8": Case((4000, 900), (5, 1), scales="per_head", **FP8),
    "a tail beyond one wave": Case(
        (1600,) * 17, (1,) * 17, q_heads=8, kv_heads=8, head_dim=32, dtype="fp16"
    ),
    "among short ones": after_long(mixed(40, 300, 20, **SMALL), 4000, 33),
    "among runs of short ones": after_long(mixed(300, 40, 9, **SMALL), 4000, 33),
}

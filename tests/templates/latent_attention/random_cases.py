"""Any mix of features."""

from .family import variant_case

HEADS = [1, 2, 5, 8, 12, 16, 16, 20, 32, 40, 64, 96, 128]
PAGE_SIZES = [1, 3, 8, 12, 16, 24, 32, 48, 64, 64, 100, 128, 1024]


def random_case(axes, rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    def length():
        near_a_tile = pick(8, 16, 32, 64, 128, 192, 256) + pick(-1, 0, 1)
        return pick(0, 1, near_a_tile, near_a_tile, *rng.integers([20, 300, 1500]).tolist())

    lengths = [length() for _ in range(rng.integers(1, 7))]
    counts = tuple(pick(0, 1, 1, 2, 3, 9) for _ in lengths)
    queries = pick(
        {},
        {"q_len": pick(1, 2, 3, 4, 7)},
        {"draft_counts": counts, "q_len": pick(None, max(counts), max(counts) + 5)},
    )
    return variant_case(
        axes,
        lengths,
        **queries,
        heads=pick(*HEADS),
        page_size=pick(None, *PAGE_SIZES),
        top_k=pick(1, 7, 64, 65, 200, 1024) if rng.random() < 0.3 else None,
        masked_pages=rng.random() < 0.25,
        scale=pick(0.02, 0.06, 0.11, -0.05),
        scales=pick(None, "host", "device"),
        lse=rng.random() < 0.7,
        batch_invariant=pick(False, False, True),
        seed=int(rng.integers(2**32)),
    )

"""Seeded random cases: any mixture of arguments, lengths and layouts."""

import pytest

from ..seeds import generator, ten_seeds
from .device import check
from .family import DTYPES, SCALARS, Case, cases, every_variant, make_drafts, make_scan, make_step

pytestmark = pytest.mark.gpu

EDGES = [0, 1, 63, 64, 65, 128]


def layer_fields(rng):
    key_heads, raw_g = int(rng.integers(1, 3)), rng.random() < 0.5
    return {
        "heads": (key_heads, key_heads * int(rng.integers(1, 4))),
        "forgetting": rng.choice(list(cases.FORGETTING)),
        "raw_g": raw_g,
        "bias": rng.choice([None, "head", "like g"]) if raw_g else None,
        "normalize": rng.random() < 0.5,
        "beta_sigmoid": rng.random() < 0.5,
        "likeness": rng.choice([0, 0.2]),
        "scale": rng.choice([None, 1.0]),
        "narrow": tuple(name for name in SCALARS if rng.random() < 0.5),
        "seed": int(rng.integers(2**16)),
    }


def state_fields(rng, kind, sequences):
    """The slots include padding and one beyond the pool."""
    return {
        kind: rng.choice(list(DTYPES)),
        "slots": tuple(rng.permutation(sequences + 4)[:sequences] - 1),
        "slots_in_order": rng.random() < 0.3,
    }


def random_scan(rng, axes):
    sequences = int(rng.integers(1, 4))
    lengths = [int(rng.choice([*EDGES, *rng.integers(200, size=6)])) for _ in range(sequences)]
    fields = axes | layer_fields(rng)
    if kind := rng.choice([None, "initial", "pool"]):
        fields |= state_fields(rng, kind, sequences)
        fields["has_initial"] = tuple(rng.random(sequences) < 0.5) if rng.random() < 0.5 else None
    if rng.random() < 0.5:
        return Case((lengths[0],) * sequences, **fields)
    return Case(tuple(lengths), packed=True, padding=tuple(rng.integers(70, size=2)), **fields)


@every_variant("gated_delta_scan")
@ten_seeds
def test_random_scans(scan, axes, seed):
    case = random_scan(generator(seed, axes), axes)
    check(scan, make_scan(case), scatter=case.seed)


@every_variant("gated_delta_step")
@ten_seeds
def test_random_steps(step, axes, seed):
    rng = generator(seed, axes)
    sequences, tokens = int(rng.integers(1, 5)), int(rng.integers(1, 10))
    fields = axes | layer_fields(rng)
    pool = state_fields(rng, "pool", sequences)
    match rng.integers(3):
        case 0:
            call = make_step(Case((1,) * sequences, **fields, **pool))
        case 1:
            call = make_scan(Case((tokens,) * sequences, **fields, **pool))
        case _:
            case = Case((tokens,) * sequences, pool=pool["pool"], **fields)
            call = make_drafts(case, spare_columns=int(rng.integers(3)))
    check(step, call, scatter=seed)

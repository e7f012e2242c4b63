"""Random calls of the gated delta rule, with NaN wherever a kernel must not look."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .borrowed import mamba_cases
from .reference import TOKEN_ARRAYS

DTYPES: dict[str, np.dtype[Any]] = mamba_cases.DTYPES
# The range of exp(A_log). Steps are near 0.05, so a state lasts for 1 / (0.05 × that) tokens.
FORGETTING: dict[str, tuple[float, float]] = mamba_cases.DECAYS
_TYPICAL_STEP = 0.05

Call = dict[str, Any]


@dataclass(frozen=True)
class Case:
    lengths: tuple[int, ...]  # all the same, unless they are packed
    packed: bool = False
    padding: tuple[int, int] = (0, 0)  # packed tokens before the first sequence and after the last
    heads: tuple[int, int] = (2, 4)  # of keys, and of values
    key_dim: int = 128
    value_dim: int = 128
    dtype: str = "bf16"
    decay: str = "head"  # g has a value for each "head" or each "channel"
    forgetting: str = "mixed"
    raw_g: bool = False  # there is A_log
    bias: str | None = None  # dt_bias has a value for each "head", or is "like g"; needs raw_g
    normalize: bool = False  # or else q and k come as unit vectors
    beta_sigmoid: bool = False
    most_beta: float = 1.0  # without the sigmoid
    likeness: float = 0.0  # the cosine between any two keys of a head
    scale: float | None = None
    narrow: tuple[str, ...] = ("beta",)  # those of g, beta, A_log and dt_bias that have q's type
    initial: str | None = None  # the type of initial_states
    pool: str | None = None  # the type of states; without a pool, the final states are returned
    slots: tuple[int, ...] | None = None  # by default shuffled
    slots_in_order: bool = False  # no state_slots
    has_initial: tuple[bool, ...] | None = None
    seed: int = 0


# The fields of a call as an engine makes it, straight from the projections.
FUSED: dict[str, Any] = {"raw_g": True, "bias": "like g", "normalize": True, "beta_sigmoid": True}


def make_scan(case: Case) -> Call:
    rng = np.random.default_rng(case.seed)
    call = _inputs(case, rng) | _states(case, rng)
    if case.packed:
        offsets = np.cumsum([case.padding[0], *case.lengths], dtype=np.int32)
        call["cu_seq_lens"] = offsets
        for name in TOKEN_ARRAYS:
            call[name][: offsets[0]] = call[name][offsets[-1] :] = np.nan
    return call


def make_step(case: Case) -> Call:
    """For a case whose lengths are all 1."""
    call = make_scan(replace(case, pool=case.pool or "fp32"))
    return call | {name: call[name][:, 0] for name in TOKEN_ARRAYS}


def make_drafts(case: Case, spare_columns: int = 0) -> Call:
    """A step with a slot for each token. Only the state after the accepted ones is not NaN."""
    call = make_scan(replace(case, pool=case.pool or "fp32"))
    rng, first_states = np.random.default_rng(case.seed), call["states"][call["state_slots"]]
    batch, columns = len(case.lengths), case.lengths[0] + spare_columns
    states = np.full((batch * columns + 1, *first_states.shape[1:]), np.nan, first_states.dtype)
    slots = rng.permutation(len(states))[1:].reshape(batch, columns).astype(np.int32)
    accepted = (columns - np.arange(batch) % columns).astype(np.int32)
    states[slots[np.arange(batch), accepted - 1]] = first_states
    return call | {"states": states, "state_slots": slots, "accepted": accepted}


def unit_vectors(vectors: NDArray[Any]) -> NDArray[Any]:
    units: NDArray[Any] = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return units


def _inputs(case: Case, rng: np.random.Generator) -> Call:
    if case.packed:
        tokens: tuple[int, ...] = (sum(case.lengths) + sum(case.padding),)
    else:
        (length,) = set(case.lengths)
        tokens = len(case.lengths), length

    key_shape, heads = (*tokens, case.heads[0], case.key_dim), case.heads[1]
    k = (1 - case.likeness) ** 0.5 * rng.standard_normal(key_shape, np.float32)
    k += case.likeness**0.5 * rng.standard_normal(key_shape[-2:], np.float32)
    # Under strong decay one q·k makes up a whole result, so it must not come near zero.
    q = k + 1.5 * rng.standard_normal(key_shape, np.float32)
    beta = rng.uniform(0.02, 0.98, (*tokens, heads))
    arrays = {
        "q": q if case.normalize else unit_vectors(q),
        "k": k if case.normalize else unit_vectors(k),
        "v": rng.standard_normal((*tokens, heads, case.value_dim), np.float32),
        "beta": np.log(beta / (1 - beta)) if case.beta_sigmoid else case.most_beta * beta,
        **_decays(case, tokens, rng),
        "out": np.full((*tokens, heads, case.value_dim), np.nan),
    }
    wide = {"g", "beta", "A_log", "dt_bias"} - set(case.narrow)
    call = {n: a.astype(DTYPES["fp32" if n in wide else case.dtype]) for n, a in arrays.items()}
    options = {"normalize_qk": case.normalize, "beta_sigmoid": case.beta_sigmoid}
    return call | options | {"scale": case.scale}


def _decays(case: Case, tokens: tuple[int, ...], rng: np.random.Generator) -> Call:
    heads = case.heads[1]
    shape = (heads, case.key_dim) if case.decay == "channel" else (heads,)
    by_head = (heads, 1)[: len(shape)]
    rates = rng.permutation(np.geomspace(*FORGETTING[case.forgetting], heads))
    # The second term sets the channels of a head apart for good.
    spread = rng.standard_normal((*tokens, *shape)) + rng.standard_normal(shape)
    steps = _TYPICAL_STEP * np.exp(0.7 * spread)
    if not case.raw_g:
        return {"g": -rates.reshape(by_head) * steps}
    arrays = {"g": np.log(np.expm1(steps)), "A_log": np.log(rates)}
    if case.bias:
        arrays["dt_bias"] = bias = rng.standard_normal(heads if case.bias == "head" else shape)
        arrays["g"] -= bias.reshape(by_head) if case.bias == "head" else bias
    return arrays


def _states(case: Case, rng: np.random.Generator) -> Call:
    sizes = {"heads": case.heads[1], "head_dim": case.value_dim, "state_size": case.key_dim}
    names = "lengths", "initial", "pool", "slots", "slots_in_order", "has_initial"
    alike = mamba_cases.Case(**sizes, **{name: getattr(case, name) for name in names})
    states: Call = mamba_cases.make_states(alike, rng)
    return states

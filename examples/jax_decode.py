"""Decode steps under `jax.jit`, with the KV cache updated in place, checked against float64.

    python examples/jax_decode.py artifacts

Needs JAX and a GPU. Without a folder it uses $CUBINET_CATALOG, or an installed catalog wheel.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

import cubinet
import cubinet.jax

Q_HEADS, KV_HEADS, HEAD_DIM, PAGE_SIZE, PAGES = 32, 8, 128, 16, 20

catalog = cubinet.Catalog.open(sys.argv[1]) if len(sys.argv) > 1 else None
rng = np.random.default_rng(0)


def random(*shape: int) -> jax.Array:
    return jnp.asarray(rng.standard_normal(shape).astype(jnp.bfloat16))


caches = [random(PAGES, PAGE_SIZE, KV_HEADS, HEAD_DIM) for _ in range(2)]
pages = rng.permutation(PAGES).astype(np.int32)
page_table = jnp.asarray(pages[None])


def step(
    caches: list[jax.Array], q: jax.Array, k: jax.Array, v: jax.Array, seq_lens: jax.Array
) -> tuple[list[jax.Array], jax.Array]:
    """One launch appends k and v to their page, and attends."""
    k_cache, v_cache = caches
    out, k_cache, v_cache = cubinet.jax.decode_attention(
        q, k_cache, v_cache, seq_lens, page_table=page_table, new_k=k, new_v=v, catalog=catalog
    )
    return [k_cache, v_cache], out


# Without donation, XLA would have to copy the caches in every step.
compiled_step = jax.jit(step, donate_argnames="caches")

# The 299 tokens that the caches start with, in order. The check keeps its own copy.
keys, values = (np.concatenate(np.asarray(cache, np.float64)[pages])[:299] for cache in caches)

for length in (300, 301):
    q, k, v = (random(1, heads, HEAD_DIM) for heads in (Q_HEADS, KV_HEADS, KV_HEADS))
    caches, out = compiled_step(caches, q, k, v, jnp.asarray([length], jnp.int32))

    keys = np.concatenate([keys, np.asarray(k, np.float64)])
    values = np.concatenate([values, np.asarray(v, np.float64)])
    groups = np.asarray(q, np.float64).reshape(KV_HEADS, -1, HEAD_DIM)
    weights = np.exp(np.einsum("hgd,thd->hgt", groups, keys) * HEAD_DIM**-0.5)
    exact = np.einsum("hgt,thd->hgd", weights / weights.sum(-1, keepdims=True), values).ravel()
    error = np.linalg.norm(np.asarray(out, np.float64).ravel() - exact) / np.linalg.norm(exact)
    print(f"{length} tokens: error {error:.4f}")
    if not error <= 0.004:
        sys.exit("the result is wrong")
print("The result matches float64 attention.")

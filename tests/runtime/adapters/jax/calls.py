"""Calls of every operation on NumPy arrays, and a way to run one under `jax.jit`."""

from dataclasses import replace

import numpy as np
import pytest

from cubinet_build.harness.accuracy import worst_row_error
from cubinet_build.spec.hooks import load_module
from tests.support.paths import TEMPLATES

jax = pytest.importorskip("jax")

attention_cases, attention_comparisons, scan_cases, scan_comparisons = (
    load_module(TEMPLATES / family, name)
    for family in ("decode_attention", "chunk_scan")
    for name in ("cases", "comparisons")
)
delta_cases = load_module(TEMPLATES / "gated_delta_scan", "cases")
delta_comparisons = load_module(TEMPLATES / "gated_delta_scan", "comparisons")
conv_cases = load_module(TEMPLATES / "causal_conv", "cases")
conv_comparisons = load_module(TEMPLATES / "causal_conv", "comparisons")


def split(arguments):
    """The arrays, and the rest."""
    arrays = {name: value for name, value in arguments.items() if isinstance(value, jax.Array)}
    return arrays, {name: value for name, value in arguments.items() if name not in arrays}


def jitted(function):
    def call(**arguments):
        arrays, rest = split(arguments)
        return jax.block_until_ready(jax.jit(lambda arrays: function(**arrays, **rest))(arrays))

    return call


def assert_all_near(comparisons):
    for label, result, reference, tolerance in comparisons:
        assert worst_row_error(result, reference) <= tolerance, label


def attention_call(**fields):
    return attention_cases.make_call(attention_cases.Case((300, 0, 17), **fields))


def check_attention(call, out, lse):
    assert isinstance(out, jax.Array) and out.dtype == call.q.dtype
    after = replace(call, out=np.asarray(out), lse_out=np.asarray(lse))
    assert_all_near(attention_comparisons.comparisons(call, after))


def normal(**shapes):
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=s).astype(jax.numpy.bfloat16) for name, s in shapes.items()}


def prefill_call():
    call = normal(q=(40, 4, 128), k=(40, 2, 128), v=(40, 2, 128))
    return call | {"cu_q_lens": np.int32([0, 33, 40]), "window": 9, "return_lse": True}


def latent_call():
    call = normal(
        q_latent=(2, 2, 8, 512),
        q_rope=(2, 2, 8, 64),
        latent_cache=(2, 9, 512),
        rope_cache=(2, 9, 64),
    )
    return call | {"seq_lens": np.int32([9, 4]), "scale": 0.05, "return_lse": True}


def delta_call(make, tokens):
    return make(delta_cases.Case((tokens,) * 2, key_dim=64, value_dim=64, **delta_cases.FUSED))


def append_call():
    cache, new = (3, 16, 2, 128), (3, 2, 128)
    call = normal(k_cache=cache, v_cache=cache, new_k=new, new_v=new)
    return call | {"slots": np.int32([17, -1, 40])}


def merge_call():
    lses = {
        name: lse.astype(np.float32) for name, lse in normal(lse_a=(5, 4), lse_b=(5, 4)).items()
    }
    return normal(out_a=(5, 4, 128), out_b=(5, 4, 128)) | lses | {"return_lse": True}


def conv_call(**fields):
    return conv_cases.make_call(conv_cases.Case((3, 3), **fields))


def sample_of(name):
    """A call of an operation, and the kernel's parameters for what it returns."""
    return {
        "decode_attention": (vars(attention_call()) | {"return_lse": True}, ("out", "lse")),
        "prefill_attention": (prefill_call(), ("out", "lse")),
        "latent_attention": (latent_call(), ("out", "lse")),
        "gated_delta_scan": (delta_call(delta_cases.make_scan, 5), ("out", "final_states")),
        "gated_delta_step": (delta_call(delta_cases.make_step, 1), ("out", "states")),
        "append_kv": (append_call(), ("k_cache", "v_cache")),
        "merge_attention": (merge_call(), ("out", "lse_out")),
        "causal_conv": (conv_call(states=None), ("out", "final_states")),
        "causal_conv_step": (conv_call(), ("out", "states")),
        "chunk_scan": (scan_cases.make_scan(scan_cases.Case((5,))), ("out", "final_states")),
        "scan_step": (scan_cases.make_step(scan_cases.Case((1,))), ("out", "states")),
    }[name]

"""The latent benchmark's cases, its float64 answers, how its peers are called, and its tables."""

import dataclasses
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import cubinet
from benchmarks.ops.results import Case, Outcome, Results
from benchmarks.ops.workloads import workloads_of
from benchmarks.publish.latent_tables import SECTIONS
from cubinet_build.harness import timing
from tests.templates.latent_attention.family import reference

WORKLOADS = workloads_of("latent_attention")
SHRUNKEN = {
    kind: dataclasses.replace(WORKLOADS[name], heads=3, lengths=[[3, 20, 150]], **changes)
    for kind, name, changes in [
        ("dense", "deepseek-tp8-mtp-b64", {}),
        ("pages of 16", "deepseek-tp8-page16", {}),
        ("fp8", "fp8-deepseek-tp8-b128", {}),
        ("sparse", "sparse-deepseek-b128-2k", {"top_k": 9}),
    ]
}


def test_the_cases_keep_their_sizes():
    """Published times are comparable only while these hold."""
    megabytes = [round(w.read_bytes / 1e6) for w in WORKLOADS.values() if w.group == "latent"]
    assert megabytes == [9, 151, 52, 666, 337, 335, 96, 339, 623, 179]


def test_each_fp8_or_sparse_case_has_a_twin_with_as_much_arithmetic():
    for name, case in WORKLOADS.items():
        if case.top_k or case.cache_dtype != "same":
            twin = WORKLOADS[name.partition("-")[2]]
            assert (twin.flops, twin.top_k, twin.cache_dtype) == (case.flops, None, "same")
        if case.top_k:
            assert np.unique(case.token_indices).size == len(case.seq_lens) * case.top_k


@pytest.mark.usefixtures("tensors_on_host")
@pytest.mark.parametrize("workload", SHRUNKEN.values(), ids=SHRUNKEN)
def test_the_exact_answer_and_the_flops_agree_with_the_reference(script, fake_gpu, workload):
    from tests.support.tensors import to_host

    tensors = script("ops.arena").as_tensors(*workload.input_sets(fake_gpu, 1))
    on_host = {name: v if name == "scale" else to_host(v) for name, v in tensors.items()}
    call = reference.Call(**on_host, lse_out=None)
    result = script("ops.exact").latent_attention(tensors)
    np.testing.assert_allclose(result.numpy(), reference.attend(call)[0], atol=1e-12)

    # With logits of 0, a softmax's denominator counts the tokens that it sees.
    pairs = np.exp(reference.attend(dataclasses.replace(call, scale=0.0))[1]).sum()
    assert workload.flops == 2 * round(pairs) * (576 + 512)


@pytest.fixture
def measure(script, tensors_on_host, fake, fake_gpu, monkeypatch):
    """Measures a contender, for which a stand-in writes the exact answer to what it is given."""

    def kernel(out, **arguments):
        out.copy_(script("ops.exact").latent_attention(arguments).view(out.shape))
        return 3.0

    def ours(**arguments):
        fake.queue(partial(kernel, **arguments))

    def joined(q, pool, **arguments):
        assert q.is_contiguous() and pool.is_contiguous() and pool.shape[-2:] == (1, 576)
        parts = *q.split([512, 64], -1), *pool[..., 0, :].split([512, 64], -1)
        names = "q_latent", "q_rope", "latent_cache", "rope_cache"
        ours(**dict(zip(names, parts, strict=True)), **arguments)

    def dense(q, pool, *, block_table, cache_seqlens, softmax_scale, out, **rest):
        assert rest == {"head_dim_v": 512, "tile_scheduler_metadata": "metadata", "causal": True}
        tables = {"page_table": block_table, "seq_lens": cache_seqlens}
        joined(q, pool, **tables, scale=softmax_scale, out=out)

    def sparse(q, pool, indices, scale, out):
        joined(q[:, None], pool[:, None], token_indices=indices[:, 0], scale=scale, out=out)

    def varlen(q, k, v, *, q_v, out, seqused_k, block_table, softmax_scale, **rest):
        assert rest["causal"] and (rest["cu_seqlens_q"].diff() == rest["max_seqlen_q"]).all()
        q_latent, q_rope = (x.unflatten(0, (len(seqused_k), -1)) for x in (q_v, q))
        arrays = {"q_latent": q_latent, "q_rope": q_rope, "out": out}
        arrays |= {"latent_cache": v[:, :, 0], "rope_cache": k[:, :, 0]}
        ours(**arrays, seq_lens=seqused_k, page_table=block_table, scale=softmax_scale)

    vllm = SimpleNamespace(
        get_mla_metadata=lambda: ("metadata", None),
        flash_mla_with_kvcache=dense,
        flash_mla_sparse_fwd=sparse,
        is_fa_version_supported=lambda version: True,
        get_scheduler_metadata=lambda **sizes: "metadata",
        flash_attn_varlen_func=varlen,
    )
    for module in "ops.flash_mla", "ops.flash_attention":
        monkeypatch.setattr(script(module), "peer_module", lambda name: vllm)
    monkeypatch.setattr(cubinet, "latent_attention", ours)
    for name in "REPLAYS", "LEAST_LAUNCHES", "COLD_BYTES":
        monkeypatch.setattr(timing, name, 1)

    def run(kind, contender):
        arena = script("ops.latent_arena").LatentArena(SHRUNKEN[kind], None, fake_gpu)
        return arena.measure(contender)

    return run


@pytest.mark.parametrize(
    ("contender", "kinds"),
    [
        ("cubinet", list(SHRUNKEN)),
        ("FlashMLA", ["dense", "sparse"]),
        ("FlashAttention-3", ["dense", "pages of 16"]),
    ],
)
def test_each_contender_gets_the_same_problem_or_declines_it(measure, contender, kinds):
    for kind in SHRUNKEN:
        outcome = measure(kind, contender)
        assert outcome.status == ("ok" if kind in kinds else "unsupported"), outcome
        assert kind not in kinds or outcome.error < 0.004


def test_a_contender_that_writes_nothing_is_wrong(measure, fake, monkeypatch):
    monkeypatch.setattr(cubinet, "latent_attention", lambda **_: fake.queue(lambda: 1.0))
    assert measure("dense", "cubinet-batch-invariant").status == "wrong"


@pytest.mark.parametrize(
    ("section", "line"),
    [
        ("latent_summary", "| bf16 | 2 | 2.00 | 0.80 (1 of 2) | 0.80 | – | 0.0020 | 0.0020 | – |"),
        ("latent_summary", "| fp8 | 1 | 1.20 | – | – | – | 0.0020 | – | – |"),
        ("latent", "| a | 10.0 | **20.0** | 25.0 | 40.0 | 300 | 2.00 | 0.80 |"),
        ("latent_twins", "| fp8-a | 12.0 | 20.0 | 0.60 |"),
    ],
)
def test_the_tables_set_us_beside_the_best_peer_that_was_right(section, line):
    def case(group, ours, peers):
        outcomes = {"floor": Outcome("ok", 10.0), "cubinet": Outcome("ok", ours, 0.002)} | peers
        return Case(group, 1, outcomes, "latent_attention", flops=6 * 10**9)

    peers = {"FlashMLA": Outcome("ok", 25.0, 0.002), "FlashAttention-3": Outcome("ok", 40.0)}
    cases = {
        "a": case("bf16", 20.0, peers),
        "b": case("bf16", 20.0, {"FlashMLA": Outcome("wrong", 1.0)}),
        "fp8-a": case("fp8", 12.0, {}),
    }
    assert line in SECTIONS[section](Results(cases=cases)).splitlines()

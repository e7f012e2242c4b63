"""The comparison with the peers keeps going, whatever one contender does."""

import dataclasses
import json
import multiprocessing
import os
import signal
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import click
import pytest

from cubinet_build.harness import timing
from tests.support.paths import ROOT


@pytest.fixture
def compare_with(script, build_catalog, tmp_path, monkeypatch):
    """Runs the five FP8 cases of decode with `measure(case, contender)` for the GPU's part."""
    compare = script("ops.compare")
    catalog = build_catalog('archs = ["sm_80"]\n[[memory_floor]]\n')
    # Forked, so that the child sees the stand-in.
    monkeypatch.setattr(multiprocessing, "get_context", partial(_fork, multiprocessing.get_context))

    def run(
        measure,
        timeout=60,
        patterns=("fp8-llama*-b*", "fp8*-ragged"),
        names=("XQA", "cubinet"),
        families=(),
    ):
        contenders = SimpleNamespace(
            open_gpu=lambda: SimpleNamespace(name="Fake GPU"),
            versions=dict,
            free_memory=lambda: None,
            ARENAS=dict.fromkeys(
                compare.CONTENDERS,
                lambda workload, *_: SimpleNamespace(measure=partial(measure, workload.name)),
            ),
        )
        monkeypatch.setattr(
            sys.modules[compare.__package__], "contenders", contenders, raising=False
        )
        job = compare.Job(catalog, tmp_path / "results.json", patterns, names, timeout, families)
        cases = compare.run(job, compare.load_to_extend(job.output, "Fake GPU")).cases.values()
        return {n: [c.outcomes[n].status for c in cases if n in c.outcomes] for n in names}

    return run


def _fork(get_context, _method):
    return get_context("fork")


@pytest.mark.parametrize("fate", ["faults", "dies", "hangs"])
def test_a_crash_loses_only_its_own_measurement(compare_with, script, fate):
    outcome = script("ops.results").Outcome

    def measure(case, contender):
        if (case, contender) != ("fp8-llama8b-b1-128k", "XQA"):
            return outcome("ok", 1.0)
        if fate == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        if fate == "hangs":
            signal.pause()
        return outcome("crashed")

    assert compare_with(measure, timeout=1 if fate == "hangs" else 60) == {
        "XQA": ["ok", "crashed", "ok", "ok", "ok"],
        "cubinet": ["ok"] * 5,
    }


def test_a_contender_that_keeps_crashing_is_dropped(compare_with, script):
    outcome = script("ops.results").Outcome
    statuses = compare_with(lambda _, name: outcome("crashed" if name == "XQA" else "ok", 1.0))
    assert statuses == {"XQA": ["crashed"] * 2 + ["failed"] * 3, "cubinet": ["ok"] * 5}


def test_a_narrowed_run_adds_to_the_results(compare_with, script, tmp_path):
    results = script("ops.results")

    def taking(microseconds):
        return lambda *_: results.Outcome("ok", microseconds)

    compare_with(taking(1.0), patterns=(), names=("cubinet", "mamba_ssm"), families=["scan_step"])
    compare_with(taking(2.0), patterns=["llama8b-b1-1k"])
    compare_with(taking(3.0), patterns=["nemotron8b-b64-bf16"], names=["cubinet"])
    cases = results.load(tmp_path / "results.json").cases
    assert [case.family for case in cases.values()] == ["decode_attention", *["scan_step"] * 8]
    assert [case.microseconds("cubinet") for case in cases.values()] == [2, *[1, 1, 3, 1] * 2]
    assert cases["nemotron8b-b64-bf16"].microseconds("mamba_ssm") == 1
    runs = {name: outcome.run for name, outcome in cases["nemotron8b-b64-bf16"].outcomes.items()}
    assert runs == {"mamba_ssm": 0, "cubinet": 2}
    with pytest.raises(click.ClickException, match="measured on Fake GPU, not on Another"):
        results.load_to_extend(tmp_path / "results.json", "Another")


@pytest.mark.usefixtures("tensors_on_host")
def test_a_contender_is_judged_by_what_it_wrote(script, workloads, fake, fake_gpu, monkeypatch):
    attention, exact = script("ops.attention_arena"), script("ops.exact")
    workload = dataclasses.replace(workloads["qwen7b-b32"], lengths=[[2, 5, 20]])

    def judge(factor):
        def kernel(tensors):
            if factor is not None:
                tensors["out"].copy_(exact.attention(tensors) * factor)
            return 3.0

        def peer(workload, example):
            return lambda tensors: partial(fake.queue, partial(kernel, tensors))

        monkeypatch.setitem(attention._PEERS, "XQA", peer)
        return arena.measure("XQA")

    monkeypatch.setattr(timing, "COLD_BYTES", 2 * workload.read_bytes)
    arena = attention.AttentionArena(workload, None, fake_gpu)
    right = judge(1.0)
    assert right.status == "ok" and right.microseconds == pytest.approx(3.0)
    assert 0 < right.error < 0.004
    assert [judge(None).status, judge(1.2).status, judge("text").status] == [
        "wrong",
        "wrong",
        "failed",
    ]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "form"), [("llama8b-b8-2k", "cubinet-append"), ("llama8b-mixed", "cubinet-apart")]
)
def test_the_comparison_finds_our_results_right(build_variants, gpu_arch, tmp_path, name, form):
    pytest.importorskip("torch", reason="the comparison with the peers needs PyTorch")
    families = "memory_floor", "decode_attention", "prefill_attention"
    catalog = build_variants(gpu_arch, {family: [{}] for family in families})
    ours = ["cubinet", "cubinet-batch-invariant", form]
    words = [catalog, "-o", tmp_path / "results.json", "--case", name]
    words += [f"--only={each}" for each in ours]
    subprocess.run([sys.executable, "-m", "benchmarks.ops.compare", *words], cwd=ROOT, check=True)
    case = json.loads((tmp_path / "results.json").read_text())["cases"][name]
    assert max(case["outcomes"][each]["error"] for each in ours) < 0.006

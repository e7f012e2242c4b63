"""Whole engines with `attention_backend="CUBINET"`, against transformers in fp32.

Each runs on the catalog that `--engine vllm` builds for it, and must launch every variant of that.
"""

import json
import random
import shlex
import sys
from dataclasses import replace

import pytest

pytest.importorskip("vllm", reason="needs vLLM: run `make test-vllm`")

import torch

from benchmarks.studies import vllm_serving
from cubinet import KernelNotFound
from cubinet._format.manifest_file import ManifestIndex, read_manifest
from cubinet._format.selection import Request, select

from .engines import MODELS, VOCABULARY, engine, generate, save_model, worst_error

TOLERANCE, FP8_TOLERANCE = 0.05, 0.25  # each is over twice the worst on a CPU


def prompts(*lengths):
    rng = random.Random(0)
    return [[rng.randrange(1, VOCABULARY) for _ in range(length)] for length in lengths]


def serve(llm):
    """A prompt of one token, one that is cut into chunks, and then one with a cached prefix."""
    first = prompts(1, 150, 7)
    results = generate(llm, first) + generate(llm, [first[1][:140] + first[2]])
    assert results[-1].num_cached_tokens > 0
    return results


@pytest.fixture
def cut_catalog(request, runtime, build_catalog, device, monkeypatch):
    """Builds the catalog of a `[[model]]` block, and has the plugin use it."""
    arch = request.getfixturevalue("gpu_arch") if device == "cuda" else "sm_90a"

    def cut(*folders, **settings):
        block = {"name": [*map(str, folders)], "archs": arch, "engine": "vllm", **settings}
        lines = (f"{key} = {json.dumps(value)}" for key, value in block.items())
        catalog = build_catalog("\n".join(["[[model]]", *lines]))
        monkeypatch.setenv("CUBINET_CATALOG", str(catalog))
        return catalog

    return cut


def unused_variants(catalog, trace):
    index, unused = ManifestIndex(catalog), {each.name for each in read_manifest(catalog).variants}
    for line in json.loads(trace)["requests"]:
        capability = divmod(int(line["arch"].removeprefix("sm_")), 10)
        request = Request(line["family"], line["axes"], capability, 2**20, None)
        unused.discard(select(index, request).name)
    return unused


@pytest.mark.parametrize(
    ("name", "cache_dtype"),
    [*((name, "auto") for name in MODELS), ("llama", "fp8"), ("deepseek_v3", "fp8")],
)
def test_prompts_and_steps(name, cache_dtype, runtime, cut_catalog, device, tmp_path):
    model = save_model(name, tmp_path)
    catalog = cut_catalog(tmp_path, cache_dtype=cache_dtype)
    with runtime.record() as trace, engine(tmp_path, device, kv_cache_dtype=cache_dtype) as llm:
        results = serve(llm)
    assert worst_error(model, results) < (TOLERANCE if cache_dtype == "auto" else FP8_TOLERANCE)
    assert not unused_variants(catalog, trace.to_json())


@pytest.mark.parametrize("name", ["llama", "deepseek_v3", "falcon_h1", "qwen3_5_text", "lfm2"])
def test_drafts(name, runtime, cut_catalog, device, tmp_path):
    """Drafts are accepted at random, since two random models would hardly agree on one."""
    target, drafter = tmp_path / "target", tmp_path / "drafter"
    model, _ = save_model(name, target), save_model("llama", drafter)
    catalog = cut_catalog(target, drafter, drafts=True, page_size="any")
    speculation = {
        "model": str(drafter),
        "num_speculative_tokens": 2,
        "rejection_sample_method": "synthetic",
        "synthetic_acceptance_rates": [0.7, 0.4],
    }
    with runtime.record() as trace, engine(target, device, speculative_config=speculation) as llm:
        results = generate(llm, prompts(1, 60, 7), tokens=12)
    assert worst_error(model, results) < TOLERANCE
    assert not unused_variants(catalog, trace.to_json())


@pytest.mark.parametrize("name", ["deepseek_v3", "falcon_h1"])
def test_tensor_parallelism(name, runtime, cut_catalog, device, tmp_path):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    model = save_model(name, tmp_path)
    catalog = cut_catalog(tmp_path, tp=2)
    package = runtime.__name__

    def start_recording(worker):
        worker.trace = sys.modules[package].record()

    with engine(tmp_path, device, tensor_parallel_size=2) as llm:
        llm.collective_rpc(start_recording)
        results = serve(llm)
        traces = llm.collective_rpc(lambda worker: worker.trace.to_json())
    assert worst_error(model, results) < TOLERANCE
    if device == "cpu":  # a GPU's steps replay graphs, which were captured before the recording
        assert [unused_variants(catalog, trace) for trace in traces] == [set(), set()]


def test_a_lacking_catalog_stops_the_start_with_one_command(cut_catalog, device, tmp_path):
    save_model("falcon_h1", tmp_path)
    cut_catalog(tmp_path, roles="decode")
    with pytest.raises(KernelNotFound) as caught, engine(tmp_path, device):
        pass
    command = shlex.split(caught.value.command)
    added = {word.partition(":")[0] for word in command if ":" in word}
    assert added == {"prefill_attention", "chunk_scan", "causal_conv", "causal_conv_step"}
    assert caught.value.command in str(caught.value)


def test_the_benchmark_compares_tokens(runtime, device, tmp_path):
    save_model("llama", tmp_path)
    with engine(tmp_path, device) as llm:
        result = vllm_serving.measure(llm, requests=2, prompt=3, tokens=2)
    first, second = result.tokens
    other = replace(result, tokens=[first, [-1, second[1]]])
    *_, same, different = vllm_serving.table({"default": result, "cubinet": other})
    assert same.endswith("| 100% | 2 of 2 |") and different.endswith("| 50% | 1 of 2 |")

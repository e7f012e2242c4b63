"""The convolution's benchmark cases, their float64 answers, and how its contenders are judged."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from cubinet_build.harness import timing
from tests.templates.conv.family import expected

# Published times are comparable only while these hold.
MEGABYTES = {
    "causal_conv": [268.5, 487.6, 268.5],
    "causal_conv_step": [0.1, 16.8, 16.8, 29.4, 0.3, 35.7, 41.9],
}
SMALL = {
    "prompts": ("causal_conv", {"lengths": [[3, 2, 70]]}),
    "channels-first": ("causal_conv", {"lengths": [[3, 2, 70]], "channels_first": True}),
    "step": ("causal_conv_step", {"batch": 5}),
    "drafts": ("causal_conv_step", {"batch": 5, "tokens": 4, "contiguous": "history"}),
}


@pytest.fixture
def small(script, tensors_on_host, fake_gpu, monkeypatch):
    """Makes the arena of a shrunken case, whose tensors lie in the fake driver's memory."""

    def arena(name):
        family, sizes = SMALL[name]
        workload = next(iter(script("ops.workloads").workloads_of(family).values()))
        workload = dataclasses.replace(workload, channels=16, **sizes)
        monkeypatch.setattr(timing, "COLD_BYTES", 3 * workload.read_bytes)
        return script("ops.contenders").ARENAS[family](workload, None, fake_gpu)

    return arena


def on_host(tensors):
    arrays = {name: v for name, v in tensors.items() if hasattr(v, "numpy")}
    return tensors | {
        n: (v.double() if v.is_floating_point() else v).numpy() for n, v in arrays.items()
    }


@pytest.mark.parametrize("family", MEGABYTES)
def test_the_cases_keep_their_sizes(script, family):
    workloads = script("ops.workloads").workloads_of(family).values()
    sizes = [round((w.read_bytes + w.written_bytes) / 1e6, 1) for w in workloads]
    assert sizes == MEGABYTES[family]


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("written", [("out", "states"), ("out",), ("states",)], ids="-".join)
def test_only_the_references_result_and_states_pass(small, fake, monkeypatch, name, written):
    def operation(catalog, **tensors):
        results = expected(on_host(tensors))
        for each in written:
            tensors[each].copy_(tensors[each].new_tensor(results[each]))
        fake.queue(lambda: 1.0)
        return tensors["out"]

    monkeypatch.setattr(f"cubinet.{SMALL[name][0]}", operation)
    outcome = small(name).measure("cubinet")
    assert outcome.status == ("ok" if len(written) == 2 else "wrong")
    assert (outcome.error or 0) < 0.004


def test_fla_gets_its_chunks_and_states_of_its_own(script, small, fake, monkeypatch):
    def causal_conv1d(x, initial_state, output_final_state, cu_seqlens, chunk_indices, **options):
        chunks = np.ceil(np.diff(cu_seqlens.numpy()) / 64)
        assert np.bincount(chunk_indices[:, 0].numpy()).tolist() == chunks.tolist()
        assert initial_state.shape == (3, 16, 4) and initial_state.is_contiguous()
        call = {"x": x, "initial_states": initial_state, "cu_seq_lens": cu_seqlens, **options}
        results = expected(on_host(call) | {"return_final_states": output_final_state})
        fake.queue(lambda: 1.0)
        return tuple(map(x.new_tensor, results.values()))

    module = SimpleNamespace(causal_conv1d=causal_conv1d)
    monkeypatch.setattr(script("ops.conv_peers"), "peer_module", lambda name: module)
    assert small("prompts").measure("fla").status == "ok"
    assert small("drafts").measure("fla").status == "unsupported"


def test_the_tables_show_each_peer(script):
    module = script("ops.results")
    times = {"floor": 1.6, "cubinet": 1.2, "vLLM": 1.8, "fla": 1.5}
    outcomes = {name: module.Outcome("ok", time, 0.002) for name, time in times.items()}
    results = module.Results(cases={"one": module.Case("step", 10**6, outcomes, module.CONV_STEP)})
    sections = script("publish.conv_tables").SECTIONS
    row = "| one | 1 | 1.60 | **1.20** | 1.80 | 1.50 | 0.75 | 1.50 | 1.25 |"
    assert row in sections["conv_step"](results) and "one" not in sections["conv"](results)
    assert "| `causal_conv_step` | 1 | 0.75 | 1.12 | 0.94 |" in sections["conv_summary"](results)

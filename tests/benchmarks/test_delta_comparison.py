"""The gated delta rule's benchmark: its cases, its float64 answers, and how peers are judged."""

import dataclasses

import numpy as np
import pytest

from benchmarks.ops.workloads import workloads_of
from cubinet_build.harness import timing
from tests.templates.delta.family import every_decay, expected

SCAN, STEP = "gated_delta_scan", "gated_delta_step"
# Published times are comparable only while these hold.
MEGABYTES = {
    SCAN: [30, 207, 394, 711, 86, 407],
    STEP: [4, 270, 136, 34, 271, 11, 677, 342, 85, 682],
}


@pytest.fixture
def arena_of(script, tensors_on_host, fake_gpu, monkeypatch):
    """Of a shrunken case, whose tensors lie in the fake driver's memory."""

    def shrunken(family, **sizes):
        first = next(iter(workloads_of(family).values()))
        sizes |= {"lengths": [[3, 2, 40]]} if family == SCAN else {"batch": 3}
        workload = dataclasses.replace(first, heads=[2, 4], head_dim=16, **sizes)
        monkeypatch.setattr(timing, "COLD_BYTES", 3 * workload.read_bytes)
        return script("ops.contenders").ARENAS[family](workload, None, fake_gpu)

    return shrunken


def on_host(inputs):
    return {name: v if isinstance(v, bool) else v.numpy() for name, v in inputs.items()}


@pytest.mark.parametrize("family", MEGABYTES)
def test_the_cases_keep_their_sizes(family):
    moved = [w.read_bytes + w.written_bytes for w in workloads_of(family).values()]
    assert [round(size / 1e6) for size in moved] == MEGABYTES[family]


@every_decay
def test_the_exact_scan_agrees_with_the_reference(script, arena_of, decay):
    arena = arena_of(SCAN, decay=decay)
    reference = expected(on_host(arena._input_sets[-1]))
    for result, name in zip(arena._exact, ("out", "final_states"), strict=True):
        np.testing.assert_allclose(result.numpy(), reference[name], atol=1e-10)


@every_decay
@pytest.mark.parametrize("tokens", [1, 4])
def test_the_exact_step_agrees_with_the_reference(script, arena_of, tokens, decay):
    inputs = arena_of(STEP, tokens=tokens, decay=decay)._input_sets[0]
    call, reference = on_host(inputs), expected(on_host(inputs))
    assert call["state_slots"].min() == 1, "vLLM takes slot 0 for padding"
    results = script("ops.delta_exact").step(script("ops.arena").as_tensors(inputs))
    wanted = reference["out"], reference["states"][call["state_slots"]]
    for result, array in zip(results, wanted, strict=True):
        np.testing.assert_allclose(result.numpy().reshape(array.shape), array, atol=1e-10)


@pytest.mark.parametrize(("factor", "status"), [(1, "ok"), (0, "wrong")])
def test_a_scan_is_judged_by_its_states_too(script, arena_of, fake, monkeypatch, factor, status):
    def peer(tensors, offsets):
        out, states = script("ops.delta_exact").scan(tensors)
        return lambda: fake.queue(lambda: 1.0) or (out[None], factor * states)

    monkeypatch.setattr(script("ops.delta_peers"), "fla_scan", peer)
    assert arena_of(SCAN).measure("fla").status == status


@pytest.mark.parametrize(("stored", "status"), [(np.s_[:], "ok"), (np.s_[-1:], "wrong")])
def test_drafts_are_judged_by_every_state(script, arena_of, fake, monkeypatch, stored, status):
    def step(tensors):
        out, states = script("ops.delta_exact").step(tensors)
        tensors["states"][tensors["state_slots"][:, stored].long()] = states[:, stored].float()
        fake.queue(lambda: 1.0)
        return out

    monkeypatch.setattr(script("ops.delta_peers"), "vllm_step", lambda t: lambda: step(t))
    assert arena_of(STEP, tokens=4).measure("vLLM").status == status


def test_the_tables_show_each_case_beside_its_peer(script):
    results, sections = script("ops.results"), script("publish.pages")._SECTIONS
    times = {"floor": 10.0, "cubinet": 20.0, "fla": 70.0}
    outcomes = {name: results.Outcome("ok", time, 0.004) for name, time in times.items()}
    measured = results.Results(cases={"long": results.Case("delta", 30_000_000, outcomes, SCAN)})
    assert "| long | 30 | 10.0 | **20.0** | 70.0 | 2.00 | 3.50 |" in sections["delta_scan"](
        measured
    )
    assert f"| `{SCAN}` | 1 | 2.00 | 7.00 | – |" in sections["delta_summary"](measured)
    assert "vLLM ÷ cubinet" in sections["delta_step"](measured)

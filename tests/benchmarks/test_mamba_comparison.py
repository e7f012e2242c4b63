"""The Mamba-2 benchmark's cases, its float64 answers, and how its contenders are judged."""

import dataclasses
from functools import partial

import numpy as np
import pytest

from cubinet_build.harness import timing
from cubinet_build.spec.hooks import load_module
from tests.support.paths import TEMPLATES

reference = load_module(TEMPLATES / "chunk_scan", "reference")

# Published times are comparable only while these hold.
MEGABYTES = {
    "chunk_scan": [111, 13, 46, 696, 714, 308, 742, 753, 225],
    "scan_step": [8, 537, 268, 42, 21, 1342, 671, 105],
}


@pytest.fixture
def small(script, tensors_on_host, fake_gpu, monkeypatch):
    """Makes the arena of a shrunken case, whose tensors lie in the fake driver's memory."""

    def arena(family, **sizes):
        workload = next(iter(script("ops.workloads").workloads_of(family).values()))
        workload = dataclasses.replace(workload, heads=6, groups=2, batch=3, **sizes)
        monkeypatch.setattr(timing, "COLD_BYTES", 3 * workload.read_bytes)
        return script("ops.contenders").ARENAS[family](workload, None, fake_gpu)

    return arena


@pytest.mark.parametrize("family", MEGABYTES)
def test_the_cases_keep_their_sizes(script, family):
    workloads = script("ops.workloads").workloads_of(family).values()
    assert [round((w.read_bytes + w.written_bytes) / 1e6) for w in workloads] == MEGABYTES[family]


def test_the_exact_answer_agrees_with_the_recurrence(script, small):
    (inputs, *_) = small("chunk_scan", length=300)._input_sets
    tensors = script("ops.arena").as_tensors(inputs)
    states = tensors["states"].normal_()
    call = {name: inputs[name].numpy() for name in ("x", "dt", "A", "B", "C", "D", "dt_bias")}
    expected = reference.expected(call | {"dt_softplus": True, "states": states.numpy()})
    for result, name in zip(script("ops.exact").scan(tensors, states), expected, strict=True):
        np.testing.assert_allclose(result.numpy(), expected[name], atol=1e-10)


def test_mamba_ssm_gets_its_best_chunk_size_that_is_right(script, small, fake, monkeypatch):
    arena, arenas = small("chunk_scan", length=10), script("ops.mamba_arenas")

    def judge(times, wrong=None):
        def peer(tensors, size):
            out, states = script("ops.exact").scan(tensors, tensors["states"].zero_())
            return lambda: fake.queue(lambda: times[size]) or (out, states * (size != wrong))

        monkeypatch.setattr(arenas.mamba_peers, "mamba_ssm_scan", peer)
        outcome = arena.measure("mamba_ssm")
        return outcome.status, round(outcome.microseconds), outcome.detail

    monkeypatch.setattr(arenas, "_transient_bytes", lambda call: 0)
    assert judge({128: 5, 256: 4}) == ("ok", 4, "chunks of 256")
    assert judge({128: 5, 256: 4}, wrong=256) == ("ok", 5, "chunks of 128")


@pytest.mark.parametrize(("stores", "status"), [(True, "ok"), (False, "wrong")])
def test_a_step_is_judged_by_its_states_too(script, small, fake, monkeypatch, stores, status):
    def peer(tensors):
        slots, states = tensors["state_slots"].long(), tensors["states"]
        one_token = {name: tensors[name][:, None] for name in ("x", "dt", "B", "C")}
        out, updated = script("ops.exact").scan(tensors | one_token, states[slots])
        if stores:
            states[slots] = updated.float()
        fake.queue(lambda: 1.0)
        return out[:, 0]

    peers = script("ops.mamba_arenas")._STEP_PEERS
    monkeypatch.setitem(peers, "FlashInfer", lambda tensors: partial(peer, tensors))
    assert small("scan_step").measure("FlashInfer").status == status


@pytest.mark.parametrize(("first", "status"), [(None, "ok"), (1, "wrong")])
def test_drafts_must_start_from_the_accepted_state(script, small, fake, monkeypatch, first, status):
    def step(catalog, accepted, **tensors):
        call = {n: v.float().numpy() for n, v in tensors.items() if n != "dt_softplus"}
        call |= {"state_slots": tensors["state_slots"].numpy(), "dt_softplus": True}
        call["accepted"] = accepted.numpy().clip(max=first)
        for name, values in reference.expected(call).items():
            tensors[name].copy_(tensors[name].new_tensor(values))
        fake.queue(lambda: 1.0)
        return tensors["out"]

    monkeypatch.setattr("cubinet.scan_step", step)
    arena = small("scan_step", tokens=3)
    assert arena.measure("cubinet").status == status
    assert arena.measure("FlashInfer").status == "unsupported"

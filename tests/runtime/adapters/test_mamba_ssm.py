"""mamba_ssm's two calls against the float64 recurrence, and against mamba_ssm itself."""

import math

import pytest

import cubinet

from .tensors import HEAD_DIM, Maker, assert_near, on_the_gpu, on_the_host, recurrence, torch

compat = pytest.importorskip("cubinet.compat")
scan, step = compat.mamba_chunk_scan_combined, compat.selective_state_update

TOKEN_ARRAYS = ("x", "dt", "B", "C", "z")


def alone(call, row, start, end, **options):
    """The reference's results for one stretch of one row."""
    return recurrence(
        **call | {name: call[name][row : row + 1, start:end] for name in TOKEN_ARRAYS},
        return_final_states=True,
        **options,
    )


def numbered(make, *rows):
    """A `seq_idx` from each row's lengths by number."""
    return make.integers([[n for n, count in row.items() for _ in range(count)] for row in rows])


def test_a_scan_returns_what_is_asked_for(catalog, device):
    make = Maker(device)
    call = make.mamba(2, 70) | {"initial_states": make.states(2), "dt_limit": (0.02, 0.1)}
    exact = recurrence(**call, return_final_states=True)
    assert_near(scan(**call, chunk_size=256, catalog=catalog), exact["out"])
    out, states = scan(**call, chunk_size=64, return_final_states=True, catalog=catalog)
    assert states.dtype == torch.float32
    assert_near(out, exact["out"])
    assert_near(states, exact["final_states"])


def test_a_scan_takes_the_transposed_output_of_a_convolution(catalog, device):
    call = Maker(device).mamba(1, 33)
    for name in ("x", "B", "C"):
        call[name] = call[name].movedim(1, -1).contiguous().movedim(-1, 1)
    assert_near(scan(**call, chunk_size=256, catalog=catalog), recurrence(**call)["out"])


def test_seq_idx_restarts_the_state_within_each_row(catalog, device):
    make = Maker(device)
    call, initial = make.mamba(3, 70), make.states(3)
    seq_idx = numbered(make, {0: 3, 1: 66, 2: 1}, {2: 40, 3: 30}, {0: 70})
    options = {"chunk_size": 256, "seq_idx": seq_idx, "initial_states": initial}
    out, final = scan(**call, **options, return_final_states=True, catalog=catalog)
    for row, start, end in (0, 0, 3), (0, 3, 69), (0, 69, 70), (1, 0, 40), (1, 40, 70), (2, 0, 70):
        continues = {"initial_states": initial[row : row + 1]} if seq_idx[row, start] == 0 else {}
        exact = alone(call, row, start, end, **continues)
        assert_near(out[row, start:end], exact["out"][0])
        if end == 70:
            assert_near(final[row], exact["final_states"][0])
    assert_near(scan(**call, **options, catalog=catalog), out)


def varlen_options(make):
    return {
        "chunk_size": 64,
        "seq_idx": numbered(make, {0: 10, 1: 90, 2: 28}),
        "cu_seqlens": make.integers([0, 10, 100, 128]),
        "return_final_states": True,
        "return_varlen_states": True,
    }


def check_varlen(catalog, device, function):
    make = Maker(device)
    call, options = make.mamba(1, 128), varlen_options(make)
    exact = recurrence(**call, cu_seq_lens=options["cu_seqlens"], return_final_states=True)
    out, final, varlen = function(**call, **options, catalog=catalog)
    assert (final.dtype, varlen.dtype) == (torch.float32, torch.bfloat16)
    assert_near(out, exact["out"])
    assert_near(final, exact["final_states"][-1:])
    assert_near(varlen, exact["final_states"], tolerance=0.008)  # rounded once more


def test_varlen_states_are_each_sequences_own(catalog, device):
    check_varlen(catalog, device, scan)


def expanded(call, state):
    """The step's arguments in Mamba-1's shapes, as Mamba-2's layer makes them."""
    return call | {
        "state": state,
        "dt": call["dt"][..., None].expand_as(call["x"]),
        "A": call["A"][:, None, None].expand(state.shape[1:]),
        "D": call["D"].view(len(call["A"]), -1).expand(-1, HEAD_DIM),
        "dt_bias": call["dt_bias"][:, None].expand(-1, HEAD_DIM),
    }


def check_step(catalog, device, function, form):
    make = Maker(device)
    call, state, slots = make.mamba(3), make.states(5), torch.tensor([4, -1, 1], device=device)
    if form == "in-order":
        slots = None
        call["D"] = make.normal(len(call["A"]), HEAD_DIM)
    if form == "one-group":
        call["B"], call["C"] = call["B"][:, :1], call["C"][:, :1]
    exact = recurrence(**call, states=state, **{} if slots is None else {"state_slots": slots})
    if form == "one-group":
        call["B"], call["C"] = call["B"][:, 0], call["C"][:, 0]
    out = function(**expanded(call, state), state_batch_indices=slots, catalog=catalog)
    assert_near(out, exact["out"])
    assert_near(state, exact["states"], tolerance=1e-4)


@pytest.mark.parametrize("form", ["slots", "in-order", "one-group"])
def test_a_step_updates_the_state_in_place(catalog, device, form):
    check_step(catalog, device, step, form)


@on_the_host
def test_both_compile_into_one_graph(catalog, device):
    torch.compiler.reset()
    check_varlen(catalog, device, torch.compile(scan, fullgraph=True, backend="aot_eager"))
    check_step(catalog, device, torch.compile(step, fullgraph=True, backend="aot_eager"), "slots")


def skip_tuning(monkeypatch):
    """mamba_ssm would spend a minute on trying each kernel's tile sizes. This takes the least."""
    for name in ("ssd_bmm", "ssd_chunk_scan", "ssd_chunk_state", "ssd_state_passing"):
        for kernel in vars(pytest.importorskip(f"mamba_ssm.ops.triton.{name}")).values():
            if type(kernel).__name__ == "Autotuner":
                least = min(kernel.configs, key=lambda config: math.prod(config.kwargs.values()))
                monkeypatch.setattr(kernel, "configs", [least])


@on_the_gpu
def test_the_scan_agrees_with_mamba_ssm(catalog, device, monkeypatch):
    theirs = pytest.importorskip("mamba_ssm.ops.triton.ssd_combined").mamba_chunk_scan_combined
    skip_tuning(monkeypatch)
    make = Maker(device)
    call = make.mamba(1, 128) | varlen_options(make)
    for ours, wanted in zip(scan(**call, catalog=catalog), theirs(**call), strict=True):
        assert ours.dtype == wanted.dtype
        assert_near(ours, wanted, tolerance=0.015)


@on_the_gpu
def test_the_step_agrees_with_mamba_ssm(catalog, device):
    module = pytest.importorskip("mamba_ssm.ops.triton.selective_state_update")
    make = Maker(device)
    call = make.mamba(3) | {"state_batch_indices": make.integers([4, -1, 1])}
    our_state = make.states(5)
    their_state = our_state.clone()
    wanted = module.selective_state_update(**expanded(call, their_state))
    assert_near(step(**expanded(call, our_state), catalog=catalog), wanted)
    assert_near(our_state, their_state, tolerance=1e-4)


@on_the_host
@pytest.mark.parametrize("name", [None, "dt", "A", "dt_bias"])
def test_only_expanded_parameters_run_on_the_fast_kernel(catalog, device, driver, name):
    make = Maker(device)
    call = expanded(make.mamba(3), make.states(3))
    step(**call | ({name: call[name].contiguous()} if name else {}), catalog=catalog)
    assert driver.launches[-1].kernel == ("general" if name else "step_fp32")


@on_the_host
def test_a_64_bit_index_does_not_wrap_into_the_pool(catalog, device):
    make = Maker(device)
    call, indices = expanded(make.mamba(2), make.states(2)), torch.tensor([2**32, 1 - 2**32])
    beyond, padding = step(**call, state_batch_indices=indices, catalog=catalog)
    assert beyond.isnan().all() and not padding.any()


def test_a_state_without_heads_is_refused():
    make = Maker("cpu")
    call = expanded(make.mamba(3), make.states(3))
    with pytest.raises(cubinet.ArgumentError, match=r"state has shape .* not \[slots, heads"):
        step(**call | {"state": call["state"].flatten(1, 2)})


@pytest.mark.parametrize(
    ("batch", "change", "message"),
    [
        (1, {"chunk_size": 0}, "chunk_size must be"),
        (1, {"cu_seqlens": None}, "return_varlen_states needs cu_seqlens"),
        (1, {"seq_idx": None}, "cu_seqlens needs seq_idx"),
        (1, {"seq_idx": torch.zeros(128)}, "seq_idx has shape"),
        (1, {"B": torch.zeros(128, 1, 2, 128)}, "B has shape"),
        (1, {"initial_states": torch.zeros(3, 4, 64, 128)}, "initial_states has shape"),
        (2, {"seq_idx": torch.zeros(2, 128)}, "needs a batch of 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_scan_that_makes_no_sense_is_refused(batch, change, message):
    make = Maker("cpu")
    with pytest.raises(cubinet.ArgumentError, match=message):
        scan(**make.mamba(batch, 128) | varlen_options(make) | change)

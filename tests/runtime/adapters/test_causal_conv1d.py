"""causal-conv1d's two calls, against PyTorch's own convolution in float64."""

import inspect

import pytest

import cubinet

from .tensors import CHANNELS, WIDTH, Maker, assert_near, exact, on_the_host, torch

compat = pytest.importorskip("cubinet.compat")
convolve, update = compat.causal_conv1d_fn, compat.causal_conv1d_update

every_layout = pytest.mark.parametrize("layout", ["channels-last", "channels-first"])


def call_of(make, batch, length, layout="channels-last"):
    """x is some of the channels of a projection."""
    if layout == "channels-last":
        projection = make.normal(batch, length, 3 * CHANNELS).transpose(1, 2)
    else:
        projection = make.normal(batch, 3 * CHANNELS, length)
    return make.conv() | {"x": projection[:, CHANNELS:-CHANNELS]}


def conv1d(x, weight, bias=None, activation=None, past=None):
    """The result, and all the inputs from the oldest column of `past` on."""
    x = exact(x)
    past = x.new_zeros(*x.shape[:2], WIDTH - 1) if past is None else exact(past)
    inputs, bias = torch.cat([past, x], -1), None if bias is None else exact(bias)
    y = torch.conv1d(inputs, exact(weight)[:, None], bias, groups=CHANNELS)[..., -x.shape[-1] :]
    return y * y.sigmoid() if activation else y, inputs


def test_the_signatures_are_causal_conv1ds():
    assert [" ".join(inspect.signature(f).parameters) for f in (convolve, update)] == [
        "x weight bias seq_idx initial_states return_final_states final_states_out activation "
        "catalog",
        "x conv_state weight bias activation cache_seqlens conv_state_indices catalog",
    ]


@every_layout
@pytest.mark.parametrize("length", [1, 2, 151])
def test_the_output_has_the_layout_of_x(catalog, device, layout, length):
    call = call_of(Maker(device), 2, length, layout)
    out = convolve(**call, catalog=catalog)
    assert_near(out, conv1d(**call)[0])
    assert (out if layout == "channels-first" else out.mT).is_contiguous()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("changes", [{"activation": "swish"}, {"activation": None, "bias": None}])
def test_weights_of_any_type(catalog, device, dtype, changes):
    make = Maker(device)
    call = call_of(make, 1, 9) | {"weight": make.normal(CHANNELS, WIDTH, dtype=dtype)}
    call |= {"bias": make.normal(CHANNELS, 2, dtype=dtype)[:, 0]} | changes
    assert_near(convolve(**call, catalog=catalog), conv1d(**call)[0])


def check_states(catalog, device, function, layout, final):
    make = Maker(device)
    call, initial = call_of(make, 2, 2, layout), make.normal(2, WIDTH - 1, CHANNELS).mT
    wanted, inputs = conv1d(**call, past=initial)
    given = {"made": None, "given": make.normal(*initial.shape), "in-place": initial}[final]
    options = {"initial_states": initial, "final_states_out": given, "catalog": catalog}
    out, states = function(**call, **options, return_final_states=True)
    assert_near(out, wanted)
    assert torch.equal(exact(states), inputs[..., 1 - WIDTH :]) and states.dtype == out.dtype
    assert states.stride(1) == 1 if given is None else states is given


@every_layout
@pytest.mark.parametrize("final", ["made", "given", "in-place"])
def test_initial_and_final_states(catalog, device, layout, final):
    check_states(catalog, device, convolve, layout, final)


@every_layout
@pytest.mark.parametrize("batch", [1, 2])
def test_seq_idx_restarts_the_window_and_marks_padding(catalog, device, layout, batch):
    make = Maker(device)
    call, runs = (
        call_of(make, batch, 40, layout),
        [(0, 0, 2), (1, 2, 33), (-1, 33, 36), (0, 36, 40)],
    )
    seq_idx = make.integers([[n for n, start, end in runs for _ in range(start, end)]] * batch)
    out = convolve(**call, seq_idx=seq_idx, catalog=catalog)
    for number, start, end in runs:
        alone, _ = conv1d(**call | {"x": call["x"][..., start:end]})
        assert_near(out[..., start:end], alone * (number >= 0))


def check_update(catalog, device, function, layout, length, history):
    make = Maker(device)
    call, state = call_of(make, 2, length or 1, layout), make.normal(2, CHANNELS, history)
    wanted, inputs = conv1d(**call, past=state)
    if length is None:
        call["x"], wanted = call["x"][..., 0], wanted[..., 0]
    assert_near(function(**call, conv_state=state, catalog=catalog), wanted)
    assert torch.equal(exact(state), inputs[..., -history:])


@every_layout
@pytest.mark.parametrize(("length", "history"), [(None, 4), (1, 3), (5, 4), (2, 11)])
def test_an_update_keeps_the_newest_inputs(catalog, device, layout, length, history):
    check_update(catalog, device, update, layout, length, history)


def test_an_update_through_indices(catalog, device):
    make = Maker(device)
    call, pool = call_of(make, 3, 1), make.normal(5, WIDTH, CHANNELS).mT
    before, (wanted, inputs) = exact(pool), conv1d(**call, past=pool[[4, 0, 1]])
    indices = make.integers([4, -1, 1])
    out = update(**call, conv_state=pool, conv_state_indices=indices, catalog=catalog)
    wanted[1], before[[4, 1]] = 0, inputs[[0, 2], :, 1:]
    assert_near(out, wanted)
    assert torch.equal(exact(pool), before)


@on_the_host
def test_both_compile_into_one_graph(catalog, device):
    torch.compiler.reset()
    compiled = [torch.compile(f, fullgraph=True, backend="aot_eager") for f in (convolve, update)]
    check_states(catalog, device, compiled[0], "channels-first", "made")
    check_update(catalog, device, compiled[1], "channels-last", 2, 4)


SEQ_IDX, STATES = torch.zeros(2, 5, dtype=torch.int32), torch.zeros(2, CHANNELS, WIDTH - 1)


@on_the_host
@pytest.mark.parametrize(
    ("function", "change", "message"),
    [
        (convolve, {"activation": "relu"}, "activation must be"),
        (convolve, {"x": torch.zeros(CHANNELS, 5)}, "x has shape"),
        (convolve, {"weight": torch.zeros(CHANNELS, 5)}, "weight has a width of 5"),
        (convolve, {"weight": torch.zeros(CHANNELS, 1, 4)}, "weight has shape"),
        (convolve, {"seq_idx": SEQ_IDX[0]}, "seq_idx has shape"),
        (convolve, {"seq_idx": SEQ_IDX, "initial_states": STATES}, "with initial_states"),
        (convolve, {"seq_idx": SEQ_IDX, "return_final_states": True}, "with return_final_states"),
        (convolve, {"initial_states": STATES[..., 1:]}, "initial_states has shape"),
        (convolve, {"return_final_states": True, "final_states_out": STATES[1:]}, "_out has shape"),
        (update, {"conv_state": STATES, "cache_seqlens": SEQ_IDX[:, 0]}, "support cache_seqlens"),
        (update, {"conv_state": STATES[1:]}, "conv_state has shape"),
        (update, {"conv_state": STATES[..., 1:]}, "has a history of 2"),
        (update, {"conv_state": STATES, "conv_state_indices": SEQ_IDX}, "_indices has shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_served_is_refused_by_name(catalog, device, function, change, message):
    with pytest.raises(cubinet.ArgumentError, match=message):
        function(**call_of(Maker(device), 2, 5) | change, catalog=catalog)

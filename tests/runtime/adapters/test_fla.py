"""flash-linear-attention's two calls against a recurrence in its own terms, and against itself."""

import inspect

import pytest

import cubinet

from .tensors import Maker, assert_near, exact, on_the_gpu, on_the_host, torch

compat = pytest.importorskip("cubinet.compat")
chunk, recurrent = compat.chunk_gated_delta_rule, compat.fused_recurrent_gated_delta_rule

both = pytest.mark.parametrize("function", [chunk, recurrent], ids=["chunk", "recurrent"])
TOLERANCE = 0.008


def call_of(make, batch=2, length=20, key_dim=64, value_dim=64, states=None):
    k = make.normal(batch, length, 2, key_dim)
    return {
        "q": k + make.normal(*k.shape),
        "k": k,
        "v": make.normal(batch, length, 4, value_dim),
        "g": -0.1 * make.normal(batch, length, 4, dtype=torch.float32).abs(),
        "beta": make.normal(batch, length, 4).sigmoid(),
        "initial_state": make.normal(states or batch, 4, key_dim, value_dim, dtype=torch.float32),
        "output_final_state": True,
        "use_qk_l2norm_in_kernel": True,
    }


def by_definition(q, k, v, g=None, gk=None, beta=None, initial_state=None, **options):
    """With states of [key_dim, value_dim], as fla writes the rule."""
    q, k = (exact(x).repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q, k))
    if options["use_qk_l2norm_in_kernel"]:
        q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    v = exact(v)
    g = torch.zeros_like(v[..., 0]) if g is None else exact(g)
    beta = torch.ones_like(g) if beta is None else exact(beta)
    if options.get("use_gate_in_kernel"):
        g = -exact(options["A_log"]).exp() * (g + exact(options["dt_bias"])).exp().log1p()
    if options.get("use_beta_sigmoid_in_kernel"):
        beta = beta.sigmoid() * (2 if options.get("allow_neg_eigval") else 1)
    decay = (g[..., None] + (0 if gk is None else exact(gk))).exp()
    state = torch.zeros(*g.shape[::2], k.shape[3], v.shape[3], dtype=torch.float64)
    state += 0 if initial_state is None else exact(initial_state)
    out = []
    for t in range(v.shape[1]):
        state *= decay[:, t, ..., None]
        error = v[:, t] - torch.einsum("bhk,bhkv->bhv", k[:, t], state)
        state += torch.einsum("bh,bhk,bhv->bhkv", beta[:, t], k[:, t], error)
        out.append(torch.einsum("bhk,bhkv->bhv", q[:, t], state))
    return torch.stack(out, 1) * options.get("scale", k.shape[3] ** -0.5), state


def check(function, call, catalog):
    before = {name: value.clone() for name, value in call.items() if torch.is_tensor(value)}
    out, state = function(**call, catalog=catalog)
    assert all(torch.equal(call[name], value) for name, value in before.items())
    assert (out.dtype, state.dtype) == (torch.bfloat16, torch.float32)
    for result, wanted in zip((out, state), by_definition(**call), strict=True):
        assert result.is_contiguous()
        assert_near(result, wanted, TOLERANCE)


def gates(make):
    layer = {"A_log": make.normal(4, dtype=torch.float32), "dt_bias": make.normal(4) - 3}
    return layer | {"use_gate_in_kernel": True}


FORMS = {
    "plain": lambda make, call: {},
    "from-zero": lambda make, call: {"initial_state": None, "scale": 0.5},
    "narrow-state": lambda make, call: {"initial_state": call["initial_state"].bfloat16()},
    "unit-keys": lambda make, call: {"k": call["k"] / 8, "use_qk_l2norm_in_kernel": False},
    "gate": lambda make, call: gates(make) | {"use_beta_sigmoid_in_kernel": True},
    "gate-not-used": lambda make, call: gates(make) | {"use_gate_in_kernel": False},
    "beta-to-2": lambda make, call: {"use_beta_sigmoid_in_kernel": True, "allow_neg_eigval": True},
    "other-types": lambda make, call: {"g": call["g"].half(), "beta": call["beta"].double()},
    "after-a-convolution": lambda make, call: {
        name: call[name].movedim(1, -1).contiguous().movedim(-1, 1) for name in "qkv"
    },
}


@both
@pytest.mark.parametrize("form", FORMS)
def test_each_option_means_what_it_does_in_fla(catalog, device, function, form):
    make = Maker(device)
    call = call_of(make)
    check(function, call | FORMS[form](make, call), catalog)


@both
def test_heads_of_any_size_are_padded(catalog, device, function):
    check(function, call_of(Maker(device), key_dim=60, value_dim=33), catalog)


@both
@pytest.mark.parametrize("flag", ["state_v_first", "transpose_state_layout"])
def test_states_may_have_the_values_first(catalog, device, function, flag):
    call = call_of(Maker(device), value_dim=48) | {"catalog": catalog}
    out, state = function(**call)
    flipped = call | {"initial_state": call["initial_state"].mT.contiguous(), flag: True}
    assert all(map(torch.equal, function(**flipped), (out, state.mT)))


@both
def test_the_final_state_is_none_unless_it_is_asked_for(catalog, device, function):
    call = call_of(Maker(device)) | {"output_final_state": False}
    out, state = function(**call, catalog=catalog)
    assert state is None
    assert_near(out, by_definition(**call)[0], TOLERANCE)


@both
def test_packed_sequences_are_as_if_alone(catalog, device, function):
    call, offsets = call_of(Maker(device), 1, 90, states=3), [0, 1, 70, 90]
    cu_seqlens = torch.tensor(offsets, device=device)
    out, states = function(**call, cu_seqlens=cu_seqlens, catalog=catalog)
    for index in range(3):
        span = slice(*offsets[index : index + 2])
        alone = {name: call[name][:, span] for name in ("q", "k", "v", "g", "beta")}
        wanted = by_definition(**call | alone | {"initial_state": call["initial_state"][[index]]})
        assert_near(out[:, span], wanted[0], TOLERANCE)
        assert_near(states[[index]], wanted[1], TOLERANCE)


def test_the_recurrent_call_needs_neither_gate(catalog, device):
    check(recurrent, call_of(Maker(device), length=1) | {"g": None, "beta": None}, catalog)


@pytest.mark.parametrize("g", ["absent", "given", "raw"])
def test_a_decay_by_key_channel_adds_to_that_by_head(catalog, device, g):
    make = Maker(device)
    call = call_of(make, key_dim=40) | {"gk": -0.1 * make.normal(2, 20, 4, 40).abs()}
    check(recurrent, call | {"absent": {"g": None}, "given": {}, "raw": gates(make)}[g], catalog)


def test_what_fla_takes_to_plan_its_chunks_has_no_effect(catalog, device):
    planning = {"chunk_size": 32, "use_graph": True, "max_num_seqs": 2, "disable_recompute": True}
    check(chunk, call_of(Maker(device)) | planning, catalog)


@both
@on_the_host
def test_both_compile_into_one_graph(catalog, device, function):
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    make = Maker(device)
    check(compiled, call_of(make, key_dim=60) | gates(make), catalog)


def theirs(function):
    return getattr(pytest.importorskip("fla.ops.gated_delta_rule"), function.__name__)


@both
def test_the_positional_parameters_are_flas(function):
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]

    assert positional(function) == positional(theirs(function))


@both
@on_the_gpu
def test_both_agree_with_flas_recurrence(catalog, device, function):
    """Its chunked call would spend over a minute on tuning."""
    make = Maker(device)
    call = call_of(make, length=70) | gates(make)
    results = function(**call, catalog=catalog), theirs(recurrent)(**call)
    for ours, wanted in zip(*results, strict=True):
        assert ours.dtype == wanted.dtype
        assert_near(ours, wanted, 0.01)


ANY = torch.zeros(1)


@pytest.mark.parametrize(
    ("function", "change", "message"),
    [
        (chunk, {"cp_context": object()}, "does not support cp_context"),
        (chunk, {"return_intermediate_states": True}, "support return_intermediate_states"),
        (chunk, {"head_first": True}, "does not support head_first"),
        (chunk, {"g": torch.zeros(2, 20, 4, 64)}, "g has shape"),
        (chunk, {"use_gate_in_kernel": True}, "needs A_log"),
        (chunk, {"allow_neg_eigval": True}, "needs use_beta_sigmoid_in_kernel"),
        (chunk, {"cu_seqlens": torch.tensor([0, 20, 40])}, "needs a batch of 1"),
        (chunk, {"initial_state": torch.zeros(1, 4, 64, 64)}, "initial_state has shape"),
        (chunk, {"v": torch.zeros(2, 20, 4, 512)}, "v has heads of 512"),
        (recurrent, {"gv": ANY}, "does not support gv"),
        (recurrent, {"gk": ANY}, "gk has shape"),
        (recurrent, {"beta": torch.zeros(2, 20, 4, 64)}, "beta has shape"),
        (recurrent, {"g": None, "use_gate_in_kernel": True}, "needs g"),
        (recurrent, {"use_gate_in_kernel": True, "A_log": ANY}, "A_log has shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_served_is_refused_by_name(function, change, message):
    with pytest.raises(cubinet.ArgumentError, match=message):
        function(**call_of(Maker("cpu")) | change)

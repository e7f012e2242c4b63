"""The custom operators: their results, what they declare, and compiled graphs that hold them."""

import gc
import inspect

import pytest

import cubinet
from cubinet._calls.operation import OPERATIONS

from .emulation import HostKind, delta_reference, shared_with_numpy
from .tensors import (
    CHANNELS,
    DIM,
    KV_HEADS,
    LATENT,
    PAGE,
    Q_HEADS,
    ROPE,
    WIDTH,
    Maker,
    assert_lse_near,
    assert_near,
    attention,
    band,
    by_sequence,
    on_the_host,
    recurrence,
    torch,
)

operations = pytest.importorskip("cubinet.torch")
NAMES = operations.__all__


@pytest.fixture(autouse=True)
def forget_compiled_code():
    torch.compiler.reset()


def attention_call(make, batch=2):
    k_cache, v_cache = make.normal(2, 4 * batch, PAGE, KV_HEADS, DIM)
    return {
        "q": make.normal(batch, Q_HEADS, DIM),
        "k_cache": k_cache,
        "v_cache": v_cache,
        "seq_lens": make.integers([50 - 7 * row for row in range(batch)]),
        "page_table": make.table(batch, 4),
    }


def call_of(name, make):
    if name == "decode_attention":
        return attention_call(make)
    if name == "prefill_attention":
        return {"q": make.normal(2, 9, Q_HEADS, DIM)} | dict(
            zip("kv", make.normal(2, 2, 20, KV_HEADS, DIM), strict=True)
        )
    if name == "latent_attention":
        queries = {"q_latent": make.normal(2, 16, LATENT), "q_rope": make.normal(2, 16, ROPE)}
        caches = {"latent_cache": make.normal(2, 9, LATENT), "rope_cache": make.normal(2, 9, ROPE)}
        return queries | caches | {"seq_lens": make.integers([9, 4]), "scale": 0.05}
    if name.startswith("gated_delta"):
        tokens = (2, 9) if name == "gated_delta_scan" else (2,)
        return make.delta(*tokens) | {"states": make.delta_states(2)}
    if name == "append_kv":
        caches = {key: make.normal(4, PAGE, KV_HEADS, DIM) for key in ("k_cache", "v_cache")}
        new = {key: make.normal(3, KV_HEADS, DIM) for key in ("new_k", "new_v")}
        return caches | new | {"slots": make.integers([17, -1, 40])}
    if name.startswith("causal_conv"):
        return make.conv(2, 9) | {"states": make.normal(2, CHANNELS, WIDTH)}
    if name == "merge_attention":
        outs = {key: make.normal(5, Q_HEADS, DIM) for key in ("out_a", "out_b")}
        return outs | {key: make.normal(5, Q_HEADS).float() for key in ("lse_a", "lse_b")}
    return make.mamba(*((2, 9) if name == "chunk_scan" else (2,))) | {"states": make.states(2)}


def exact_attention(q, k_cache, v_cache, seq_lens, page_table):
    keys, values = by_sequence(k_cache, page_table), by_sequence(v_cache, page_table)
    results = [
        attention(q[row : row + 1], keys[row, :length], values[row, :length], band(1, length))
        for row, length in enumerate(seq_lens.tolist())
    ]
    return tuple(map(torch.cat, zip(*results, strict=True)))


class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
    """Notes the calls that reach our operators, with their arguments as they were before."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "cubinet":
            copies = [a.clone() if isinstance(a, torch.Tensor) else a for a in args]
            self.calls.append((operator, tuple(copies)))
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("name", NAMES)
def test_the_arguments_are_the_cores_without_stream(name):
    def parameters(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in found if p.name != "stream"]

    assert parameters(operations) == parameters(cubinet)


@pytest.mark.parametrize("name", NAMES)
def test_each_argument_reaches_the_core_under_its_own_name(name, monkeypatch):
    numbers = {"scale": 0.1, "softcap": 0.2, "v_scale": 0.3, "window": 4, "max_q_len": 5}
    numbers |= {"rope_interleaved": True, "batch_invariant": False, "dt_softplus": True}
    numbers |= {"normalize_qk": True, "beta_sigmoid": False}
    numbers |= {"dt_limit": (0.5, 0.75), "catalog": None, "causal": False, "lookahead": 6}
    numbers |= {"activation": "silu"}
    function = getattr(operations, name)
    names = [n for n in inspect.signature(function).parameters if not n.startswith("return_")]
    given = {n: numbers[n] if n in numbers else torch.zeros(1) for n in names}
    received = {}
    monkeypatch.setattr(OPERATIONS[name], "call", received.update)
    function(**given)
    for key, value in given.items():
        assert received[key] == value if key in numbers else received[key] is value


@pytest.mark.parametrize(
    ("args", "keywords"), [(3, {}), (5, {}), (4, {"q": None}), (4, {"stream": 0}), (3, {"s": 0})]
)
def test_a_call_that_does_not_fit_the_signature_is_a_type_error(args, keywords):
    with pytest.raises(TypeError, match="argument"):
        operations.decode_attention(*torch.zeros(args, 1), **keywords)


@on_the_host
def test_each_operator_does_what_its_schema_and_its_fake_declare(catalog, device):
    make = Maker(device)
    new = {name: make.normal(2, KV_HEADS, DIM) for name in ("new_k", "new_v")}
    packed = make.mamba(9) | {"cu_seq_lens": make.integers([0, 2, 2, 9])}
    with Recorder() as recorder:
        operations.decode_attention(**attention_call(make), return_lse=True, catalog=catalog)
        operations.decode_attention(**attention_call(make), **new, catalog=catalog)
        operations.chunk_scan(**packed, return_final_states=True, catalog=catalog)
        for name in NAMES:
            getattr(operations, name)(**call_of(name, make), catalog=catalog)
    assert len({operator for operator, _ in recorder.calls}) == len(NAMES) + 1
    for operator, arguments in recorder.calls:
        torch.library.opcheck(operator, arguments, test_utils=("test_schema", "test_faketensor"))


@on_the_host
def test_only_what_is_written_gets_a_new_version(catalog, device):
    make = Maker(device)
    call = attention_call(make) | {"out": make.normal(2, Q_HEADS, DIM)}

    def changed(**more):
        before = {name: tensor._version for name, tensor in call.items()}
        operations.decode_attention(**call, **more, catalog=catalog)
        return {name for name, tensor in call.items() if tensor._version != before[name]}

    assert changed() == {"out"}
    new = make.normal(2, KV_HEADS, DIM)
    assert changed(new_k=new, new_v=new) == {"out", "k_cache", "v_cache"}


class Layer(torch.nn.Module):
    """Decodes and scans, on state that it keeps. K and V are views of one pool."""

    def __init__(self, make, catalog):
        super().__init__()
        self.catalog = catalog
        self.register_buffer("pool", make.normal(8, 2, PAGE, KV_HEADS, DIM))
        self.register_buffer("table", make.table(2, 4))
        self.register_buffer("states", make.states(2))

    def forward(self, q, new, seq_lens, prompt, token):
        caches = self.pool[:, 0], self.pool[:, 1], seq_lens
        paged = {"page_table": self.table, "catalog": self.catalog}
        before = operations.decode_attention(q, *caches, **paged)
        after, lse = operations.decode_attention(
            -q, *caches, new_k=new[0], new_v=new[1], return_lse=True, **paged
        )
        _, final = operations.chunk_scan(
            **prompt, initial_states=self.states, return_final_states=True, catalog=self.catalog
        )
        scanned = operations.chunk_scan(**prompt, states=self.states, catalog=self.catalog)
        stepped = operations.scan_step(self.states, **token, catalog=self.catalog)
        return before, after, lse, final, scanned, stepped


def test_a_compiled_layer_keeps_its_state_through_replays(catalog, device):
    make, counters = Maker(device), torch._dynamo.utils.counters
    layer = Layer(make, catalog)
    compiled = torch.compile(layer, fullgraph=True, mode="reduce-overhead")
    counters.clear()
    for length in range(15, 19):  # a warm-up, the capture, and replays across a page's end
        q, new = make.normal(2, Q_HEADS, DIM), make.normal(2, 2, KV_HEADS, DIM)
        seq_lens, prompt, token = make.integers([length, 40]), make.mamba(2, 9), make.mamba(2)
        pool, states = layer.pool.clone(), layer.states.clone()
        torch.compiler.cudagraph_mark_step_begin()
        with torch.no_grad():
            before, after, lse, final, scanned, stepped = compiled(q, new, seq_lens, prompt, token)

        assert_near(before, exact_attention(q, *pool.unbind(1), seq_lens, layer.table)[0])
        for row, slot in enumerate((length - 1, 39)):
            pool[int(layer.table[row, slot // PAGE]), :, slot % PAGE] = new[:, row]
        assert torch.equal(layer.pool, pool)
        exact_out, exact_lse = exact_attention(-q, *pool.unbind(1), seq_lens, layer.table)
        assert_near(after, exact_out)
        assert_lse_near(lse, exact_lse)
        scan = recurrence(**prompt, states=states)
        step = recurrence(**token, states=scan["states"])
        assert_near(final, scan["states"])
        assert_near(scanned, scan["out"])
        assert_near(stepped, step["out"], tolerance=0.008)  # after the scan's own rounding
        assert_near(layer.states, step["states"])
    assert counters["stats"]["unique_graphs"] == 1
    if device == "cuda":
        assert not counters["inductor"]["cudagraph_skips"]
        assert list(torch._inductor.cudagraph_trees.get_manager(0, False).get_roots())


def prompt_and_drafts(pool, slots, accepted, prompt, drafts, catalog):
    scanned = operations.gated_delta_scan(
        **prompt, states=pool, state_slots=slots[:, 1].contiguous(), catalog=catalog
    )
    return scanned, operations.gated_delta_step(
        pool, **drafts, state_slots=slots, accepted=accepted, catalog=catalog
    )


def test_a_compiled_delta_layer_verifies_drafts_from_a_prompts_state(catalog, device):
    make = Maker(device)
    pool, slots, accepted = make.delta_states(6), make.table(2, 3), make.integers([2, 2])
    prompt, drafts = make.delta(2, 70), make.delta(2, 3)
    scan = recurrence(delta_reference, **prompt, states=pool, state_slots=slots[:, 1])
    pooled = {"states": scan["states"], "state_slots": slots, "accepted": accepted}
    step = recurrence(delta_reference, **drafts, **pooled)
    compiled = torch.compile(prompt_and_drafts, fullgraph=True)
    results = *compiled(pool, slots, accepted, prompt, drafts, catalog), pool
    for result, wanted in zip(results, (scan["out"], step["out"], step["states"]), strict=True):
        assert_near(result, wanted, tolerance=0.008)


@on_the_host
def test_one_graph_serves_every_batch_size(catalog, device):
    make, counters = Maker(device), torch._dynamo.utils.counters
    compiled = torch.compile(
        operations.decode_attention, fullgraph=True, dynamic=True, backend="aot_eager"
    )
    counters.clear()
    for batch in (3, 5):
        call = attention_call(make, batch)
        out = torch.zeros_like(call["q"])
        compiled(**call, out=out, catalog=catalog)
        assert_near(out, exact_attention(**call)[0])
    assert counters["stats"]["unique_graphs"] == 1


def chunk_after_prefix(pool, table, prefix_lens, q, new, slots, catalog):
    """Caches a chunk, attends it to the prefix and to itself apart, and joins the two."""
    common = {"return_lse": True, "catalog": catalog}
    operations.append_kv(pool[0], pool[1], *new.flatten(1, 2), slots, catalog=catalog)
    prefix = operations.prefill_attention(
        q, pool[0], pool[1], prefix_lens, page_table=table, causal=False, **common
    )
    own = operations.prefill_attention(q, new[0], new[1], **common)
    whole = operations.prefill_attention(
        q, pool[0], pool[1], prefix_lens + q.shape[1], page_table=table, **common
    )
    return operations.merge_attention(*prefix, *own, **common), whole


@pytest.mark.parametrize(
    ("device", "options"),
    [
        ("cpu", {"dynamic": True, "backend": "aot_eager"}),
        ("cpu", {"dynamic": False}),
        pytest.param("cuda", {"dynamic": False}, marks=pytest.mark.gpu),
    ],
    ids=["dynamic", "inductor", "cuda"],
)
def test_compiled_prompts_append_attend_and_merge(catalog, device, options):
    make, counters = Maker(device), torch._dynamo.utils.counters
    compiled = torch.compile(chunk_after_prefix, fullgraph=True, **options)
    pool, table, prefixes = make.normal(2, 12, PAGE, KV_HEADS, DIM), make.table(3, 4), [21, 0, 30]
    counters.clear()
    for length in (11, 19) if options["dynamic"] else (19,):
        q, new = make.normal(3, length, Q_HEADS, DIM), make.normal(2, 3, length, KV_HEADS, DIM)
        places = make.integers(prefixes)[:, None] + torch.arange(length, device=device)
        slots = (table.gather(1, places // PAGE) * PAGE + places % PAGE).flatten()
        expected_pool = pool.clone()
        expected_pool.flatten(1, 2)[:, slots] = new.flatten(1, 2)

        results = compiled(pool, table, make.integers(prefixes), q, new, slots, catalog)
        assert torch.equal(pool, expected_pool)
        keys, values = (by_sequence(cache, table) for cache in pool)
        for row, prefix in enumerate(prefixes):
            end = prefix + length
            exact = attention(q[row], keys[row, :end], values[row, :end], band(length, end))
            for out, lse in results:
                assert_near(out[row], exact[0])
                assert_lse_near(lse[row], exact[1])
    assert counters["stats"]["unique_graphs"] == 1


@pytest.mark.parametrize("name", NAMES)
def test_a_gradient_is_refused_only_while_autograd_is_on(catalog, device, name):
    function, call = getattr(operations, name), call_of(name, Maker(device))
    for key, tensor in call.items():
        if isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
            learnt = call | {key: tensor.detach().requires_grad_(), "catalog": catalog}
            with torch.inference_mode():
                result = function(**learnt)
            assert result is None or not result.requires_grad
            with pytest.raises(cubinet.ArgumentError, match=f"^{key} requires a gradient"):
                function(**learnt)


class HostTensorKind(HostKind):
    def view(self, array, name):
        return super().view(shared_with_numpy(array), name)


@on_the_host
@pytest.mark.parametrize("name", NAMES)
def test_the_core_refuses_a_gradient_in_a_call_that_it_knows(
    fake_runtime, driver, catalog_dir, device, name
):
    fake_runtime._arrays.kinds.KINDS[torch.Tensor] = HostTensorKind()
    function, call = getattr(fake_runtime, name), call_of(name, Maker(device))
    if "out" in OPERATIONS[name].arguments:
        call["out"] = torch.empty_like(next(iter(call.values())))
    call["catalog"] = fake_runtime.Catalog.open(catalog_dir)
    learnable = [key for key, v in call.items() if torch.is_tensor(v) and v.is_floating_point()]
    for key in learnable:
        learnt = call | {key: call[key].detach().requires_grad_()}
        with torch.no_grad():
            function(**learnt)
        with pytest.raises(cubinet.ArgumentError, match=f"^{key} requires a gradient"):
            function(**learnt)
    assert len(driver.launches) == len(learnable)
    assert all(launch == driver.launches[0] for launch in driver.launches)


@pytest.mark.parametrize("fullgraph", [False, True])
def test_the_compiler_does_not_hide_a_gradient(fullgraph):
    call = attention_call(Maker("cpu"))
    call["q"].requires_grad_()
    compiled = torch.compile(operations.decode_attention, fullgraph=fullgraph, backend="aot_eager")
    error = torch._dynamo.exc.Unsupported if fullgraph else cubinet.ArgumentError
    with pytest.raises(error, match="q requires a gradient"):
        compiled(**call)


@on_the_host
def test_a_graph_names_the_catalog_that_has_been_dropped(catalog_dir, device):
    catalog = cubinet.Catalog.open(catalog_dir)
    with Recorder() as recorder:
        operations.decode_attention(**attention_call(Maker("meta")), catalog=catalog)
    del catalog
    gc.collect()
    ((operator, arguments),) = recorder.calls
    on_host = [torch.empty_like(a, device=device) if torch.is_tensor(a) else a for a in arguments]
    with pytest.raises(cubinet.CatalogError, match=f"{catalog_dir}, which is no longer open"):
        operator(*on_host)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "q must be in GPU memory"),
        ({"q": [1.0]}, "q must be a torch.Tensor"),
        ({"catalog": "artifacts"}, "catalog must be a cubinet.Catalog"),
        ({"sinks": torch.zeros(Q_HEADS, device="meta")}, "sinks is on meta, but q is on cpu"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@on_the_host
def test_a_wrong_argument_is_named(catalog_dir, device, change, message):
    call = attention_call(Maker(device)) | {"catalog": cubinet.Catalog.open(catalog_dir)}
    with pytest.raises(cubinet.ArgumentError, match=message):
        operations.decode_attention(**call | change)

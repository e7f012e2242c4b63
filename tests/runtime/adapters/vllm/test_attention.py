"""vLLM's `Attention` layers on cubinet, one batch at a time."""

import random

import pytest

pytest.importorskip("vllm", reason="needs vLLM: run `make test-vllm`")

import torch
from vllm.model_executor.layers.attention import Attention, EncoderOnlyAttention
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheLayout

from .layers import NAME, Runner, bind_cache, builder_of, building, configured, relative_error

DIM, TOLERANCE = 128, 0.01

# The kinds of batch that vLLM tests its own backends on, as lengths and numbers of queries.
BATCHES = {
    "small decode": ([32, 40], [1, 1]),
    "small prefill": ([32, 40], [8, 8]),
    "small mixed": ([32, 40, 48, 56], [1, 1, 5, 5]),
    "medium decode": ([128, 256, 512, 1024] * 2, [1] * 8),
    "medium prefill": ([256, 512, 1024, 2048], [16] * 4),
    "medium mixed": ([512, 1024, 2048] * 2, [1, 1, 1, 7, 7, 7]),
    "single decode": ([1024], [1]),
    "single prefill": ([1024], [64]),
    "whole prompts": ([1, 17, 33], [1, 17, 33]),
}
MIXED = BATCHES["small mixed"]


class Case:
    """A layer, and random sequences whose earlier tokens it has already cached."""

    def __init__(self, config, device, heads=4, kv_heads=2, layout=KVCacheLayout.LBNHC, **options):
        self.config, self.device, self.heads = config, device, (heads, kv_heads, kv_heads)
        with building(config, device):
            self.layer = self.another(NAME, **options)
        self.builder = bind_cache(self.layer, config, device, 512, layout)
        self.runner = Runner(config, device, 16, 128)

    def another(self, name, **options):
        heads, kv_heads, _ = self.heads
        cache = self.config.cache_config
        return Attention(heads, DIM, 0.1, kv_heads, cache_config=cache, prefix=name, **options)

    def fill(self, seq_lens, query_lens, **padding):
        """Returns the batch's description, and its projections side by side as a model has them."""
        seeded = torch.Generator().manual_seed(sum(seq_lens))
        self.sequences = [
            torch.randn(length, sum(self.heads), DIM, generator=seeded).bfloat16()
            for length in seq_lens
        ]
        page = self.runner.page_size
        free = random.Random(0).sample(range(1, 512), 511)
        table = [[free.pop() for _ in range(0, length, page)] for length in seq_lens]
        dtype, new = self.config.model_config.dtype, []
        for tokens, row, queries in zip(self.sequences, table, query_lens, strict=True):
            _, k, v = tokens[:-queries].to(self.device, dtype).split(self.heads, 1)
            slots = (torch.tensor(row)[:, None] * page + torch.arange(page)).flatten()[: len(k)]
            if len(k):
                cache = self.layer.kv_cache
                self.layer.impl.do_kv_cache_update(self.layer, k, v, cache, slots.to(self.device))
            new.append(tokens[-queries:])
        self.query_lens = query_lens
        common = self.runner.describe(seq_lens, query_lens, table, **padding)
        return common, torch.cat(new).to(self.device, dtype)

    def call(self, qkv, layer=None):
        return lambda: (layer or self.layer)(*(x.flatten(1) for x in qkv.split(self.heads, 1)))

    def run(self, seq_lens, query_lens, **fields):
        common, qkv = self.fill(seq_lens, query_lens, **fields)
        return self.runner.run(self.call(qkv), self.builder.build(0, common))

    def exact(self, causal=True):
        """vLLM's tests take PyTorch's attention for their reference too."""
        results = []
        for tokens, queries in zip(self.sequences, self.query_lens, strict=True):
            q, k, v = tokens.double().transpose(0, 1).split(self.heads)
            mask = torch.ones(queries, len(tokens)).tril(len(tokens) - queries).bool()
            out = torch.nn.functional.scaled_dot_product_attention(
                q[:, -queries:], k, v, mask if causal else None, scale=0.1, enable_gqa=True
            )
            results.append(out.transpose(0, 1))
        return torch.cat(results)


@pytest.fixture
def config(runtime, device):
    with configured(device) as config:
        yield config


@pytest.mark.parametrize("batch", BATCHES)
def test_batches(batch, config, device):
    case = Case(config, device)
    assert relative_error(case.run(*BATCHES[batch]), case.exact()) < TOLERANCE


@pytest.mark.parametrize("kv_heads", [1, 2])
@pytest.mark.parametrize("layout", KVCacheLayout, ids=lambda layout: layout.name)
def test_every_layout(layout, kv_heads, config, device):
    case = Case(config, device, kv_heads=kv_heads, layout=layout)
    for batch in MIXED, BATCHES["small decode"]:
        assert relative_error(case.run(*batch), case.exact()) < TOLERANCE


@pytest.mark.parametrize(
    "options",
    [{"per_layer_sliding_window": 9}, {"logits_soft_cap": 1.0}, {"sinks": True}],
    ids=lambda options: next(iter(options)),
)
def test_options_mean_what_they_do_to_vllms_own_backend(options, runtime, device, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    results = []
    for backend, dtype in ("CUBINET", "bfloat16"), ("TRITON_ATTN", "float32"):
        with configured(device, drafts=4, attention_backend=backend, dtype=dtype) as config:
            sinks = torch.zeros(4, dtype=config.model_config.dtype, device=device)
            case = Case(
                config, device, **options | ({"sinks": sinks} if "sinks" in options else {})
            )
            sinks.copy_(torch.tensor([3.0, -1, 4, 2]))  # weights are loaded after the layer is made
            case.layer.process_weights_after_loading()
            if backend == "TRITON_ATTN":  # which reads masked tokens, and multiplies them by zero
                case.layer.kv_cache.zero_()
            batches = BATCHES["small decode"], MIXED, BATCHES["small prefill"]
            results.append(torch.cat([case.run(*batch) for batch in batches]))
    assert relative_error(*results) < TOLERANCE


@pytest.mark.parametrize("scales", [0.02, [0.01, 0.5]], ids=["one scale", "a scale a head"])
def test_fp8_cache(scales, runtime, device):
    with configured(device, kv_cache_dtype="fp8", block_size=64) as config:
        case = Case(config, device)
        case.layer._k_scale = torch.tensor(scales, device=device)
        case.layer._v_scale = case.layer._k_scale * 3
        for batch in MIXED, BATCHES["small decode"]:
            assert relative_error(case.run(*batch), case.exact()) < 0.08
        # The cache means the same to other backends: a stored value times its scale.
        page = int(case.runner.table[0, 0])
        keys = case.layer.kv_cache[page, :, :32, :DIM].view(torch.float8_e4m3fn).float()
        keys = keys.transpose(0, 1) * case.layer._k_scale.view(-1, 1)
        assert relative_error(keys, case.sequences[0][:32, 4:6]) < 0.05


def test_bidirectional_drafts(runtime, device):
    with configured(device, drafts=4) as config:
        case = Case(config, device)
        assert relative_error(case.run(*MIXED, causal=False), case.exact(False)) < TOLERANCE


def test_a_layer_that_shares_a_cache_does_not_write_it(config, device):
    case, name = Case(config, device), "model.layers.1.mixer"
    with building(config, device):
        sharing = case.another(name, kv_sharing_target_layer_name=NAME)
    sharing.bind_kv_cache(case.layer.kv_cache)
    common, qkv = case.fill(*MIXED)
    metadata = case.builder.build(0, common)
    case.runner.run(case.call(qkv), metadata)
    qkv[:, 4:] = torch.nan
    out = case.runner.run(case.call(qkv, sharing), metadata, [name])
    assert relative_error(out, case.exact()) < TOLERANCE


@pytest.mark.parametrize("window", [None, 5])
def test_encoders(window, config, device):
    with building(config, device):
        layer = EncoderOnlyAttention(2, DIM, 0.1, per_layer_sliding_window=window, prefix=NAME)
    spec = AttentionSpec(block_size=16, num_kv_heads=2, head_size=DIM, dtype=torch.bfloat16)
    runner, lengths = Runner(config, device, 4, 2), [1, 20, 7]
    common = runner.describe(lengths, lengths, [[0, 0]] * 3)
    qkv = torch.randn(3, 32, 2, DIM, device=device).bfloat16()  # the last rows are padding
    metadata = builder_of(layer, config, device, spec).build(0, common)
    out = runner.run(lambda: layer(*qkv.flatten(2)), metadata)

    sequence = torch.arange(3).repeat_interleave(torch.tensor(lengths))
    distance = (torch.arange(28)[:, None] - torch.arange(28)).abs()
    mask = (sequence[:, None] == sequence) & (distance < (window or 28))
    q, k, v = qkv[:, :28].cpu().double().transpose(1, 2)
    exact = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=0.1)
    assert relative_error(out[:28], exact.transpose(0, 1)) < TOLERANCE


@pytest.mark.parametrize(
    ("kind", "tokens", "most_queries", "replays"),
    [
        ("decode", 4, 1, [[1, 1, 1, 1], [1]]),
        ("draft", 12, 3, [[3, 3], [1, 3, 2, 3], [1]]),
        ("prefill", 4, 4, [[4], [1, 1, 1], [1, 2]]),  # though the dummy batch looks like a step
        ("prefill", 40, 40, [[1, 1, 30], [1]]),
    ],
)
def test_a_graph_replays_other_batches(kind, tokens, most_queries, replays, runtime, device):
    with configured(device, drafts=2) as config:
        case, shape = Case(config, device), {"sequences": 4, "tokens": tokens}
        dummy = [tokens // 4] * 4
        common = case.runner.describe(dummy, dummy, [[0]] * 4, max_query_len=most_queries, **shape)
        metadata = case.builder.build_for_cudagraph_capture(common)
        assert metadata.kind == kind
        qkv = torch.zeros(tokens, 8, DIM, dtype=torch.bfloat16, device=device)
        replay = case.runner.capture(case.call(qkv), metadata)
        for query_lens in replays:
            _, new = case.fill([50, 33, 64, 3][: len(query_lens)], query_lens, **shape)
            qkv.fill_(torch.nan)[: len(new)] = new
            out = replay()
            assert relative_error(out[: len(new)], case.exact()) < TOLERANCE
            assert not out[len(new) :].any()


def test_batch_invariance_takes_one_kernel_for_all(runtime, device, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    with configured(device) as config, runtime.record() as trace:
        case = Case(config, device)
        whole, step = (case.run([40], [queries])[-1] for queries in (40, 1))
    assert torch.equal(whole, step)
    assert "decode_attention" not in trace.to_json()

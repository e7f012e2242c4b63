"""vLLM's `MLAAttention` on cubinet, against attention on expanded heads."""

import pytest

pytest.importorskip("vllm", reason="needs vLLM: run `make test-vllm`")

import torch
from vllm.model_executor.layers.attention import MLAAttention
from vllm.model_executor.layers.linear import ColumnParallelLinear
from vllm.v1.kv_cache_interface import KVCacheLayout

from .layers import NAME, Runner, bind_cache, building, configured, relative_error

HEADS, SCALE, TOLERANCE = 4, 0.1, 0.02
TABLE = [[1 + row + 4 * column for column in range(8)] for row in range(4)]


def latent_layer(config, device, **options):
    with building(config, device):
        projection = ColumnParallelLinear(512, HEADS * 256, bias=False)
        projection.weight.normal_(std=512**-0.5)
        cache = {"cache_config": config.cache_config, "prefix": NAME}
        layer = MLAAttention(HEADS, SCALE, 128, 64, 128, None, 512, projection, **cache, **options)
    layer.process_weights_after_loading()
    return layer


class Case:
    def __init__(self, config, device, layout=KVCacheLayout.LBNHC):
        self.layer, self.device = latent_layer(config, device), device
        self.builder = bind_cache(self.layer, config, device, 33, layout)
        self.runner = Runner(config, device, 4, 8)
        self.tokens = torch.randn(4, 128, HEADS * 192 + 576, device=device).bfloat16()

    def fill(self, seq_lens, query_lens, **padding):
        """Caches the sequences' earlier tokens, and returns the description and the new ones."""
        pairs = [*zip(seq_lens, query_lens, strict=True)]
        cached = [length - queries for length, queries in pairs]
        self.runner.describe(cached, cached, TABLE[: len(pairs)])
        old = torch.cat([self.tokens[row, :length] for row, length in enumerate(cached)])
        layer = self.layer
        where = layer.kv_cache, self.runner.slots, layer.kv_cache_dtype, layer._k_scale
        layer.impl.do_kv_cache_update(*self.parts(old)[1:], *where)
        new = torch.cat([self.tokens[row, n - q : n] for row, (n, q) in enumerate(pairs)])
        return self.runner.describe(seq_lens, query_lens, TABLE[: len(pairs)], **padding), new

    def parts(self, tokens):
        q, latents, ropes = tokens.split([HEADS * 192, 512, 64], -1)
        return q.unflatten(1, (HEADS, 192)), latents, ropes[:, None]

    def call(self, tokens):
        return lambda: self.layer(*self.parts(tokens), (len(tokens), HEADS * 128))

    def error(self, seq_lens, query_lens):
        common, new = self.fill(seq_lens, query_lens)
        out = self.runner.run(self.call(new), self.builder.build(0, common))
        return relative_error(out, self.exact(seq_lens, query_lens))

    def exact(self, seq_lens, query_lens):
        results, weight = [], self.layer.kv_b_proj.weight.double()
        for row, (length, queries) in enumerate(zip(seq_lens, query_lens, strict=True)):
            q, latents, ropes = self.parts(self.tokens[row, :length].double())
            k, v = (latents @ weight.T).unflatten(1, (HEADS, 256)).chunk(2, -1)
            k = torch.cat([k, ropes.expand(-1, HEADS, -1)], -1)
            q, k, v = (each.transpose(0, 1) for each in (q, k, v))
            out = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, None, 0, True, scale=SCALE
            )
            results.append(out.transpose(0, 1)[-queries:])
        return torch.cat(results)


@pytest.mark.parametrize("layout", KVCacheLayout, ids=lambda layout: layout.name)
def test_steps_beside_prompts_in_every_layout(layout, runtime, device):
    with configured(device, "deepseek_v3") as config:
        assert Case(config, device, layout).error([33, 70, 9, 21], [1, 1, 9, 5]) < TOLERANCE


def test_a_prefix_in_several_pieces(runtime, device):
    with configured(device, "deepseek_v3") as config:
        case = Case(config, device)
        case.builder.chunked_prefill_workspace_size = 32
        assert case.error([100, 6, 50], [3, 6, 4]) < TOLERANCE


def test_fp8_cache(runtime, device):
    with configured(device, "deepseek_v3", kv_cache_dtype="fp8") as config:
        case = Case(config, device)
        case.layer._k_scale.fill_(0.02)
        assert case.error([33, 70, 21], [1, 1, 5]) < 0.1


@pytest.mark.parametrize(("queries", "replays"), [(1, [[1] * 4, [1]]), (3, [[3, 3], [2, 1, 3]])])
def test_a_graph_replays_other_steps(queries, replays, runtime, device):
    with configured(device, "deepseek_v3", drafts=2) as config:
        case, shape = Case(config, device), {"sequences": 4, "tokens": 4 * queries}
        common = case.runner.describe([queries] * 4, [queries] * 4, [[0]] * 4)
        tokens = torch.zeros_like(case.tokens[0, : 4 * queries])
        metadata = case.builder.build_for_cudagraph_capture(common)
        replay = case.runner.capture(case.call(tokens), metadata)
        for query_lens in replays:
            seq_lens = [50, 33, 64, 3][: len(query_lens)]
            _, new = case.fill(seq_lens, query_lens, **shape)
            tokens[: len(new)] = new
            assert (
                relative_error(replay()[: len(new)], case.exact(seq_lens, query_lens)) < TOLERANCE
            )

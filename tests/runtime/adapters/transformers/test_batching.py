"""Continuous batching on transformers' paged cache."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import transformers
from transformers.generation.continuous_batching.model_runner import ModelRunner

import cubinet
from cubinet.transformers import disable
from tests.support.generation.models import (
    TOLERANCES,
    enabled_model,
    in_fp32_with_eager_attention,
    prompts,
)
from tests.support.generation.stand_ins import Graph

pytestmark = pytest.mark.usefixtures("operations")

IS_OLDEST = transformers.__version__.startswith("5.17.")
STEPS = 7


def requests():
    """More than a batch holds. One needs several chunks, and the last shares its first blocks."""
    (tokens,) = prompts("cpu", "x" * 80)["input_ids"].tolist()
    return [tokens[:41], tokens[41:42], tokens[42:55], tokens[55:60], tokens[:20] + tokens[70:]]


def configs(**changes):
    sizes = {"num_blocks": 48, "max_batch_tokens": 24, "max_requests_per_batch": 4}
    sizes["block_size" if IS_OLDEST else "page_size"] = 8
    batching = transformers.ContinuousBatchingConfig(**sizes | changes, return_logprobs=True)
    generation = transformers.GenerationConfig(max_new_tokens=STEPS, eos_token_id=-1)
    return {"generation_config": generation, "continuous_batching_config": batching}


def assert_as_eager(model, eager=None, **changes):
    """Each token has the probability that eager attention gives it, and is about the likeliest."""
    eager = eager or in_fp32_with_eager_attention(model)
    results = model.generate_batch(requests(), **configs(**changes))
    assert [each.error for each in results.values()] == [None] * len(requests())
    for result in results.values():
        tokens = torch.tensor(result.prompt_ids + result.generated_tokens)
        expected = eager(tokens[None]).logits[0, -STEPS - 1 : -1].log_softmax(-1)
        chosen = expected.gather(1, tokens[-STEPS:, None])[:, 0]
        assert (torch.tensor(result.logprobs) - chosen).abs().max() < 2 * TOLERANCES[model.dtype]
        assert (expected.amax(1) - chosen).max() < 4 * TOLERANCES[model.dtype]
    assert model.config._attn_implementation == "cubinet"


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma2", "gpt_oss", "deepseek_v3"])
def test_requests_get_eager_attentions_tokens(device, operations, architecture):
    if architecture == "deepseek_v3" and IS_OLDEST:
        pytest.skip("this transformers has no paged cache for latent attention")
    # On a GPU it runs in CUDA graphs, which eager experts would break.
    changes = {"experts_implementation": "batched_mm"} if architecture == "gpt_oss" else {}
    assert_as_eager(enabled_model(architecture, device, **changes))
    has_block_table = architecture in ("llama", "qwen3")
    wanted = {"prefill_attention"} | ({"decode_attention"} if has_block_table else set())
    assert {call.operation for call in operations} == wanted


@pytest.mark.gpu
def test_without_cuda_graphs():
    assert_as_eager(enabled_model("llama", "cuda"), use_cuda_graph=False)


@pytest.mark.gpu
def test_the_first_batches_survive_a_busy_gpu(monkeypatch):
    """As when another process has the SMs: copies run at once, and all kernels later."""
    warm_up, compute = ModelRunner.warmup, ModelRunner.compute_batch

    def warm_up_and_stall(*args, **keywords):
        warm_up(*args, **keywords)
        torch.cuda._sleep(500_000_000)

    def compute_after_the_stall(*args, **keywords):
        torch.cuda.default_stream().synchronize()
        return compute(*args, **keywords)

    monkeypatch.setattr(ModelRunner, "warmup", warm_up_and_stall)
    monkeypatch.setattr(ModelRunner, "compute_batch", compute_after_the_stall)
    assert_as_eager(enabled_model("llama", "cuda"))


def test_requests_that_outgrow_the_block_table(device):
    assert_as_eager(enabled_model("llama", device), max_blocks_per_request=2)


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_padded_passes_can_be_replayed_as_graphs(monkeypatch, architecture):
    """As on a GPU, transformers pads each batch, and only the first of its shape runs Python."""
    model, graphs, replays = enabled_model(architecture), {}, []
    start, forward = ModelRunner.__init__, model.model.forward

    def start_with_padding(runner, *args, **keywords):
        start(runner, *args, **keywords)
        runner.pad_inputs = True

    def replayed(**batch):
        if "write_index" not in batch:
            return forward(**batch)
        key = batch["input_ids"].shape, batch["block_table"] is None, batch["read_index"][0].shape
        if key in graphs:
            graphs[key][0].replay()
            replays.append(key[1])
        else:
            graph = Graph()
            with graph.capture():
                graphs[key] = graph, forward(**batch)
        return graphs[key][1]

    monkeypatch.setattr(ModelRunner, "__init__", start_with_padding)
    eager = in_fp32_with_eager_attention(model)
    model.model.forward = replayed
    assert_as_eager(model, eager, q_padding_interval_size=8, kv_padding_interval_size=64)
    assert set(replays) == ({True, False} if architecture == "llama" else {True})


def test_a_plain_pass_is_refused_while_the_manager_has_the_model():
    model = enabled_model("llama")
    refusal = pytest.raises(cubinet.ArgumentError, match="stop that first")
    with model.continuous_batching_context_manager(**configs()), torch.no_grad(), refusal:
        model(**prompts("cpu", "xxx", ".xx"))


def test_a_disabled_model_has_transformers_own_manager(operations):
    model = enabled_model("llama")
    model.generate_batch(requests()[1:2], **configs(), persistent_manager=True)
    disable(model)
    operations.clear()
    (result,) = model.generate_batch(requests()[1:2], **configs()).values()
    assert len(result.generated_tokens) == STEPS
    assert not operations

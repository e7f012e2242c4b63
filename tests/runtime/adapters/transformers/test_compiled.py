"""With a static cache, `generate` compiles the decode step."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
from transformers import CompileConfig

from tests.support.generation.models import (
    LAYERS,
    TOLERANCES,
    enabled_model,
    greedy_error,
    prompts,
    tiny_model,
)


def compiled_error(model):
    torch.compiler.reset()
    config = CompileConfig(fullgraph=True)  # by default with Inductor and CUDA graphs
    if model.device.type == "cpu":
        config = CompileConfig(fullgraph=True, backend="aot_eager", mode=None)
        config._compile_all_devices = True
    options = {"cache_implementation": "static", "compile_config": config, "disable_compile": False}
    found = greedy_error(model, prompts(model.device, "xxxxxxxxxx", "...xx..xxx"), 8, **options)
    assert hasattr(model, "_compiled_call")
    return found


@pytest.mark.parametrize(
    ("device", "architecture"),
    [
        *(pytest.param("cuda", each, marks=pytest.mark.gpu) for each in ("llama", "deepseek_v3")),
        *(("cpu", each) for each in ("llama", "gemma2", "deepseek_v3")),
    ],
)
def test_the_step_compiles_into_one_graph(launches, latent_launches, device, architecture):
    model = tiny_model(architecture, device)
    assert compiled_error(model) < TOLERANCES[model.dtype]
    # A CUDA graph's replays do not pass through Python.
    assert len(latent_launches if architecture == "deepseek_v3" else launches) >= LAYERS


def test_an_enabled_models_step_compiles_into_one_graph(launches):
    model = enabled_model("llama")
    assert compiled_error(model) < TOLERANCES[model.dtype]


@pytest.mark.parametrize(
    ("architecture", "step"), [("bamba", "scan_step"), ("qwen3_next", "gated_delta_step")]
)
def test_a_hybrids_step_compiles_into_one_graph(device, operations, architecture, step):
    model = enabled_model(architecture, device)
    assert compiled_error(model) < TOLERANCES[model.dtype]
    assert {step, "causal_conv_step", "decode_attention"} < {call.operation for call in operations}

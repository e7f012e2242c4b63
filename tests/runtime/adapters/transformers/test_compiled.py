"""With a static cache, `generate` compiles the decode step."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
from transformers import CompileConfig

from tests.support.generation.models import LAYERS, TOLERANCES, greedy_error, prompts, tiny_model


@pytest.mark.parametrize(
    ("device", "architecture"),
    [
        *(pytest.param("cuda", each, marks=pytest.mark.gpu) for each in ("llama", "deepseek_v3")),
        *(("cpu", each) for each in ("llama", "gemma2", "deepseek_v3")),
    ],
)
def test_the_step_compiles_into_one_graph(launches, latent_launches, device, architecture):
    torch.compiler.reset()
    config = CompileConfig(fullgraph=True)  # by default with Inductor and CUDA graphs
    if device == "cpu":
        config = CompileConfig(fullgraph=True, backend="aot_eager", mode=None)
        config._compile_all_devices = True
    model, inputs = tiny_model(architecture, device), prompts(device, "xxxxxxxxxx", "...xx..xxx")
    options = {"cache_implementation": "static", "compile_config": config, "disable_compile": False}
    assert greedy_error(model, inputs, 8, **options) < TOLERANCES[model.dtype]
    assert hasattr(model, "_compiled_call")
    # A CUDA graph's replays do not pass through Python.
    assert len(latent_launches if architecture == "deepseek_v3" else launches) >= LAYERS

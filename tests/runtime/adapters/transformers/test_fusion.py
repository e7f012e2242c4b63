"""Qwen's token-mixing layers run in fewer kernels, and compute what their own code does."""

import copy
import types

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import transformers

from cubinet._transformers import delta_layer, fusion, recurrent
from cubinet.transformers import disable, enable
from tests.support.generation.models import (
    RECURRENT_ARCHITECTURES,
    TOLERANCES,
    enabled_model,
    error,
    greedy_error,
    prompts,
    tiny_model,
)

pytestmark = pytest.mark.usefixtures("operations")

# Every token uses every expert, so that no rounding can change the routing.
EXPERTS = {"num_experts": 2, "num_experts_per_tok": 2, "experts_implementation": "eager"}
EXPERTS |= {"moe_intermediate_size": 16, "shared_expert_intermediate_size": 16}
QWENS = {
    "qwen3_next": {},
    "qwen3_5_text": {},
    "qwen3_5_moe_text": RECURRENT_ARCHITECTURES["qwen3_5_text"] | EXPERTS,
}
NORMS = "0.linear_attn.norm", "1.self_attn.q_norm", "1.self_attn.k_norm"


@pytest.fixture(autouse=True)
def without_autograd():
    with torch.no_grad():
        yield


@pytest.fixture
def fused(monkeypatch):
    """Lists the passes that a layer ran from its parts."""
    calls, run = [], delta_layer._run
    monkeypatch.setattr(delta_layer, "_run", lambda *given: calls.append(given) or run(*given))
    return calls


def qwen(architecture="qwen3_5_text", device="cpu"):
    """A new norm's weights are all alike, and would hide a mistake."""
    model = enabled_model(architecture, device, **QWENS[architecture])
    for path in NORMS:
        model.model.layers.get_submodule(path).weight.uniform_(0.25, 1)
    return model


def replaced_norms(model):
    norms = {path: each for path, each in model.named_modules() if path.endswith("norm")}
    return [path for path, norm in norms.items() if "forward" in vars(norm)]


@pytest.mark.parametrize("architecture", QWENS)
@pytest.mark.parametrize("rows", [("x" * 21, "." * 8 + "x" * 13), ("xx",)], ids=["padded", "short"])
def test_steps_continue_a_fused_prompt(device, fused, architecture, rows):
    model = qwen(architecture, device)
    assert greedy_error(model, prompts(device, *rows), 4) < TOLERANCES[model.dtype]
    assert len(fused) == 1


@pytest.mark.parametrize("architecture", QWENS)
def test_the_cache_is_as_the_layers_own_code_leaves_it(device, monkeypatch, architecture):
    model, inputs = qwen(architecture, device), prompts(device, "x" * 9, "...xxxxxx")
    ours = vars(model(**inputs).past_key_values.layers[0])
    monkeypatch.setattr(delta_layer, "_is_first_prompt", lambda *given: False)
    theirs = vars(model(**inputs).past_key_values.layers[0])
    for name in "conv_states", "recurrent_states":
        mine, expected = ours.pop(name)[0], theirs.pop(name)[0]
        assert mine.stride() == expected.stride()
        assert error(mine.flatten(1), expected.flatten(1).cpu().float()) < 0.002
    assert ours == theirs


def test_other_passes_are_left_to_the_layer(fused):
    model, tokens = qwen(), prompts("cpu", "x" * 6)["input_ids"]
    layer, cache = model.model.layers[0].linear_attn, model(tokens).past_key_values
    fused.clear()
    model(tokens, past_key_values=cache)
    model(tokens, seq_idx=torch.zeros_like(tokens).int())
    model(tokens, cu_seq_lens_q=torch.tensor([0, 6]).int())
    layer(model.get_input_embeddings()(tokens), None)
    cache = transformers.DynamicCache(config=model.config)
    cache.activate_past_recording()
    model(tokens, past_key_values=cache)
    hooked = []
    layer.conv1d._hf_hook = types.SimpleNamespace(pre_forward=hooked.append, post_forward=slice)
    model(tokens)
    assert hooked == [layer.conv1d]
    assert not fused


@pytest.mark.parametrize("architecture", RECURRENT_ARCHITECTURES)
def test_only_the_norms_within_qwens_token_mixing_are_replaced(architecture):
    model = copy.deepcopy(enabled_model(architecture))
    expected = [f"model.layers.{path}" for path in NORMS if architecture in QWENS]
    assert replaced_norms(model) == expected
    disable(model)
    assert not replaced_norms(model)


@pytest.mark.parametrize("path", NORMS[:2])
@pytest.mark.parametrize("weight_dtype", [torch.bfloat16, torch.float32])
def test_a_fused_norm_rounds_at_most_once_more(device, path, weight_dtype):
    norm = qwen(device=device).model.layers.get_submodule(path).to(weight_dtype)
    norm.eps = norm.variance_epsilon = 0.1
    count = 2 if "linear" in path else 1
    inputs = torch.randn(count, 300, len(norm.weight), device=device).bfloat16()
    exact = type(norm).forward(norm, *inputs.float())
    ours, theirs = norm(*inputs), type(norm).forward(norm, *inputs)
    assert ours.dtype == theirs.dtype
    assert (ours - exact).norm() < 1.5 * (theirs - exact).norm()


def test_a_norm_that_the_user_replaced_is_kept(monkeypatch):
    model = tiny_model("qwen3_next", attention="eager")
    gated, query, _ = map(model.model.layers.get_submodule, NORMS)
    gated.forward = print
    monkeypatch.setattr(type(query), "forward", lambda norm, x: x)
    for switch in enable, disable:
        switch(model)
        assert gated.forward is print
        assert query(1) == 1


def test_a_newer_transformers_keeps_its_own_code(monkeypatch, fused):
    monkeypatch.setattr(fusion.transformers, "__version__", "5.100.0.dev0")
    model = qwen()
    assert greedy_error(model, prompts("cpu", "xxxxx"), 2) < TOLERANCES[model.dtype]
    assert not fused
    assert not replaced_norms(model)
    assert "forward" not in vars(model.model.layers[1].self_attn)


def test_a_convolution_leaves_its_channels_contiguous_for_the_scan():
    x, weight = torch.randn(2, 16, 9).half(), torch.randn(16, 4).half()
    out = recurrent.conv_prompt(None, x, weight)
    expected = torch.conv1d(x.float(), weight.float()[:, None], padding=3, groups=16)[..., :9]
    assert out.stride(1) == 1
    assert error(out, expected) < 0.001

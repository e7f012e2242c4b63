"""DeepSeek and its relatives: prompts run on expanded keys, and steps on the cached latents."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import transformers

from cubinet._transformers import expansion, latent
from cubinet_build.spec.matrix import local_families
from cubinet_build.workload.deployments import Deployment
from cubinet_build.workload.needs import Workload, read_workload
from tests.support.generation.launches import VARIANTS
from tests.support.generation.models import (
    LATENT_ARCHITECTURES,
    LAYERS,
    TOLERANCES,
    error,
    greedy_error,
    in_fp32_with_eager_attention,
    prompts,
    tiny_model,
)
from tests.support.generation.stand_ins import NoWaiting

from .test_steps import eager_last_step, last_step, random_mask

PADDED = "x" * 70, "." * 66 + "xxxx", "xx.." * 17 + ".x"
STEPS = 5
TOLERANCE = TOLERANCES[torch.float16]


@pytest.fixture(autouse=True)
def without_autograd():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_deepseek_v3_generates_with_eager_attentions_logits(
    device, latent_launches, launches, prefills, cache
):
    model, inputs = tiny_model("deepseek_v3", device), prompts(device, *PADDED)
    assert greedy_error(model, inputs, STEPS, cache_implementation=cache) < TOLERANCE
    assert (len(prefills), len(latent_launches), launches) == (LAYERS, (STEPS - 1) * LAYERS, [])


def test_a_prompt_whole_and_in_chunks(device, latent_launches, prefills):
    model, tokens = tiny_model("deepseek_v3", device), prompts(device, "x" * 150)["input_ids"]
    expected = in_fp32_with_eager_attention(model)(tokens.cpu()).logits
    cache = transformers.DynamicCache(config=model.config)
    chunks = [model(part, past_key_values=cache).logits for part in tokens.split([1, 99, 50], 1)]
    assert error(torch.cat(chunks, 1), expected) < TOLERANCE
    assert error(model(tokens).logits, expected) < TOLERANCE
    assert (len(prefills), len(latent_launches)) == (3 * LAYERS, LAYERS)


@pytest.mark.parametrize("architecture", expansion.MODEL_TYPES)
def test_every_model_whose_expansion_is_deferred(device, latent_launches, prefills, architecture):
    assert architecture in LATENT_ARCHITECTURES
    model = tiny_model(architecture, device)
    assert greedy_error(model, prompts(device, "xxxxxxx", "...xxxx"), 3) < TOLERANCE
    assert (len(prefills), len(latent_launches)) == (LAYERS, 2 * LAYERS)


@pytest.mark.parametrize("architecture", ["deepseek_v3", "minicpm3"])
def test_the_models_config_asks_for_the_variants_that_it_runs_on(launches, tmp_path, architecture):
    """The stand-ins refuse all others."""
    config = tiny_model(architecture).config
    config.dtype = "float16"
    config.save_pretrained(tmp_path)
    families = local_families(())
    needs = read_workload(Workload([Deployment(str(tmp_path))]), families, []).needs
    records = {need.family: families.get(need.family, "the test").record for need in needs}
    asked = {need.family: need.request(records, (9, 0)).axes for need in needs}
    for family in "prefill_attention", "latent_attention":
        assert asked[family] in VARIANTS[family]


def test_a_step_neither_expands_the_cache_nor_waits(latent_launches):
    model, mask, expanded = tiny_model("deepseek_v3"), random_mask(2).long(), []
    expected = eager_last_step(model, mask)
    for layer in model.model.layers:
        layer.self_attn.kv_b_proj.register_forward_hook(lambda *call: expanded.append(call))
    assert error(last_step(model, mask, around=NoWaiting), expected) < TOLERANCE
    assert len(expanded) == len(latent_launches) == LAYERS  # once, for the prompt


class Adapted(torch.nn.Linear):
    """As with LoRA or quantisation, its `weight` is not its matrix."""

    def forward(self, x):
        return super().forward(x.flip(-1))


def test_a_projection_that_is_not_a_plain_linear_layer(latent_launches):
    model = tiny_model("deepseek_v3")
    for layer in model.model.layers:
        layer.self_attn.kv_b_proj.__class__ = Adapted
    assert error(last_step(model, None), eager_last_step(model, None)) < TOLERANCE
    assert len(latent_launches) == LAYERS


@pytest.mark.filterwarnings("ignore:cubinet leaves DeepseekV3Attention's prompt")
@pytest.mark.parametrize(
    ("changes", "step", "reason"),
    [
        ({"kv_lora_rank": 48}, {}, "no kernel has latents of size 48"),
        ({"kv_lora_rank": 256}, {}, "lacks latent_attention"),
        ({"dtype": torch.float32}, {}, "not all in bf16 or fp16"),
        ({}, {"around": torch.enable_grad}, "needs gradients"),
        ({}, {"mask": torch.linspace(-3, 3, 18).view(2, 1, 1, -1).half()}, "not boolean"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_steps_are_expanded_for_pytorch(latent_launches, changes, step, reason):
    model, step = tiny_model("deepseek_v3", **changes), {"mask": None} | step
    with pytest.warns(UserWarning, match=f"decode step to PyTorch: .*{reason}"):
        logits = last_step(model, **step)
    assert error(logits, eager_last_step(model, step["mask"])) < TOLERANCE
    assert not latent_launches


def test_a_step_gives_a_gradient_to_a_projection_that_alone_is_learnt(latent_launches):
    model = tiny_model("deepseek_v3").requires_grad_(False)
    weight = model.model.layers[0].self_attn.kv_b_proj.weight.requires_grad_()
    with pytest.warns(UserWarning, match="decode step to PyTorch: it needs gradients"):
        logits = last_step(model, None, around=torch.enable_grad)
    assert torch.autograd.grad(logits, weight, torch.ones_like(logits))[0].any()


def test_the_tolerance_would_show_a_scale_without_yarns_factor(latent_launches, monkeypatch):
    attend = latent.latent_attention
    monkeypatch.setattr(
        latent, "latent_attention", lambda *args, **kw: attend(*args, **kw | {"scale": 192**-0.5})
    )
    assert greedy_error(tiny_model("deepseek_v3"), prompts("cpu", *PADDED), 3) > 4 * TOLERANCE

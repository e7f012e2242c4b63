"""An enabled model rotates queries and keys in fewer kernels, and as its own code does."""

import copy
import importlib

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import transformers

from cubinet._transformers import fusion, rotation
from cubinet.transformers import disable
from tests.support.generation.models import LAYERS, enabled_model, prompts

pytestmark = pytest.mark.usefixtures("operations")


@pytest.fixture(autouse=True)
def without_autograd():
    with torch.no_grad():
        yield


def module_of(model):
    return importlib.import_module(getattr(transformers, f"{model}PreTrainedModel").__module__)


@pytest.mark.parametrize("model", fusion._ROTATING_MODELS)
def test_it_is_at_least_as_exact_as_the_models_own(device, model):
    module = module_of(model)
    assert fusion._fused(getattr(module, f"{model}Attention"))
    general = module.apply_rotary_pos_emb
    turned = 16 if model in ("Bamba", *fusion._MODELS) else 64
    q, k = (torch.randn(2, 7, n, 64, device=device).bfloat16().transpose(1, 2) for n in (6, 2))
    given = q, k, *torch.randn(2, 1, 7, turned, device=device).bfloat16()
    exact, theirs = general(*(each.float() for each in given)), general(*given)
    for mine, other, expected in zip(rotation.rotate(None, *given), theirs, exact, strict=True):
        assert mine.dtype == other.dtype
        assert (mine - expected).norm() <= (other - expected).norm()
    assert all(map(torch.equal, general(*given), theirs))  # the inputs are unchanged


def test_gradients_and_mixed_types_are_left_to_transformers():
    x, angles = torch.ones(1, 1, 1, 8).half(), torch.ones(1, 1, 8)
    assert rotation.rotate(lambda *given: "theirs", x, x, angles, angles) == "theirs"
    with torch.enable_grad():
        assert rotation.rotate(lambda *given: "theirs", x, x, *[angles.half()] * 2) == "theirs"


@pytest.mark.parametrize(
    ("architecture", "layers"), [("llama", LAYERS), ("qwen3_5_text", 1), ("gpt_oss", 0)]
)
def test_only_an_enabled_model_of_a_listed_kind_has_it(monkeypatch, architecture, layers):
    calls, rotated = [], rotation._rotated
    monkeypatch.setattr(rotation, "_rotated", lambda *given: calls.append(1) or rotated(*given))
    model, inputs = copy.deepcopy(enabled_model(architecture)), prompts("cpu", "xxx")
    model(**inputs)
    assert len(calls) == 2 * layers
    disable(model)
    model(**inputs)
    assert len(calls) == 2 * layers
    assert not any("_cubinet_fused" in vars(part) for part in model.modules())


def test_a_rotation_that_the_user_replaced_is_kept(monkeypatch):
    calls = []
    monkeypatch.setattr(
        module_of("Llama"), "apply_rotary_pos_emb", lambda *given: calls.append(1) or given[:2]
    )
    enabled_model("llama")(**prompts("cpu", "xxx"))
    assert len(calls) == LAYERS


def test_a_forward_that_is_wrapped_later_outlasts_disable():
    model = enabled_model("llama")
    layer = model.model.layers[0].self_attn
    layer.forward = print
    disable(model)
    assert layer.forward is print
